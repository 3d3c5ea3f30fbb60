//! Finding an alert for someone, and logging that they have seen it.

use citypro_model::api::{Alert, AlertStatus};
use sqlx::AnyConnection;

use super::service::Alerts;
use super::visibility;
use crate::audit::{self, DataAccess};
use crate::db;
use crate::db::alerts::AlertRecord;
use crate::error::{Error, Result};
use crate::user::User;

fn no_such_alert(id: &str) -> Error {
    Error::NotFound(format!("there is no alert {id:?}"))
}

async fn load(connection: &mut AnyConnection, id: &str) -> Result<AlertRecord> {
    db::alerts::find(connection, id).await?.ok_or_else(|| no_such_alert(id))
}

/// An alert that the user may not see is one that is not there.
pub async fn find(connection: &mut AnyConnection, user: &User, id: &str) -> Result<AlertRecord> {
    Some(load(connection, id).await?).filter(|record| user.may_read_all(&record.feeds)).ok_or_else(|| no_such_alert(id))
}

/// An alert is the purpose of a look at it, and at its evidence, until it is resolved.
pub fn supplied_purpose(alert: &Alert) -> Option<String> {
    (alert.status != AlertStatus::Resolved).then(|| format!("responding to an alert of {}", alert.rule))
}

/// Begins a look at something of an alert's. `fallback` is its purpose if none is stated and the alert is resolved.
async fn begin_access(
    alerts: &Alerts,
    user: &User,
    id: &str,
    subject: &str,
    [stated, fallback]: [Option<&str>; 2],
) -> Result<(DataAccess, AlertRecord)> {
    let record = load(&mut *alerts.store.reader().await?, id).await?;
    let purpose = audit::purpose(stated, supplied_purpose(&record.alert).as_deref().or(fallback));
    if !user.may_read_all(&record.feeds) {
        let access = alerts.access_log.view(user, subject, &purpose.unwrap_or_default()).at(&record.feeds);
        return Err(access.refuse(no_such_alert(id)).await);
    }
    Ok((alerts.access_log.view(user, subject, &purpose?), record))
}

/// Logs a look at the alert itself, which an operator's queue shows even once it is resolved.
pub async fn access_alert(alerts: &Alerts, user: &User, id: &str, stated: Option<&str>) -> Result<AlertRecord> {
    let watching = visibility::purpose(user, None).ok();
    let (access, record) =
        begin_access(alerts, user, id, &format!("alert {id}"), [stated, watching.as_deref()]).await?;
    access.at(&record.feeds).give(1, record).await
}

/// Begins a look at rows for an alert's sake. `what` says which, and the caller says of which feeds they are.
pub async fn access_behind(
    alerts: &Alerts,
    user: &User,
    id: &str,
    what: &str,
    stated: Option<&str>,
) -> Result<(DataAccess, AlertRecord)> {
    begin_access(alerts, user, id, &format!("the {what} of alert {id}"), [stated, None]).await
}
