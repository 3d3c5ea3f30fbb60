//! Brings the platform's alerts in line with what a round has found.

use std::collections::BTreeMap;

use citypro_crypto::random::random_hex;
use citypro_model::api::{AlertEvent, AlertStatus, Outcome};

use crate::alerts::{AlertTransaction, Alerts, Finding, PlatformAlert};
use crate::db;

/// What one round found, by rule and subject. One that is `None` cannot be judged now, and stays as it is.
pub type PlatformAlerts = BTreeMap<(String, String), Option<PlatformAlert>>;

pub async fn settle(alerts: &Alerts, mut found: PlatformAlerts) -> anyhow::Result<()> {
    let mut transaction = AlertTransaction::open(alerts).await?;
    for (name, alert) in db::platform_alerts::active(transaction.connection()).await? {
        if found.remove(&name).is_none() {
            db::platform_alerts::delete(transaction.connection(), &alert).await?;
            let mut record = db::alerts::load(transaction.connection(), &alert).await?;
            if record.alert.status != AlertStatus::Resolved {
                transaction
                    .take(&mut record, AlertEvent::Resolved { outcome: Outcome::Real }, None, Some("It has cleared."))
                    .await?;
            }
        }
    }
    for ((rule, subject), problem) in found {
        let Some(problem) = problem else { continue };
        let finding = Finding::of_the_platform(random_hex(16)?, &rule, subject.clone(), problem, transaction.now)?;
        let alert = transaction.raise(finding).await?.alert.id;
        db::platform_alerts::add(transaction.connection(), &rule, &subject, &alert).await?;
    }
    Ok(transaction.commit().await?)
}
