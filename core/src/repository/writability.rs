//! Whether each feed's rows can be written to the storage.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use citypro_model::time::{self, Span};
use sqlx::AnyConnection;

use super::storage;
use crate::Core;

/// One write that fails, and then works, is no outage.
const SHORTEST_OUTAGE: Span = Span::seconds(5);
/// Longer than the pause between two tries. A core that has stopped trying has left the storing to another.
const RETRY_WITHIN: Span = Span::seconds(60);

/// By feed, when this core's writes first and last failed.
#[derive(Default)]
pub struct FailedWrites(Mutex<HashMap<String, (Instant, Instant)>>);

impl FailedWrites {
    pub fn has_outage(&self) -> bool {
        let is_outage =
            |(first, last): &(Instant, Instant)| *last - *first >= SHORTEST_OUTAGE.0 && last.elapsed() < RETRY_WITHIN.0;
        self.by_feed().values().any(is_outage)
    }

    fn by_feed(&self) -> MutexGuard<'_, HashMap<String, (Instant, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn note_failure(core: &Core, feed: &str) -> sqlx::Result<()> {
    let now = Instant::now();
    core.failed_writes.by_feed().entry(feed.into()).or_insert((now, now)).1 = now;
    let update =
        sqlx::query("UPDATE feeds SET storage_failing_since = $2 WHERE name = $1 AND storage_failing_since IS NULL");
    update.bind(feed).bind(time::now()).execute(&mut *core.store.writer().await?).await.map(drop)
}

pub async fn note_success(core: &Core, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    core.failed_writes.by_feed().remove(feed);
    let sql = "UPDATE feeds SET storage_failing_since = NULL WHERE name = $1 AND storage_failing_since IS NOT NULL";
    sqlx::query(sql).bind(feed).execute(connection).await.map(drop)
}

/// Finds storage that has gone away while no rows come. `was_away` is what the last look gave.
pub async fn look_at_storage(core: &Core, feeds: &[String], was_away: bool) -> sqlx::Result<bool> {
    let outcome = storage::require_writable(core).await;
    for feed in feeds {
        match outcome {
            Err(_) => note_failure(core, feed).await?,
            Ok(()) if was_away => note_success(core, &mut *core.store.writer().await?, feed).await?,
            Ok(()) => {}
        }
    }
    if let (Err(error), false) = (&outcome, was_away) {
        tracing::error!("rows cannot be stored or read: {error:#}");
    }
    Ok(outcome.is_err())
}

/// By feed, since when its rows have waited in the broker.
pub async fn storage_outages(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<String, i64>> {
    // Either way, since the clock may have been set back.
    let query =
        sqlx::query_as("SELECT name, storage_failing_since FROM feeds WHERE ABS(storage_failing_since - $1) >= $2");
    Ok(query.bind(time::now()).bind(SHORTEST_OUTAGE.micros()).fetch_all(connection).await?.into_iter().collect())
}
