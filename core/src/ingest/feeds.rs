//! Keeps one writer and one compactor going for each feed, and sweeps up after them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use citypro_broker::Topic;
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;

use super::service::Ingest;
use super::writer::store_feed;
use crate::repository::{Compactor, sweeping, writability};
use crate::{db, topics};

const SWEEP_EVERY: Duration = Duration::from_secs(86_400);

pub async fn keep_storing(ingest: &Arc<Ingest>) {
    let repository = &ingest.repository;
    let (mut writers, mut stored) = (JoinSet::new(), HashSet::new());
    let mut registry_changed = ingest.registry_changed.subscribe();
    let mut swept_at: Option<Instant> = None;
    // An earlier run may have noted that it was.
    let mut is_storage_away = true;
    loop {
        // The writers report an outage of the store, so this need not.
        let listing = async { db::feeds::names(&mut *repository.store.reader().await?).await };
        let feeds = listing.await.unwrap_or_default();
        if !feeds.is_empty() {
            is_storage_away = writability::probe_storage(repository, &feeds, is_storage_away).await.unwrap_or(true);
        }
        for feed in feeds.into_iter().filter(|feed| stored.insert(feed.clone())) {
            let ingest = ingest.clone();
            writers.spawn(async move {
                let compactor = Compactor::default();
                let store = || store_feed(&ingest, &feed, &compactor);
                tokio::select! {
                    () = topics::keep_reading(&ingest.topics, Topic::Feed(feed.clone()), format!("storing `{feed}`"), store) => {}
                    () = compactor.keep_compacting(&ingest.repository, &feed) => {}
                }
            });
        }
        if let Err(error) = sweeping::remove_retired(repository).await {
            tracing::debug!("retired files stay for now: {error:#}");
        }
        if swept_at.is_none_or(|at| at.elapsed() > SWEEP_EVERY) {
            swept_at = Some(Instant::now());
            let repository = repository.clone();
            writers.spawn(async move {
                if let Err(error) = sweeping::remove_strays(&repository).await {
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
