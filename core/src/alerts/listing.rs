//! Alerts by the page, by their queues, and by where they are.

use citypro_model::api::{
    Alert, AlertFilter, AlertMap, AlertPage, AlertSummary, Bounds, Place, ResultFilter, ResultPage, StoredResult,
};
use citypro_model::time::instant;
use citypro_store::{Counter, Transaction};

use super::access::access_behind;
use super::search;
use super::service::Alerts;
use super::visibility::{self, feeds_of, visible_to};
use crate::audit::{self, DataAccess};
use crate::db;
use crate::db::alert_search::{AlertSelection, Cursor, Page, QueueCounts};
use crate::db::alerts::AlertRecord;
use crate::db::results::ResultRecord;
use crate::error::{Error, Result};
use crate::paging::page_size;
use crate::user::User;

/// Up to this many alerts are each drawn by themselves.
const MOST_MARKERS: u64 = 150;
/// The most clusters along the longer side of a map.
const CLUSTERS_ACROSS: u64 = 18;

/// For the audit log.
pub fn subject_of(what: &str, rule: Option<&str>) -> String {
    rule.map_or(what.to_owned(), |rule| format!("{what} of {rule:.64}"))
}

/// Begins the look, and gives all that the user may see at one moment.
async fn begin(
    alerts: &Alerts,
    user: &User,
    filter: &AlertFilter,
) -> Result<(DataAccess, Transaction, AlertSelection)> {
    let purpose = visibility::purpose(user, filter.purpose.as_deref())?;
    let sought = filter.text.as_ref().map(|text| format!(" with {text:?}")).unwrap_or_default();
    let access = alerts.access_log.view(user, &(subject_of("alerts", filter.rule.as_deref()) + &sought), &purpose);
    let mut snapshot = alerts.store.snapshot().await?;
    let visible = AlertSelection::of_alerts(&visible_to(&mut snapshot, user).await?);
    let visible = search::widen(&mut snapshot, visible, filter).await?;
    if filter.text.is_some() {
        // Even how many alerts hold a text tells of their feeds.
        access.feeds.add(visible.clone().matching(filter)?.feeds(&mut snapshot).await?);
    }
    Ok((access.paged_by(filter.cursor.as_deref()), snapshot, visible))
}

/// A power of two, so that clusters hold still while the map is moved.
fn cluster_size(bbox: Bounds) -> u64 {
    let (west, south) = db::alerts::to_grid(Place { lon: bbox.west, lat: bbox.south });
    let (east, north) = db::alerts::to_grid(Place { lon: bbox.east, lat: bbox.north });
    (east.abs_diff(west).max(north.abs_diff(south)) / CLUSTERS_ACROSS).next_power_of_two()
}

fn cursor(text: Option<&str>) -> Result<Option<Cursor>> {
    let parse =
        |text| Cursor::parse(text).ok_or_else(|| Error::invalid("`cursor` must be the `next` of the page before"));
    text.map(parse).transpose()
}

fn into_alerts(records: Vec<AlertRecord>) -> Vec<Alert> {
    records.into_iter().map(|record| record.alert).collect()
}

/// Latest first.
pub async fn page(alerts: &Alerts, user: &User, filter: &AlertFilter) -> Result<AlertPage> {
    let (access, mut snapshot, visible) = begin(alerts, user, filter).await?;
    let selection = visible.matching(filter)?;
    let limit = page_size(filter.limit, 100, 1000)?;
    let Page { items, next } =
        selection.page_of_alerts(&mut snapshot, cursor(filter.cursor.as_deref())?, limit).await?;
    let total = selection.count(&mut snapshot).await?;
    let revision = Counter::Alerts.current(&mut snapshot).await?;
    drop(snapshot);
    access.at(feeds_of(&items)).give(items.len(), AlertPage { items: into_alerts(items), next, total, revision }).await
}

pub async fn summary(alerts: &Alerts, user: &User, filter: &AlertFilter) -> Result<AlertSummary> {
    let (access, mut snapshot, visible) = begin(alerts, user, filter).await?;
    let QueueCounts { waiting, in_hand, silenced, resolved } =
        visible.clone().matching(filter)?.count_by_queue(&mut snapshot).await?;
    let urgent = visible.urgent_for(&user.name);
    let latest = urgent.latest_called(&mut snapshot).await?;
    let access = access.at(feeds_of(latest.as_slice()));
    let summary = AlertSummary {
        waiting,
        in_hand,
        silenced,
        resolved,
        latest_urgent: latest.map(|record| record.alert),
        urgent: urgent.count(&mut snapshot).await?,
        revision: Counter::Alerts.current(&mut snapshot).await?,
    };
    drop(snapshot);
    access.give(usize::from(summary.latest_urgent.is_some()), summary).await
}

pub async fn map(alerts: &Alerts, user: &User, filter: &AlertFilter) -> Result<AlertMap> {
    let (access, mut snapshot, visible) = begin(alerts, user, filter).await?;
    let mut selection = visible.matching(filter)?.on_the_map();
    if filter.standing_at.is_none() {
        selection = selection.unresolved();
    }
    let mut clusters = Vec::new();
    if selection.count(&mut snapshot).await? > MOST_MARKERS {
        access.feeds.add(selection.feeds(&mut snapshot).await?);
        let mut alone = Vec::new();
        for cell in selection.cells(&mut snapshot, cluster_size(filter.bbox.unwrap_or(Bounds::WORLD))).await? {
            if cell.cluster.count == 1 { alone.push(cell.revision) } else { clusters.push(cell.cluster) }
        }
        selection = selection.at_revisions(&alone);
    }
    let singles = selection.all(&mut snapshot).await?;
    drop(snapshot);
    access
        .at(feeds_of(&singles))
        .give(singles.len() + clusters.len(), AlertMap { alerts: into_alerts(singles), clusters })
        .await
}

/// Of a rule or of an alert, latest first.
pub async fn results(alerts: &Alerts, user: &User, filter: &ResultFilter) -> Result<ResultPage> {
    let stated = filter.purpose.as_deref();
    let access = match &filter.alert {
        Some(id) => access_behind(alerts, user, id, "evidence", stated).await?.0,
        None => {
            alerts.access_log.view(user, &subject_of("results", filter.rule.as_deref()), &audit::purpose(stated, None)?)
        }
    };
    let limit = page_size(filter.limit, 100, 1000)?;
    let mut connection = alerts.store.reader().await?;
    let selection = AlertSelection::of_results(&visible_to(&mut connection, user).await?);
    let selection = selection.of_rule(filter.rule.as_deref()).of_alert(filter.alert.as_deref());
    let Page { items, next } =
        selection.page_of_results(&mut connection, cursor(filter.cursor.as_deref())?, limit).await?;
    drop(connection);
    let access = access.paged_by(filter.cursor.as_deref()).at(items.iter().flat_map(|result| &result.feeds));
    let shown = |ResultRecord { id, rule, alert, confirmation, time, place, data, evidence, .. }| StoredResult {
        id,
        rule,
        alert,
        confirmation,
        time: instant(time),
        place,
        data,
        evidence,
    };
    access.give(items.len(), ResultPage { items: items.into_iter().map(shown).collect(), next }).await
}
