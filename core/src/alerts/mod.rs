//! Alerts, from open through acknowledged to resolved, and the results gathered in them.

mod listing;
mod raising;
pub mod scrubbing;
mod sight;
mod stream;
pub mod title;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{Action, Alert, AlertStatus, StatedPurpose};
use citypro_model::time::{self, instant};
use citypro_store::{Counter, Store, json};
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};
use utoipa_axum::routes;

pub use self::raising::keep_storing;
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes, storable};
use crate::identity::User;
use crate::{Core, audit};

pub fn routes() -> Routes {
    let own = Routes::new().routes(routes!(get_alert)).routes(routes!(acknowledge)).routes(routes!(resolve));
    own.merge(listing::routes()).merge(stream::routes())
}

pub async fn count_open(store: &Store) -> sqlx::Result<u64> {
    sqlx::query_scalar("SELECT COUNT(*) FROM alerts WHERE status = 'open'")
        .fetch_one(store.pool())
        .await
        .map(i64::cast_unsigned)
}

/// A status or a severity, as both the API and the database spell it.
fn spelling(value: &impl Serialize) -> sqlx::Result<String> {
    Ok(json::to_text(value)?.trim_matches('"').to_owned())
}

fn from_row(row: &AnyRow) -> sqlx::Result<Alert> {
    let quoted = |column| row.try_get::<String, _>(column).map(|word| format!("\"{word}\""));
    Ok(Alert {
        id: row.try_get("id")?,
        rule: row.try_get("rule_name")?,
        title: row.try_get("title")?,
        severity: json::from_text(&quoted("severity")?)?,
        status: json::from_text(&quoted("status")?)?,
        data: json::from_text(&row.try_get::<String, _>("data")?)?,
        time: instant(row.try_get("time")?),
        last_time: instant(row.try_get("last_time")?),
        place: json::from_nullable(row.try_get("place")?)?,
        count: row.try_get::<i64, _>("result_count")?.cast_unsigned(),
        historic: row.try_get::<i64, _>("historic")? != 0,
        raised_at: instant(row.try_get("raised_at")?),
        acknowledged: json::from_nullable(row.try_get("acknowledged")?)?,
        resolved: json::from_nullable(row.try_get("resolved")?)?,
        revision: row.try_get("revision")?,
    })
}

/// An alert that the user may not see is one that is not there.
async fn find(connection: &mut AnyConnection, user: &User, id: &str) -> ApiResult<Alert> {
    let sql = format!("SELECT * FROM alerts WHERE id = $1 AND {}", sight::condition(connection, user).await?);
    let row = sqlx::query(AssertSqlSafe(sql)).bind(storable(id)).fetch_optional(connection).await?;
    Ok(from_row(&row.ok_or_else(|| ApiError::NotFound(format!("there is no alert {id:?}")))?)?)
}

/// An alert is the purpose of a look at it, and at its evidence, until it is resolved.
fn supplied_purpose(alert: &Alert) -> Option<String> {
    (alert.status != AlertStatus::Resolved).then(|| format!("responding to an alert of {}", alert.rule))
}

/// The life cycle. It only goes forward, and whoever comes second is told who came first.
fn advanced(mut alert: Alert, to: AlertStatus, action: Action) -> Result<Alert, String> {
    match (&alert.acknowledged, &alert.resolved, to) {
        (_, Some(first), _) => return Err(format!("{} has already resolved this alert", first.by)),
        (Some(first), _, AlertStatus::Acknowledged) => {
            return Err(format!("{} has already acknowledged this alert", first.by));
        }
        (.., AlertStatus::Resolved) => alert.resolved = Some(action),
        _ => alert.acknowledged = Some(action),
    }
    Ok(Alert { status: to, ..alert })
}

async fn act(core: &Core, user: &User, id: &str, to: AlertStatus, verb: &str) -> ApiResult<Json<Alert>> {
    let mut transaction = core.store.write().await?;
    // Raised first, since that also holds off everyone else who changes alerts.
    let revision = Counter::Alerts.raise(&mut transaction, 1).await?;
    let action = Action { by: user.name.clone(), at: instant(time::now()) };
    let alert = advanced(find(&mut transaction, user, id).await?, to, action).map_err(ApiError::Conflict)?;
    let sql = "UPDATE alerts SET status = $2, acknowledged = $3, resolved = $4, revision = $5,
                   gathering = CASE WHEN $2 = 'resolved' THEN NULL ELSE gathering END WHERE id = $1";
    let [acknowledged, resolved] =
        [&alert.acknowledged, &alert.resolved].map(|action| action.as_ref().map(json::to_text).transpose());
    sqlx::query(sql)
        .bind(id)
        .bind(spelling(&to)?)
        .bind(acknowledged?)
        .bind(resolved?)
        .bind(revision)
        .execute(&mut *transaction)
        .await?;
    audit::record(&mut transaction, &user.name, verb, &format!("alert {id}"), None).await?;
    transaction.commit().await?;
    core.alerts_changed.send_replace(());
    Ok(Json(Alert { revision, ..alert }))
}

/// One alert
#[utoipa::path(get, path = "/alerts/{id}", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = Alert)))]
async fn get_alert(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> ApiResult<Json<Alert>> {
    let alert = find(&mut *core.store.pool().acquire().await?, &user, &id).await?;
    let supplied = supplied_purpose(&alert).or_else(|| sight::purpose(&user, None).ok());
    let purpose = audit::purpose(stated.purpose.as_deref(), supplied.as_deref())?;
    core.audit_look(&user, &format!("alert {id}"), &purpose).await?;
    Ok(Json(alert))
}

/// Take an alert on. It goes on gathering results. A 409 says who acted first
#[utoipa::path(post, path = "/alerts/{id}/acknowledge", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = OK, body = Alert)))]
async fn acknowledge(State(core): State<Arc<Core>>, user: User, Path(id): Path<String>) -> ApiResult<Json<Alert>> {
    act(&core, &user, &id, AlertStatus::Acknowledged, "acknowledge").await
}

/// Close an alert. The next result with its key opens a new one
#[utoipa::path(post, path = "/alerts/{id}/resolve", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = OK, body = Alert)))]
async fn resolve(State(core): State<Arc<Core>>, user: User, Path(id): Path<String>) -> ApiResult<Json<Alert>> {
    act(&core, &user, &id, AlertStatus::Resolved, "resolve").await
}
