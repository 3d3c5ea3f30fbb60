//! Who has looked at which data, and why. An agency is not shown their SQL, which may tell of other agencies'.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{List, Reading, ReadingFilter};
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::json;
use utoipa_axum::routes;

use crate::Core;
use crate::error::ApiResult;
use crate::http::{Parameters, Routes, storable};
use crate::identity::User;

const USUAL_SPAN: i64 = 90 * 86_400 * MICROS_PER_SECOND;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_readings)).routes(routes!(list_readings_of_agency))
}

/// With no agency, those of every feed.
async fn readings(core: &Core, agency: &str, filter: ReadingFilter) -> ApiResult<Json<List<Reading>>> {
    // An entry with no outcome was linked to its feeds only once the look had been allowed.
    let sql = "SELECT actor, feed, action, COALESCE(purpose, ''), COALESCE(outcome, 'given'), COUNT(*),
                   CAST(SUM(row_count) AS BIGINT), MAX(at)
               FROM audit_feeds JOIN audit USING (sequence)
               WHERE at >= $2 AND at < $3 AND feed = COALESCE($4, feed) AND ($1 = ''
                   OR feed IN (SELECT name FROM feeds WHERE agency = $1) OR SUBSTR(feed, 1, LENGTH($1) + 1) = $1 || '.')
               GROUP BY 1, 2, 3, 4, 5 ORDER BY 8 DESC, 2";
    let to = filter.to.map(|to| to.timestamp_micros());
    let from =
        filter.from.map_or(to.unwrap_or_else(time::now).saturating_sub(USUAL_SPAN), |from| from.timestamp_micros());
    let query = sqlx::query_as(sql).bind(storable(agency)).bind(from).bind(to.unwrap_or(i64::MAX));
    let rows = query.bind(filter.feed.as_deref().map(storable)).fetch_all(core.store.pool()).await?;
    let reading = |(user, feed, action, purpose, outcome, times, rows, last): (_, _, _, _, _, i64, Option<i64>, _)| {
        let (times, rows) = (times.cast_unsigned(), rows.map(i64::cast_unsigned));
        Ok(Reading {
            user,
            feed,
            action,
            purpose,
            outcome: json::from_word(outcome)?,
            times,
            rows,
            last: instant(last),
        })
    };
    Ok(Json(List { items: rows.into_iter().map(reading).collect::<sqlx::Result<_>>()? }))
}

/// Who has seen, or asked for, each feed, dataset and table, and why, latest first
#[utoipa::path(get, path = "/audit/readings", tag = "audit", security(("token" = ["auditor"])), params(ReadingFilter),
    responses((status = OK, body = List<Reading>)))]
async fn list_readings(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<ReadingFilter>,
) -> ApiResult<Json<List<Reading>>> {
    core.view(&user, "the readers of feeds", "oversight").give(0, ()).await?;
    readings(&core, "", filter).await
}

/// Who has seen, or asked for, your agency's feeds and datasets, and why, latest first
#[utoipa::path(get, path = "/agencies/{name}/readings", tag = "audit", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path), ReadingFilter), responses((status = OK, body = List<Reading>)))]
async fn list_readings_of_agency(
    State(core): State<Arc<Core>>,
    user: User,
    Path(agency): Path<String>,
    Parameters(filter): Parameters<ReadingFilter>,
) -> ApiResult<Json<List<Reading>>> {
    user.require_agency(&agency)?;
    core.view(&user, &format!("the readers of {agency}"), "oversight").give(0, ()).await?;
    readings(&core, &agency, filter).await
}
