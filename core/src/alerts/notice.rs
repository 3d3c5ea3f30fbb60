//! A platform alert about something that happened once. It stays open until a person resolves it.

use citypro_model::api::{AlertEvent, AlertStatus, Outcome};

use super::finding::{Finding, PlatformAlert};
use super::service::Alerts;
use super::transaction::AlertTransaction;
use crate::db;

pub struct Notice {
    pub id: String,
    pub rule: &'static str,
    pub key: String,
    pub alert: PlatformAlert,
}

impl Notice {
    /// Does nothing if an alert has its id.
    pub async fn raise(self, alerts: &Alerts) -> anyhow::Result<()> {
        let mut transaction = AlertTransaction::open(alerts).await?;
        if db::alerts::find(transaction.connection(), &self.id).await?.is_none() {
            let finding = Finding::of_the_platform(self.id, self.rule, self.key, self.alert, transaction.now)?;
            transaction.raise(finding).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Resolves its alert, unless someone has that in hand.
    pub async fn clear(alerts: &Alerts, id: &str) -> sqlx::Result<()> {
        let mut transaction = AlertTransaction::open(alerts).await?;
        let mut record = db::alerts::load(transaction.connection(), id).await?;
        if record.alert.status == AlertStatus::Open {
            let resolved = AlertEvent::Resolved { outcome: Outcome::Real };
            transaction.take(&mut record, resolved, None, Some("It has cleared.")).await?;
        }
        transaction.commit().await
    }
}
