//! Who did and saw what. An entry is written before the data is given, and in the transaction of a change.
//!
//! Each entry's hash covers the one before it. The core signs the latest, and keeps that outside the database too.

mod chain;
mod checkpoints;
mod looks;
pub mod readers;
mod report;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::RawJson;
use citypro_model::api::{AuditEntry, AuditFilter, List, ReportPeriod, Transparency};
use citypro_model::time::{self, instant};
use citypro_store::{Counter, Store};
use sqlx::AnyConnection;
use utoipa_axum::routes;

pub use self::chain::{AuditFault, VerifiedAudit, verify_audit};
pub use self::checkpoints::AuditCheckpoint;
pub use self::looks::{RecentLooks, purpose};
pub use self::report::TransparencyReport;
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes, page_size, storable};
use crate::identity::User;

pub fn routes() -> Routes {
    readers::routes().routes(routes!(list_audit)).routes(routes!(get_report))
}

/// `connection` must be in a transaction, which holds off other writers of the log until it ends.
pub async fn record(
    connection: &mut AnyConnection,
    actor: &str,
    action: &str,
    subject: &str,
    purpose: Option<&str>,
) -> sqlx::Result<()> {
    let entry = AuditEntry {
        sequence: Counter::Audit.raise(connection, 1).await?,
        at: instant(time::now()),
        actor: storable(actor),
        action: action.to_owned(),
        subject: storable(subject),
        purpose: purpose.map(storable),
    };
    let latest = sqlx::query_scalar("SELECT hash FROM audit ORDER BY sequence DESC LIMIT 1");
    let previous: String = latest.fetch_optional(&mut *connection).await?.unwrap_or_default();
    let sql =
        "INSERT INTO audit (sequence, at, actor, action, subject, purpose, hash) VALUES ($1, $2, $3, $4, $5, $6, $7)";
    sqlx::query(sql)
        .bind(entry.sequence)
        .bind(entry.at.timestamp_micros())
        .bind(&entry.actor)
        .bind(&entry.action)
        .bind(&entry.subject)
        .bind(&entry.purpose)
        .bind(chain::hash(&previous, &entry))
        .execute(connection)
        .await
        .map(drop)
}

/// For a deed that changes nothing else in the store, and so has no transaction to share.
pub async fn record_alone(store: &Store, actor: &str, action: &str, subject: &str) -> sqlx::Result<()> {
    let mut transaction = store.write().await?;
    record(&mut transaction, actor, action, subject, None).await?;
    transaction.commit().await
}

/// The audit log, latest first
#[utoipa::path(get, path = "/audit", tag = "audit", security(("token" = ["auditor"])), params(AuditFilter),
    responses((status = OK, body = List<AuditEntry>)))]
async fn list_audit(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<AuditFilter>,
) -> ApiResult<Json<List<AuditEntry>>> {
    let limit = page_size(filter.limit, 100, 1000)? as i64;
    core.audit_look(&user, "the audit log", "oversight").await?;
    let sql =
        "SELECT * FROM audit WHERE sequence < $1 AND actor = COALESCE($2, actor) AND action = COALESCE($3, action)
               ORDER BY sequence DESC LIMIT $4";
    let [actor, action] = [filter.actor, filter.action].map(|text| text.as_deref().map(storable));
    let query = sqlx::query(sql).bind(filter.before.unwrap_or(i64::MAX)).bind(actor).bind(action).bind(limit);
    let rows = query.fetch_all(core.store.pool()).await?;
    Ok(Json(List { items: rows.iter().map(chain::entry).collect::<Result<_, _>>()? }))
}

/// A period's transparency report, which names no user and shows no query
#[utoipa::path(get, path = "/audit/report", tag = "audit", security(("token" = ["auditor"])), params(ReportPeriod),
    responses((status = OK, body = Transparency)))]
async fn get_report(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(ReportPeriod { from, to }): Parameters<ReportPeriod>,
) -> ApiResult<Json<Transparency>> {
    if from > to {
        return Err(ApiError::invalid("`from` is after `to`"));
    }
    core.audit_look(&user, "the transparency report", "oversight").await?;
    let report = TransparencyReport::compile(&core.store, from, to).await?;
    Ok(Json(Transparency { figures: RawJson(serde_json::value::to_raw_value(&report)?), html: report.to_html()? }))
}
