//! Alerts by the page, by their queues, and by where they are.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{
    AlertCluster, AlertFilter, AlertMap, AlertPage, AlertQueue, AlertSummary, Bounds, Place, Severity,
};
use citypro_store::{Counter, Transaction};
use sqlx::Row;
use utoipa_axum::routes;

use super::record::{feeds_of, from_grid, from_row, severity_of_rank, to_grid};
use super::selection::{Selection, count_at, in_queue, subject};
use super::sight;
use crate::Core;
use crate::audit::Look;
use crate::error::ApiResult;
use crate::http::{Parameters, Routes};
use crate::identity::User;

/// Up to this many alerts are each drawn by themselves.
const MOST_MARKERS: u64 = 150;
/// The most clusters along the longer side of a map.
const CLUSTERS_ACROSS: u64 = 18;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_alerts)).routes(routes!(summarise_alerts)).routes(routes!(map_alerts))
}

/// Begins the look, and gives all that the user may see at one moment.
async fn look(core: &Core, user: &User, filter: &AlertFilter) -> ApiResult<(Look, Transaction, Selection)> {
    let purpose = sight::purpose(user, filter.purpose.as_deref())?;
    let sought = filter.text.as_ref().map(|text| format!(" with {text:?}")).unwrap_or_default();
    let look = core.view(user, &(subject("alerts", filter.rule.as_deref()) + &sought), &purpose);
    let mut snapshot = core.store.snapshot().await?;
    let visible = Selection::visible(&mut snapshot, "alerts", user).await?;
    if filter.text.is_some() {
        // Even how many alerts hold a text tells of their feeds.
        look.feeds.add(feeds_of(&visible.clone().matching(filter)?.fetch(&mut snapshot, "DISTINCT feeds", "").await?)?);
    }
    Ok((look.paged_by(filter.cursor.as_deref()), snapshot, visible))
}

/// Alerts of the rules whose feeds are all granted to you, latest first
#[utoipa::path(get, path = "/alerts", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = AlertPage)))]
pub(super) async fn list_alerts(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> ApiResult<Json<AlertPage>> {
    let (look, mut snapshot, visible) = look(&core, &user, &filter).await?;
    let selection = visible.matching(&filter)?;
    let (rows, next) = selection.page(&mut snapshot, filter.cursor.as_deref(), filter.limit).await?;
    let page = AlertPage {
        items: rows.iter().map(from_row).collect::<Result<_, _>>()?,
        next,
        total: selection.count(&mut snapshot).await?,
        revision: Counter::Alerts.current(&mut snapshot).await?,
    };
    drop(snapshot);
    look.at(feeds_of(&rows)?).give(rows.len(), Json(page)).await
}

/// How many alerts each queue has, and the latest urgent one
#[utoipa::path(get, path = "/alerts/summary", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = AlertSummary)))]
async fn summarise_alerts(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> ApiResult<Json<AlertSummary>> {
    let (look, mut snapshot, visible) = look(&core, &user, &filter).await?;
    let queues = [AlertQueue::Waiting, AlertQueue::InHand, AlertQueue::Silenced, AlertQueue::Resolved];
    let columns = queues.map(|queue| format!("COUNT(*) FILTER (WHERE {})", in_queue(queue))).join(", ");
    let counts = visible.clone().matching(&filter)?.fetch(&mut snapshot, &columns, "").await?;
    let count = |queue| counts.first().map_or(Ok(0), |row| count_at(row, queue));
    let is_urgent = format!(
        "({} AND historic = 0 AND (escalated = 1 OR severity = {}))
         OR (status = 'assigned' AND awaits_acceptance = 1 AND owner = ?)",
        in_queue(AlertQueue::Waiting),
        Severity::Critical as i64
    );
    let urgent = visible.and_text(&is_urgent, Some(&user.name));
    let latest = urgent.fetch(&mut snapshot, "*", "ORDER BY called_at DESC, id DESC LIMIT 1").await?;
    let summary = AlertSummary {
        waiting: count(0)?,
        in_hand: count(1)?,
        silenced: count(2)?,
        resolved: count(3)?,
        latest_urgent: latest.first().map(from_row).transpose()?,
        urgent: urgent.count(&mut snapshot).await?,
        revision: Counter::Alerts.current(&mut snapshot).await?,
    };
    drop(snapshot);
    look.at(feeds_of(&latest)?).give(latest.len(), Json(summary)).await
}

/// The alerts in `bbox` that are neither resolved nor silenced, however old. Over 150 are gathered into clusters
#[utoipa::path(get, path = "/alerts/map", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = AlertMap)))]
async fn map_alerts(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> ApiResult<Json<AlertMap>> {
    let (look, mut snapshot, visible) = look(&core, &user, &filter).await?;
    let mut selection = visible.matching(&filter)?.and("x IS NOT NULL AND silence IS NULL");
    if filter.standing_at.is_none() {
        selection = selection.and("status <> 'resolved'");
    }
    let mut clusters = Vec::new();
    let singles = if selection.count(&mut snapshot).await? <= MOST_MARKERS {
        selection.fetch(&mut snapshot, "*", "ORDER BY id").await?
    } else {
        look.feeds.add(feeds_of(&selection.fetch(&mut snapshot, "DISTINCT feeds", "").await?)?);
        let size = cluster_size(filter.bbox.unwrap_or(Bounds::WORLD));
        let columns = "COUNT(*), MAX(severity), CAST(SUM(x) / COUNT(*) AS BIGINT), CAST(SUM(y) / COUNT(*) AS BIGINT), MIN(revision)";
        let mut revisions = vec!["0".to_owned()];
        for cell in selection.fetch(&mut snapshot, columns, &format!("GROUP BY x / {size}, y / {size}")).await? {
            let (severity, place) = (severity_of_rank(cell.try_get(1)?), from_grid(cell.try_get(2)?, cell.try_get(3)?));
            match count_at(&cell, 0)? {
                1 => revisions.push(cell.try_get::<i64, _>(4)?.to_string()),
                count => clusters.push(AlertCluster { place, count, severity }),
            }
        }
        selection
            .and(format!("revision IN ({})", revisions.join(", ")))
            .fetch(&mut snapshot, "*", "ORDER BY id")
            .await?
    };
    drop(snapshot);
    let map = AlertMap { alerts: singles.iter().map(from_row).collect::<Result<_, _>>()?, clusters };
    look.at(feeds_of(&singles)?).give(map.alerts.len() + map.clusters.len(), Json(map)).await
}

/// A power of two, so that clusters hold still while the map is moved.
fn cluster_size(bbox: Bounds) -> u64 {
    let (west, south) = to_grid(Place { lon: bbox.west, lat: bbox.south });
    let (east, north) = to_grid(Place { lon: bbox.east, lat: bbox.north });
    (east.abs_diff(west).max(north.abs_diff(south)) / CLUSTERS_ACROSS).next_power_of_two()
}
