//! Who did and saw what. An entry is written before the data is given, and in the transaction of a change.
//!
//! Each entry's hash covers the one before it. The core signs the latest, and keeps that outside the database too.

mod chain;
mod checkpoints;
mod entry;
mod looks;
mod readers;
mod redaction;
mod report;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::RawJson;
use citypro_model::api::{AccessOutcome, AuditEntry, AuditFilter, List, ReportPeriod, Transparency};
use utoipa_axum::routes;

pub use self::chain::{AuditFault, VerifiedAudit, verify_audit};
pub use self::checkpoints::AuditCheckpoint;
use self::entry::StoredEntry;
pub use self::entry::{record, record_alone};
pub use self::looks::{FeedsSeen, Look, RecentViews, purpose};
pub use self::redaction::Redaction;
pub use self::report::TransparencyReport;
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes, page_size, storable};
use crate::identity::User;

pub fn routes() -> Routes {
    readers::routes().routes(routes!(list_audit)).routes(routes!(get_report))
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
    // First, so that an auditor sees their own look, and with no count of rows, since it gives no feed's.
    core.view(&user, "the audit log", "oversight").give(0, ()).await?;
    // REPLACE finds a text in both databases, and gives no character in it a meaning.
    let sql = "SELECT * FROM audit
               WHERE sequence < $1 AND at >= $2 AND at < $3 AND actor = COALESCE($4, actor) AND action = COALESCE($5, action)
                   AND ($6 = '' OR outcome = $6)
                   AND ($7 = '' OR EXISTS (SELECT 1 FROM audit_feeds f WHERE f.feed = $7 AND f.sequence = audit.sequence)
                                OR ((action LIKE '% feed%' OR action = 'set contract')
                                    AND SUBSTR(subject || ' ', 1, LENGTH($7) + 1) IN ($7 || ' ', $7 || ':'))
                                OR (action LIKE 'erase%' AND REPLACE(subject || '.', ' of ' || $7 || '.', '') <> subject || '.'))
                   AND ($8 = '' OR REPLACE(LOWER(subject), LOWER($8), '') <> LOWER(subject)
                                OR REPLACE(LOWER(purpose), LOWER($8), '') <> LOWER(purpose))
               ORDER BY sequence DESC LIMIT $9";
    let [actor, action, feed, text] =
        [filter.actor, filter.action, filter.feed, filter.text].map(|text| text.as_deref().map(storable));
    let query = sqlx::query_as::<_, StoredEntry>(sql).bind(filter.before.unwrap_or(i64::MAX));
    let query = query.bind(filter.from.map_or(i64::MIN, |from| from.timestamp_micros()));
    let query = query.bind(filter.to.map_or(i64::MAX, |to| to.timestamp_micros())).bind(actor).bind(action);
    let query = query.bind(filter.outcome.map_or("", AccessOutcome::name)).bind(feed.unwrap_or_default());
    let (mut connection, mut items) = (core.store.pool().acquire().await?, Vec::new());
    for entry in query.bind(text.unwrap_or_default()).bind(limit).fetch_all(&mut *connection).await? {
        items.push(entry.describe(&mut connection).await?);
    }
    Ok(Json(List { items }))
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
    core.view(&user, "the transparency report", "oversight").give(0, ()).await?;
    let report = TransparencyReport::compile(&core.store, from, to).await?;
    Ok(Json(Transparency { figures: RawJson(serde_json::value::to_raw_value(&report)?), html: report.to_html()? }))
}
