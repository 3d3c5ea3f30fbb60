//! The platform's alert that a stored file is damaged.

use citypro_model::api::{PLATFORM_RULES, Severity};
use citypro_model::time::instant;
use serde_json::json;

use super::troubles::{Trouble, Troubles};
use crate::Core;
use crate::repository::{self, DamagedFile};

const FILE_DAMAGED: &str = PLATFORM_RULES[15];

/// Each file has its own alert, whose count of rows therefore never changes.
pub(super) async fn judge(core: &Core, troubles: &mut Troubles) -> sqlx::Result<()> {
    let damaged = repository::damaged_files(&mut *core.store.pool().acquire().await?).await?;
    for DamagedFile { path, feed, rows, earliest, latest, cause } in damaged {
        let (from, to) = (instant(earliest), instant(latest));
        let trouble = Trouble {
            title: format!("A stored file with {rows} rows of {feed} is damaged"),
            severity: Severity::Warning,
            facts: json!({ "feed": feed, "file": path, "rows": rows, "from": from, "to": to, "cause": cause }),
            feeds: vec![feed],
        };
        troubles.insert((FILE_DAMAGED.into(), path), Some(trouble));
    }
    Ok(())
}
