//! Verifies every file in the background, so that damage is found while a backup still has a good copy.

use std::time::Duration;

use bytes::Bytes;
use citypro_model::time;
use citypro_runtime::retry::Backoff;
use tokio::time::sleep;

use super::schema::DAY;
use super::service::Repository;
use super::verifying::Verification;
use super::{checksums, retracting};
use crate::db;
use crate::db::event_files::ListedFile;

const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// Small files cost a request and a commit each.
const SHORTEST_REST: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_secs(3);

pub async fn keep_checking(repository: &Repository, started_at: i64) {
    // Apart, so that a good copy does not wait for a round of the whole repository.
    let set_aside = || async { db::event_files::set_aside(&mut *repository.store.reader().await?).await };
    tokio::join!(
        check_in_rounds(repository, "checking stored files", || due(repository, started_at)),
        check_in_rounds(repository, "looking for good copies of damaged files", set_aside)
    );
}

/// Each file is due once a day. It is also due after a start, since much may have happened to a disk meanwhile, and after
/// another is found damaged, since queries then stop at that one and read no further.
async fn due(repository: &Repository, started_at: i64) -> sqlx::Result<Vec<ListedFile>> {
    db::event_files::unchecked_since(&repository.store, started_at.max(time::now() - DAY)).await
}

async fn check_in_rounds<F>(repository: &Repository, task: &str, list: impl Fn() -> F)
where
    F: Future<Output = sqlx::Result<Vec<ListedFile>>>,
{
    let mut backoff = Backoff::new(task);
    loop {
        // The writers report an outage of the store, so this need not.
        for file in list().await.unwrap_or_default() {
            match check(repository, &file).await {
                Ok(()) => sleep(Duration::from_secs_f64(file.bytes as f64 / BYTES_PER_SECOND).max(SHORTEST_REST)).await,
                Err(error) => backoff.after(error).await,
            }
        }
        sleep(POLL).await;
    }
}

async fn check(repository: &Repository, file: &ListedFile) -> anyhow::Result<()> {
    match repository.verifier().verify(file).await? {
        Verification::Sound(bytes) => note_sound(repository, file, bytes).await,
        Verification::Damaged(damaged) if file.damage.is_none() => Ok(damaged.set_aside(&repository.store).await?),
        Verification::Damaged(_) | Verification::Retired => Ok(()),
    }
}

/// Gives a file its checksums if it has none, and takes it back if it was set aside.
async fn note_sound(repository: &Repository, file: &ListedFile, bytes: Bytes) -> anyhow::Result<()> {
    let checksums = file.checksums.clone().unwrap_or_else(|| checksums::of(&bytes));
    let (added, replaced) = retracting::catch_up(repository, file, bytes).await?;
    let mut transaction = repository.store.write().await?;
    if !db::event_files::note_sound(&mut transaction, file, checksums).await? {
        return Ok(());
    }
    db::event_files::commit(&mut transaction, &file.feed, &added, &replaced).await?;
    transaction.commit().await?;
    if file.damage.is_some() {
        tracing::info!("the stored file {} is sound again", file.path);

        repository.registry_changed.send_replace(());
    }
    Ok(())
}
