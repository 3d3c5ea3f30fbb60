//! The platform's alert that a stored file is damaged.

use citypro_model::api::{PLATFORM_RULES, Severity};
use citypro_model::time::instant;
use citypro_store::Store;
use serde_json::json;

use super::settling::PlatformAlerts;
use crate::alerts::PlatformAlert;
use crate::damage::{self, DamagedFile};

const FILE_DAMAGED: &str = PLATFORM_RULES[15];

/// Each file has its own alert, whose count of rows therefore never changes.
pub async fn judge(store: &Store, found: &mut PlatformAlerts) -> sqlx::Result<()> {
    let damaged = damage::damaged_files(&mut *store.reader().await?).await?;
    for DamagedFile { path, feed, rows, earliest, latest, cause } in damaged {
        let (from, to) = (instant(earliest), instant(latest));
        let problem = PlatformAlert {
            title: format!("A stored file with {rows} rows of {feed} is damaged"),
            severity: Severity::Warning,
            facts: json!({ "feed": feed, "file": path, "rows": rows, "from": from, "to": to, "cause": cause }),
            feeds: vec![feed],
        };
        found.insert((FILE_DAMAGED.into(), path), Some(problem));
    }
    Ok(())
}
