//! The stored rows behind an alert, and those around it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use chrono::TimeDelta;
use citypro_model::api::{Alert, Event, EventSearch, Evidence, EvidencePage, List, StatedPurpose};
use citypro_model::time::{MICROS_PER_SECOND, instant};
use citypro_store::json;
use utoipa_axum::routes;

use super::{Record, look_behind};
use crate::error::ApiResult;
use crate::http::{Parameters, Routes};
use crate::identity::User;
use crate::{Core, map};

const MOST_RESULTS: usize = 20;
const MOST_ROWS: usize = 100;
/// A cited row is looked for this far from its alert's times.
const EVIDENCE_REACH: i64 = 31 * 86_400 * MICROS_PER_SECOND;
const NEARBY_TIME: TimeDelta = TimeDelta::minutes(30);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_evidence)).routes(routes!(list_nearby))
}

/// The rows that made an alert's latest results
#[utoipa::path(get, path = "/alerts/{id}/evidence", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = EvidencePage)))]
async fn get_evidence(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> ApiResult<Json<EvidencePage>> {
    let (look, Record { alert, feeds, .. }) =
        look_behind(&core, &user, &id, "evidence", stated.purpose.as_deref()).await?;
    look.at(feeds).disclose(evidence(&core, &user, &alert)).await.map(Json)
}

async fn evidence(core: &Core, user: &User, alert: &Alert) -> ApiResult<(EvidencePage, usize)> {
    let query =
        sqlx::query_scalar("SELECT evidence FROM results WHERE alert = $1 ORDER BY time DESC, id DESC LIMIT $2");
    let lists: Vec<String> = query.bind(&alert.id).bind(MOST_RESULTS as i64).fetch_all(core.store.pool()).await?;
    let (mut cited, mut truncated) = (BTreeSet::new(), alert.count > MOST_RESULTS as u64);
    for list in lists {
        for Evidence { feed, origin, sequence } in json::from_text::<Vec<_>>(&list)? {
            if cited.len() == MOST_ROWS {
                truncated = true;
                break;
            }
            cited.insert((feed, origin, sequence));
        }
    }
    let [first, last] = [alert.time, alert.last_time].map(|time| time.timestamp_micros());
    let span = first.saturating_sub(EVIDENCE_REACH)..=last.saturating_add(EVIDENCE_REACH);
    let mut items = Vec::new();
    for rows in Vec::from_iter(&cited).chunk_by(|a, b| (&a.0, &a.1) == (&b.0, &b.1)) {
        let ((feed, origin, _), sequences) = (rows[0], rows.iter().map(|(.., sequence)| *sequence).collect());
        items.extend(map::cited_rows(core, user, feed, origin, sequences, span.clone()).await?);
    }
    items.sort_by_key(|event| event.time);
    let rows = items.len();
    Ok((EvidencePage { missing: cited.len().saturating_sub(rows) as u64, items, truncated }, rows))
}

/// The nearest events of each granted feed, within 300 m and half an hour of an alert
#[utoipa::path(get, path = "/alerts/{id}/nearby", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = List<Event>)))]
async fn list_nearby(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> ApiResult<Json<List<Event>>> {
    let (look, Record { alert, .. }) =
        look_behind(&core, &user, &id, "surroundings", stated.purpose.as_deref()).await?;
    let Some(place) = alert.place else { return look.give(0, Json(List { items: Vec::new() })).await };
    let search = EventSearch {
        lon: Some(place.lon),
        lat: Some(place.lat),
        from: Some(alert.time.checked_sub_signed(NEARBY_TIME).unwrap_or(instant(i64::MIN))),
        to: alert.last_time.checked_add_signed(NEARBY_TIME),
        limit: Some(5),
        ..EventSearch::default()
    };
    map::search(&core, &user, &search, look).await
}
