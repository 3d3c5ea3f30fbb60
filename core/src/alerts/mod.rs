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
use sqlx::AnyConnection;

pub use self::amending::correct;
pub use self::lost_results::lost_from;
pub use self::notice::Notice;
pub use self::outcomes::{StoredOutcome, stored_outcomes};
pub use self::raising::subject as subject_hash;
pub use self::record::Record;
pub use self::storing::keep_storing;
pub use self::watch::keep_watch;
use crate::audit::Look;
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

fn no_such_alert(id: &str) -> ApiError {
    ApiError::NotFound(format!("there is no alert {id:?}"))
}

async fn load(connection: &mut AnyConnection, id: &str) -> ApiResult<Record> {
    match Record::load(connection, &storable(id)).await {
        Err(sqlx::Error::RowNotFound) => Err(no_such_alert(id)),
        record => Ok(record?),
    }
}

/// An alert that the user may not see is one that is not there.
pub async fn find(connection: &mut AnyConnection, user: &User, id: &str) -> ApiResult<Record> {
    Some(load(connection, id).await?).filter(|record| user.may_read_all(&record.feeds)).ok_or_else(|| no_such_alert(id))
}

/// An alert is the purpose of a look at it, and at its evidence, until it is resolved.
pub fn supplied_purpose(alert: &Alert) -> Option<String> {
    (alert.status != AlertStatus::Resolved).then(|| format!("responding to an alert of {}", alert.rule))
}

/// Begins a look at something of an alert's. `fallback` is its purpose if none is stated and the alert is resolved.
async fn begin_look(
    core: &Core,
    user: &User,
    id: &str,
    subject: &str,
    [stated, fallback]: [Option<&str>; 2],
) -> ApiResult<(Look, Record)> {
    let record = load(&mut *core.store.pool().acquire().await?, id).await?;
    let purpose = audit::purpose(stated, supplied_purpose(&record.alert).as_deref().or(fallback));
    if !user.may_read_all(&record.feeds) {
        let look = core.view(user, subject, &purpose.unwrap_or_default()).at(&record.feeds);
        return Err(look.refuse(no_such_alert(id)).await);
    }
    Ok((core.view(user, subject, &purpose?), record))
}

/// Logs a look at the alert itself, which an operator's queue shows even once it is resolved.
async fn look_at(core: &Core, user: &User, id: &str, stated: Option<&str>) -> ApiResult<Record> {
    let watching = sight::purpose(user, None).ok();
    let (look, record) = begin_look(core, user, id, &format!("alert {id}"), [stated, watching.as_deref()]).await?;
    look.at(&record.feeds).give(1, record).await
}

/// Begins a look at rows for an alert's sake. `what` says which, and the caller says of which feeds they are.
pub async fn look_behind(
    core: &Core,
    user: &User,
    id: &str,
    what: &str,
    stated: Option<&str>,
) -> ApiResult<(Look, Record)> {
    begin_look(core, user, id, &format!("the {what} of alert {id}"), [stated, None]).await
}
