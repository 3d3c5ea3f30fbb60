//! The stored rows behind an alert, and those around it.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use citypro_model::api::{Alert, Event, EventSearch, Evidence, EvidencePage};
use citypro_model::time::instant;

use super::events::{EVIDENCE_REACH, cited_rows};
use super::search::search;
use super::service::EventMap;
use crate::audit::DataAccess;
use crate::db;
use crate::error::Result;
use crate::user::User;

const MOST_RESULTS: usize = 20;
const MOST_ROWS: usize = 100;

const NEARBY_TIME: TimeDelta = TimeDelta::minutes(30);

/// With how many rows that is.
pub async fn evidence(map: &EventMap, user: &User, alert: &Alert) -> Result<(EvidencePage, usize)> {
    let lists = db::results::evidence(&map.store, &alert.id, MOST_RESULTS).await?;
    let (mut cited, mut truncated) = (BTreeSet::new(), alert.count > MOST_RESULTS as u64);
    for list in lists {
        for Evidence { feed, origin, sequence } in list {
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
        items.extend(cited_rows(map, user, feed, origin, sequences, span.clone()).await?);
    }
    items.sort_by_key(|event| event.time);
    let rows = items.len();
    Ok((EvidencePage { missing: cited.len().saturating_sub(rows) as u64, items, truncated }, rows))
}

/// The nearest events of each granted feed.
pub async fn nearby(map: &EventMap, user: &User, alert: &Alert, access: DataAccess) -> Result<Vec<Event>> {
    let Some(place) = alert.place else { return access.give(0, Vec::new()).await };
    let wanted = EventSearch {
        lon: Some(place.lon),
        lat: Some(place.lat),
        from: Some(alert.time.checked_sub_signed(NEARBY_TIME).unwrap_or(instant(i64::MIN))),
        to: alert.last_time.checked_add_signed(NEARBY_TIME),
        limit: Some(5),
        ..EventSearch::default()
    };
    Ok(search(map, user, &wanted, access).await?.items)
}
