//! The audit log, its transparency report, and who has read what.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::RawJson;
use citypro_model::api::{AuditEntry, AuditFilter, List, Reading, ReadingFilter, ReportPeriod, Transparency};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::audit::{self, AccessLog, TransparencyReport};
use crate::db;
use crate::error::{Error, Result};
use crate::paging::page_size;
use crate::user::User;

const USUAL_SPAN: i64 = 90 * 86_400 * MICROS_PER_SECOND;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_audit))
        .routes(routes!(get_report))
        .routes(routes!(list_readings))
        .routes(routes!(list_readings_of_agency))
}

/// The audit log, latest first
#[utoipa::path(get, path = "/audit", tag = "audit", security(("token" = ["auditor"])), params(AuditFilter),
    responses((status = OK, body = List<AuditEntry>)))]
async fn list_audit(
    State(store): State<Store>,
    State(access_log): State<Arc<AccessLog>>,
    user: User,
    Parameters(filter): Parameters<AuditFilter>,
) -> Result<Json<List<AuditEntry>>> {
    let limit = page_size(filter.limit, 100, 1000)?;
    // First, so that an auditor sees their own look, and with no count of rows, since it gives no feed's.
    access_log.view(&user, "the audit log", "oversight").give(0, ()).await?;
    Ok(Json(List { items: audit::search(&store, &filter, limit).await? }))
}

/// A period's transparency report, which names no user and shows no query
#[utoipa::path(get, path = "/audit/report", tag = "audit", security(("token" = ["auditor"])), params(ReportPeriod),
    responses((status = OK, body = Transparency)))]
async fn get_report(
    State(store): State<Store>,
    State(access_log): State<Arc<AccessLog>>,
    user: User,
    Parameters(ReportPeriod { from, to }): Parameters<ReportPeriod>,
) -> Result<Json<Transparency>> {
    if from > to {
        return Err(Error::invalid("`from` is after `to`"));
    }
    access_log.view(&user, "the transparency report", "oversight").give(0, ()).await?;
    let report = TransparencyReport::compile(&store, from, to).await?;
    Ok(Json(Transparency { figures: RawJson(serde_json::value::to_raw_value(&report)?), html: report.to_html()? }))
}

/// Who has seen, or asked for, each feed, dataset and table, and why, latest first
#[utoipa::path(get, path = "/audit/readings", tag = "audit", security(("token" = ["auditor"])), params(ReadingFilter),
    responses((status = OK, body = List<Reading>)))]
async fn list_readings(
    State(store): State<Store>,
    State(access_log): State<Arc<AccessLog>>,
    user: User,
    Parameters(filter): Parameters<ReadingFilter>,
) -> Result<Json<List<Reading>>> {
    access_log.view(&user, "the readers of feeds", "oversight").give(0, ()).await?;
    readings(&store, None, filter).await
}

/// Who has seen, or asked for, your agency's feeds and datasets, and why, latest first
#[utoipa::path(get, path = "/agencies/{name}/readings", tag = "audit", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path), ReadingFilter), responses((status = OK, body = List<Reading>)))]
async fn list_readings_of_agency(
    State(store): State<Store>,
    State(access_log): State<Arc<AccessLog>>,
    user: User,
    Path(agency): Path<String>,
    Parameters(filter): Parameters<ReadingFilter>,
) -> Result<Json<List<Reading>>> {
    user.require_agency(&agency)?;
    access_log.view(&user, &format!("the readers of {agency}"), "oversight").give(0, ()).await?;
    readings(&store, Some(&agency), filter).await
}

/// An agency is not shown their SQL, which may tell of other agencies' data.
async fn readings(store: &Store, agency: Option<&str>, filter: ReadingFilter) -> Result<Json<List<Reading>>> {
    let to = filter.to.map(|to| to.timestamp_micros());
    let from =
        filter.from.map_or(to.unwrap_or_else(time::now).saturating_sub(USUAL_SPAN), |from| from.timestamp_micros());
    let items = db::audit::readings(store, agency, filter.feed.as_deref(), from..to.unwrap_or(i64::MAX)).await?;
    Ok(Json(List { items }))
}
