//! The event repository: Parquet files by feed and UTC day, listed in the store.
//!
//! A file counts only once its row in `event_files` has committed, and is never changed. One task writes each feed, so
//! storing, merging and retracting never race.

mod files;
mod ingest;
mod rewriting;
mod table;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use citypro_broker::retry::keep_trying;
use sqlx::AnyConnection;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub use self::files::commit as commit_files;
pub use self::rewriting::{RETIRED_GRACE, Removal, expire, rewrite};
pub use self::table::{STORE_URL, StoredFeed};
use crate::Core;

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

pub async fn keep_storing(core: &Arc<Core>) {
    let (mut writers, mut stored) = (JoinSet::new(), HashSet::new());
    let mut registry_changed = core.registry_changed.subscribe();
    loop {
        // The writers report an outage of the store, so this need not.
        let feeds: Vec<String> =
            sqlx::query_scalar("SELECT name FROM feeds").fetch_all(core.store.pool()).await.unwrap_or_default();
        for feed in feeds.into_iter().filter(|feed| stored.insert(feed.clone())) {
            let core = core.clone();
            writers.spawn(async move {
                keep_trying(format!("storing `{feed}`"), &core.stop, || ingest::store(&core, &feed)).await
            });
        }
        if let Err(error) = rewriting::remove_retired(core).await {
            tracing::debug!("retired files stay for now: {error:#}");
        }
        timeout(Duration::from_secs(5), registry_changed.changed()).await.ok();
    }
}
