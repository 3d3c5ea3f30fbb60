//! What was changed both in the city file and through the API.

use citypro_model::api::{PLATFORM_RULES, Severity};
use serde_json::json;

use crate::alerts::{Alerts, Notice, PlatformAlert};
use crate::db;
use crate::db::city_file::Conflict;

/// In the audit log and in rules' histories. No user's name can have a space.
pub const ACTOR: &str = "the city file";

const CITY_FILE_CONFLICT: &str = PLATFORM_RULES[8];

/// Of each conflict that has none yet, such as one that was recorded just before a crash. Those of faults that have been
/// mended are resolved.
pub async fn raise_alerts(alerts: &Alerts) -> anyhow::Result<()> {
    for (id, Conflict { kind, name, title, feeds, overridden }) in
        db::city_file::conflicts_without_alerts(&alerts.store).await?
    {
        tracing::warn!("{title}; see alert {id}");
        let kept_at = overridden.map(|_| format!("/api/v1/alerts/{id}/overridden"));
        let facts = json!({ "kind": kind, "name": name, "overridden": kept_at });
        let alert = PlatformAlert { title, severity: Severity::Warning, feeds, facts };
        Notice { id, rule: CITY_FILE_CONFLICT, key: name, alert }.raise(alerts).await?;
    }
    for id in db::city_file::alerts_without_conflicts(&alerts.store, CITY_FILE_CONFLICT).await? {
        Notice::clear(alerts, &id).await?;
    }
    Ok(())
}
