//! Whether each feed's rows can be written to the storage.

use std::collections::BTreeMap;

use sqlx::AnyConnection;

use super::failed_writes::SHORTEST_OUTAGE;
use super::service::Repository;
use crate::db;

pub async fn note_failure(repository: &Repository, feed: &str) -> sqlx::Result<()> {
    repository.failed_writes.note_failure(feed);
    db::feeds::note_storage_failing(&repository.store, feed).await
}

pub async fn note_success(repository: &Repository, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    repository.failed_writes.note_success(feed);
    db::feeds::note_storage_working(connection, feed).await
}

/// Finds storage that has gone away while no rows come. `was_away` is what the last look gave.
pub async fn probe_storage(repository: &Repository, feeds: &[String], was_away: bool) -> sqlx::Result<bool> {
    let outcome = repository.require_writable().await;
    for feed in feeds {
        match outcome {
            Err(_) => note_failure(repository, feed).await?,
            Ok(()) if was_away => note_success(repository, &mut *repository.store.writer().await?, feed).await?,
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
    db::feeds::storage_failing_since(connection, SHORTEST_OUTAGE).await
}
