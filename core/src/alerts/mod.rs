//! Alerts, from raised to resolved, and the results gathered in them.
//!
//! [`life_cycle`] decides what a step does to an alert. Every change is made at a [`desk::Desk`], which commits the
//! alert, its history and its notifications together.

mod amending;
mod damaged_files;
mod desk;
mod export;
mod gathering;
mod handling;
mod incidents;
mod life_cycle;
mod listing;
mod lost_results;
mod missing_fields;
mod notice;
mod outcomes;
mod overview;
mod progress;
mod raising;
mod read_ahead;
mod record;
mod request;
mod results;
mod rule_troubles;
pub mod scrubbing;
mod selection;
mod sight;
mod silences;
mod storing;
mod stream;
pub mod subject;
mod surroundings;
pub mod table;
pub mod title;
mod troubles;
mod watch;

use citypro_model::api::{Alert, AlertStatus};
use citypro_store::Store;
use sqlx::{AnyConnection, AssertSqlSafe};

pub use self::amending::correct;
pub use self::lost_results::lost_from;
pub use self::notice::Notice;
pub use self::outcomes::{StoredOutcome, stored_outcomes};
pub use self::record::Record;
pub use self::storing::keep_storing;
pub use self::watch::keep_watch;
use crate::error::{ApiError, ApiResult};
use crate::http::{Routes, storable};
use crate::identity::User;
use crate::{Core, audit};

pub fn routes() -> Routes {
    let routes = [
        export::routes(),
        handling::routes(),
        incidents::routes(),
        overview::routes(),
        results::routes(),
        silences::routes(),
        stream::routes(),
        surroundings::routes(),
    ];
    routes.into_iter().fold(listing::routes(), Routes::merge)
}

pub async fn count_open(store: &Store) -> sqlx::Result<u64> {
    sqlx::query_scalar("SELECT COUNT(*) FROM alerts WHERE status = 'open'")
        .fetch_one(store.pool())
        .await
        .map(i64::cast_unsigned)
}

/// An alert that the user may not see is one that is not there.
pub async fn find(connection: &mut AnyConnection, user: &User, id: &str) -> ApiResult<Record> {
    let sql = format!("SELECT * FROM alerts WHERE id = $1 AND {}", sight::condition(connection, user).await?);
    let row = sqlx::query(AssertSqlSafe(sql)).bind(storable(id)).fetch_optional(connection).await?;
    Ok(Record::from_row(&row.ok_or_else(|| ApiError::NotFound(format!("there is no alert {id:?}")))?)?)
}

/// An alert is the purpose of a look at it, and at its evidence, until it is resolved.
pub fn supplied_purpose(alert: &Alert) -> Option<String> {
    (alert.status != AlertStatus::Resolved).then(|| format!("responding to an alert of {}", alert.rule))
}

/// Audits a look at the alert itself, which an operator's queue shows even once it is resolved.
async fn look_at(core: &Core, user: &User, id: &str, stated: Option<&str>) -> ApiResult<Record> {
    let record = find(&mut *core.store.pool().acquire().await?, user, id).await?;
    let supplied = supplied_purpose(&record.alert).or_else(|| sight::purpose(user, None).ok());
    core.audit_look_at(user, &format!("alert {id}"), &audit::purpose(stated, supplied.as_deref())?, &record.feeds)
        .await?;
    Ok(record)
}

/// Audits a look at rows for an alert's sake. `what` says which.
async fn look_behind(core: &Core, user: &User, id: &str, what: &str, stated: Option<&str>) -> ApiResult<Alert> {
    let Record { alert, feeds, .. } = find(&mut *core.store.pool().acquire().await?, user, id).await?;
    let purpose = audit::purpose(stated, supplied_purpose(&alert).as_deref())?;
    core.audit_look_at(user, &format!("the {what} of alert {id}"), &purpose, &feeds).await?;
    Ok(alert)
}
