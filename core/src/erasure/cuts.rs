//! Where an erasure cuts each edge's rows. It goes by their positions, since an edge's clock may be wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use citypro_broker::Topic;
use citypro_model::link::{Cut, ErasureOrder, HEARTBEAT_SECONDS, SentUntil};
use citypro_model::position::FeedPosition;
use citypro_model::time;
use citypro_store::Store;
use sqlx::AnyConnection;
use tokio::time::{Instant, sleep};

use super::service::Eraser;
use crate::db;
use crate::db::erasures::ErasureScope;
use crate::db::feed_edges::FeedEdge;
use crate::registry::feed_health;

const POLL: Duration = Duration::from_millis(100);
const FOR_HEARTBEATS: Duration = Duration::from_secs(4 * HEARTBEAT_SECONDS);
/// Rows that take longer meet the tombstone when they come, and the erasure is taken up again.
const FOR_ROWS: Duration = Duration::from_secs(5);

/// By edge. It waits a few seconds for the edges that are in touch to say how far they are, and to send those rows.
pub async fn ask_edges(store: &Store, feed: &str) -> anyhow::Result<BTreeMap<String, Cut>> {
    let reports = async || db::feed_edges::of_feed(&mut *store.reader().await?, feed).await;
    let heard_at = |report: &FeedEdge| report.progress.as_ref().map(|(_, at)| *at);
    let (mut latest, deadline) = (reports().await?, Instant::now() + FOR_HEARTBEATS);
    // The first may have been on its way already.
    let mut heartbeats_awaited = BTreeMap::from_iter(latest.iter().filter_map(|report| {
        let (progress, at) = report.progress.as_ref()?;
        (progress.accepted.is_some() && feed_health::is_in_touch(*at, time::now()))
            .then(|| (report.edge.clone(), (*at, 2)))
    }));
    while heartbeats_awaited.values().any(|(_, left)| *left > 0) && Instant::now() < deadline {
        sleep(POLL).await;
        latest = reports().await?;
        for report in &latest {
            if let Some(((last, left), at)) = heartbeats_awaited.get_mut(&report.edge).zip(heard_at(report)) {
                *left -= i32::from(std::mem::replace(last, at) != at);
            }
        }
    }

    let (mut cuts, mut rows_awaited) = (BTreeMap::new(), Vec::new());
    for FeedEdge { edge, is_withheld, progress, .. } in latest {
        let has_answered = heartbeats_awaited.get(&edge).is_some_and(|(_, left)| *left <= 0);
        let before = progress.as_ref().and_then(|(progress, _)| progress.accepted);
        let ahead = progress.and_then(|(progress, at)| Some(progress.clock?.saturating_sub(at))).unwrap_or(0);
        rows_awaited.extend(before.filter(|_| has_answered && !is_withheld).map(|end| (edge.clone(), end.sequence)));
        let received_by = (!has_answered).then(|| time::now().saturating_add(ahead));
        cuts.insert(edge, Cut { before, received_by, back_at: None });
    }
    let deadline = Instant::now() + FOR_ROWS;
    while Instant::now() < deadline {
        let stored = stored_position(&mut *store.reader().await?, feed).await?;
        if rows_awaited.iter().all(|(edge, end)| stored.edges.get(edge).map_or(0, |own| own.next_sequence) >= *end) {
            break;
        }
        sleep(POLL).await;
    }
    Ok(cuts)
}

/// What the feed's erasures ask of an edge that has `accepted` so much. One that was out of touch is thereby back.
pub async fn orders_for(
    eraser: &Eraser,
    feed: &str,
    edge: &str,
    accepted: Option<SentUntil>,
) -> sqlx::Result<Vec<ErasureOrder>> {
    let mut tombstones = eraser.tombstones.load(&mut *eraser.store.reader().await?, Some(feed)).await?;
    for tombstone in &mut tombstones {
        let is_open = |order: ErasureOrder| order.cut.received_by.is_some() && order.cut.back_at.is_none();
        if accepted.is_some() && tombstone.order_for(edge).is_some_and(is_open) {
            let mut transaction = eraser.store.write().await?;
            let close = |scope: &mut ErasureScope| {
                scope.cuts.entry(edge.to_owned()).and_modify(|cut| cut.back_at = cut.back_at.or(accepted));
            };
            tombstone.amend(&mut transaction, close).await?;
            transaction.commit().await?;
        }
    }
    Ok(tombstones.iter().filter_map(|tombstone| tombstone.order_for(edge)).collect())
}

async fn stored_position(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<FeedPosition> {
    db::topics::position(connection, &Topic::Feed(feed.to_owned())).await
}

/// Whatever the repository holds is before the cut, though its edge has gone or has never reported.
pub async fn take_in_stored(
    connection: &mut AnyConnection,
    feed: &str,
    cuts: &mut BTreeMap<String, Cut>,
) -> sqlx::Result<()> {
    for (edge, stored) in stored_position(connection, feed).await?.edges {
        let (cut, stored) = (
            cuts.entry(edge).or_default(),
            SentUntil { generation: stored.generation, sequence: stored.next_sequence },
        );
        cut.before = cut.before.into_iter().chain([stored]).max_by_key(|end| (end.generation, end.sequence));
    }
    Ok(())
}
