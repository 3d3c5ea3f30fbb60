//! The event repository: Parquet files by feed and UTC day, listed in the store.
//!
//! A file counts only once its row in `event_files` has committed, and is never changed. Of two tasks that would replace
//! one file, such as a merge and an erasure, the second fails and starts again.

mod files;
mod ingest;
mod latest;
mod merging;
mod rewriting;
mod sweeping;
mod table;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use citypro_broker::retry::keep_trying;
use citypro_store::Store;
use object_store::ObjectStoreExt;
use sqlx::AnyConnection;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub use self::files::{DAY, commit as commit_files};
use self::merging::Merger;
pub use self::rewriting::{Removal, expire, rewrite};
pub use self::sweeping::RETIRED_GRACE;
pub use self::table::{STORE_URL, StoredFeed};
use crate::Core;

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

pub async fn listed_event_files(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT path FROM event_files WHERE retired_at IS NULL").fetch_all(connection).await
}

/// The UTC days, counted from 1970, on which the feed may have rows in this span.
pub async fn days(store: &Store, feed: &str, span: Range<i64>) -> sqlx::Result<Vec<i64>> {
    let sql = "SELECT DISTINCT day FROM event_files WHERE feed = $1 AND retired_at IS NULL AND latest >= $2 AND earliest < $3";
    sqlx::query_scalar(sql).bind(feed).bind(span.start).bind(span.end).fetch_all(store.pool()).await
}

/// Started on other storage than before, the core would split the repository in two.
pub async fn check_files(core: &Core) -> anyhow::Result<()> {
    let newer =
        sqlx::query_scalar::<_, String>("SELECT path FROM event_files WHERE path NOT LIKE '%.v1.parquet' LIMIT 1");
    if let Some(path) = newer.fetch_optional(core.store.pool()).await? {
        return Err(citypro_broker::BrokerError::NewerFormat(path.into()).into());
    }
    let sql = "SELECT path FROM event_files WHERE retired_at IS NULL ORDER BY latest DESC LIMIT 10";
    let listed: Vec<String> = sqlx::query_scalar(sql).fetch_all(core.store.pool()).await?;
    for path in &listed {
        match core.files.head(&path.as_str().into()).await {
            Err(object_store::Error::NotFound { .. }) => {}
            found => return Ok(found.map(drop)?),
        }
    }
    let advice = "start with the --storage or the --data that was used before, or copy the files over";
    listed.first().map_or(Ok(()), |path| {
        anyhow::bail!("the database lists the file {path}, which is not in the storage; {advice}")
    })
}

pub async fn keep_storing(core: &Arc<Core>) {
    let (mut writers, mut stored) = (JoinSet::new(), HashSet::new());
    let mut registry_changed = core.registry_changed.subscribe();
    let mut swept_at: Option<Instant> = None;
    loop {
        // The writers report an outage of the store, so this need not.
        let feeds: Vec<String> =
            sqlx::query_scalar("SELECT name FROM feeds").fetch_all(core.store.pool()).await.unwrap_or_default();
        for feed in feeds.into_iter().filter(|feed| stored.insert(feed.clone())) {
            let core = core.clone();
            writers.spawn(async move {
                let merger = Merger::default();
                let store = || ingest::store(&core, &feed, &merger);
                tokio::select! {
                    () = keep_trying(format!("storing `{feed}`"), &core.stop, store) => {}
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
        timeout(Duration::from_secs(5), registry_changed.changed()).await.ok();
    }
}
