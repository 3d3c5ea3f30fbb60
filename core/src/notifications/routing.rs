//! Which routes a call for attention goes by.

use citypro_model::api::{Alert, CallReason, RouteSettings, Severity};
use sqlx::AnyConnection;

use crate::db::notifications::StoredRoute;
use crate::{atlas, db};

/// Every route, by name.
pub struct Routing(Vec<StoredRoute>);

impl Routing {
    pub async fn load(connection: &mut AnyConnection) -> sqlx::Result<Self> {
        db::notifications::routes(connection).await.map(Self)
    }

    /// Puts a message in the outbox for each route that wants this call.
    pub async fn enqueue(
        &self,
        connection: &mut AnyConnection,
        alert: &Alert,
        reason: CallReason,
        now: i64,
    ) -> sqlx::Result<()> {
        for route in self.0.iter().filter(|route| wants(route, alert, reason)) {
            db::notifications::enqueue(connection, &route.name, alert, reason, now).await?;
        }
        Ok(())
    }
}

fn wants(route: &StoredRoute, alert: &Alert, reason: CallReason) -> bool {
    let RouteSettings { reader, rules, severity, area, escalations_only, .. } = &route.settings;
    let is_called_for = match reason {
        CallReason::Escalated => true,
        CallReason::Assigned if alert.owner.as_ref() == Some(reader) => true,
        CallReason::Assigned => alert.severity == Severity::Critical && !escalations_only,
        _ => !escalations_only,
    };
    (rules.is_empty() || rules.contains(&alert.rule))
        && severity.is_none_or(|least| alert.severity >= least)
        && area.as_ref().is_none_or(|area| atlas::is_in(area, alert))
        && is_called_for
}
