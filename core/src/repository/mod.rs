//! The event repository: Parquet files by feed and UTC day, listed in the store.
//!
//! A file counts only once its row in `event_files` has committed, and is never changed. Of two tasks that would replace
//! one file, such as a merge and an erasure, the second fails and starts again. Every read is verified against the
//! checksums in that row, and a file that fails is set aside until a good copy is back or its rows are given up.

mod checking;
mod checksums;
mod damage;
mod discarding;
mod disorder;
mod files;
mod ingest;
mod latest;
mod listing;
mod merging;
mod reader;
mod retracting;
mod rewriting;
mod sequences;
mod storage;
mod sweeping;
mod table;
mod verifying;
mod writability;

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use citypro_broker::Topic;
use citypro_store::Store;
use sqlx::{AnyConnection, AssertSqlSafe};
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;

pub use self::checking::keep_checking;
pub use self::damage::{DamagedFile, damaged_files};
pub use self::discarding::{discarded_rows, discarded_times, routes};
pub use self::disorder::times_received_since;
pub use self::files::{commit as commit_files, discard as discard_files, replace as replace_files};
pub use self::listing::{ListedFile, listed_event_files};
use self::merging::Merger;
pub use self::rewriting::{Edit, Removal, Rewritten, expire, removing, rewrite};
pub use self::sequences::acknowledge;
pub use self::storage::{holds_a_repository, require_writable};
pub use self::sweeping::RETIRED_GRACE;
pub use self::table::{STORE_URL, StoredFeed};
pub use self::verifying::{Verdict, Verifier};
pub use self::writability::{FailedWrites, storage_outages};
use crate::{Core, topic_outages};

const SWEEP_EVERY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub rows: u64,
    pub earliest: Option<i64>,
    pub latest: Option<i64>,
}

pub async fn extent(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Extent> {
    let sql = "SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT), MIN(earliest), MAX(latest)
               FROM event_files WHERE feed = $1 AND retired_at IS NULL";
    let (rows, earliest, latest): (i64, _, _) = sqlx::query_as(sql).bind(feed).fetch_one(connection).await?;
    Ok(Extent { rows: rows.cast_unsigned(), earliest, latest })
}

pub async fn latest_event(connection: &mut AnyConnection) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar("SELECT MAX(latest) FROM event_files WHERE retired_at IS NULL").fetch_one(connection).await
}

pub struct FileExtent {
    pub times: RangeInclusive<i64>,
    pub rows: u64,
}

/// The files that may have rows in this span of event time, or `by_receipt` of the time at which they were received.
pub async fn file_extents(
    store: &Store,
    feed: &str,
    by_receipt: bool,
    times: &RangeInclusive<i64>,
) -> sqlx::Result<Vec<FileExtent>> {
    let (first, last) =
        if by_receipt { ("first_received", "COALESCE(last_received, $3)") } else { ("earliest", "latest") };
    let sql = format!(
        "SELECT {first}, {last}, row_count FROM event_files WHERE feed = $1 AND retired_at IS NULL AND {last} >= $2 AND {first} <= $3"
    );
    let query =
        sqlx::query_as::<_, (i64, i64, i64)>(AssertSqlSafe(sql)).bind(feed).bind(times.start()).bind(times.end());
    let files = query.fetch_all(store.pool()).await?.into_iter();
    Ok(files.map(|(first, last, rows)| FileExtent { times: first..=last, rows: rows.cast_unsigned() }).collect())
}

/// The latest event time of the rows that retention has removed from these feeds.
pub async fn expired_until(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Option<i64>> {
    let query =
        sqlx::query_as::<_, (String, i64)>("SELECT name, expired_until FROM feeds WHERE expired_until IS NOT NULL");
    Ok(query
        .fetch_all(connection)
        .await?
        .into_iter()
        .filter(|(feed, _)| feeds.contains(feed))
        .map(|(_, time)| time)
        .max())
}

/// Refuses files of a later format, and storage that is not the repository's.
pub async fn check_files(core: &Core) -> anyhow::Result<()> {
    let newer = sqlx::query_scalar::<_, String>(
        "SELECT path FROM event_files WHERE path NOT LIKE '%.v1.parquet' AND path NOT LIKE '%.v2.parquet' LIMIT 1",
    );
    if let Some(path) = newer.fetch_optional(core.store.pool()).await? {
        return Err(citypro_runtime::FolderError::NewerFormat(path.into()).into());
    }
    storage::check(core).await
}

pub async fn keep_storing(core: &Arc<Core>) {
    let (mut writers, mut stored) = (JoinSet::new(), HashSet::new());
    let mut registry_changed = core.registry_changed.subscribe();
    let mut swept_at: Option<Instant> = None;
    // An earlier run may have noted that it was.
    let mut is_storage_away = true;
    loop {
        // The writers report an outage of the store, so this need not.
        let feeds: Vec<String> =
            sqlx::query_scalar("SELECT name FROM feeds").fetch_all(core.store.pool()).await.unwrap_or_default();
        if !feeds.is_empty() {
            is_storage_away = writability::look_at_storage(core, &feeds, is_storage_away).await.unwrap_or(true);
        }
        for feed in feeds.into_iter().filter(|feed| stored.insert(feed.clone())) {
            let core = core.clone();
            writers.spawn(async move {
                let merger = Merger::default();
                let store = || ingest::store(&core, &feed, &merger);
                tokio::select! {
                    () = topic_outages::keep_reading(&core, Topic::Feed(feed.clone()), format!("storing `{feed}`"), store) => {}
                    () = merger.keep_merging(&core, &feed) => {}
                }
            });
        }
        if let Err(error) = sweeping::remove_retired(core).await {
            tracing::debug!("retired files stay for now: {error:#}");
        }
        if swept_at.is_none_or(|at| at.elapsed() > SWEEP_EVERY) {
            swept_at = Some(Instant::now());
            let core = core.clone();
            writers.spawn(async move {
                if let Err(error) = sweeping::remove_strays(&core).await {
                    tracing::warn!("stray files stay for now: {error:#}");
                }
            });
        }
        tokio::select! {
            _ = timeout(Duration::from_secs(5), registry_changed.changed()) => {}
            // It ends the process, which must not look healthy while a feed is not being stored.
            Some(ended) = writers.join_next() => {
                if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic);
                }
            }
        }
    }
}
