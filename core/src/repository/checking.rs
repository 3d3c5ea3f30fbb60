//! Verifies every file in the background, so that damage is found while a backup still has a good copy.

use std::time::Duration;

use bytes::Bytes;
use citypro_model::time;
use citypro_runtime::retry::Backoff;
use tokio::time::sleep;

use super::files::{self, DAY};
use super::listing::ListedFile;
use super::verifying::Verdict;
use super::{checksums, damage, retracting};
use crate::Core;

const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// Small files cost a request and a commit each.
const SHORTEST_REST: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_secs(3);

pub async fn keep_checking(core: &Core) {
    // Apart, so that a good copy does not wait for a round of the whole repository.
    let set_aside = || async { damage::files_set_aside(&mut *core.store.pool().acquire().await?).await };
    tokio::join!(
        check_in_rounds(core, "checking stored files", || due(core)),
        check_in_rounds(core, "looking for good copies of damaged files", set_aside)
    );
}

/// Each file is due once a day. It is also due after a start, since much may have happened to a disk meanwhile, and after
/// another is found damaged, since queries then stop at that one and read no further.
async fn due(core: &Core) -> sqlx::Result<Vec<ListedFile>> {
    let sql = "SELECT * FROM event_files WHERE retired_at IS NULL AND damage IS NULL AND (checked_at < $1
                   OR checked_at < (SELECT MAX(damaged_at) FROM event_files WHERE damage IS NOT NULL AND damaged_at <= $2))
               ORDER BY checked_at LIMIT 1000";
    let now = time::now();
    sqlx::query_as(sql).bind(core.started_at.max(now - DAY)).bind(now).fetch_all(core.store.pool()).await
}

async fn check_in_rounds<F>(core: &Core, task: &str, list: impl Fn() -> F)
where
    F: Future<Output = sqlx::Result<Vec<ListedFile>>>,
{
    let mut backoff = Backoff::new(task);
    loop {
        // The writers report an outage of the store, so this need not.
        for file in list().await.unwrap_or_default() {
            match check(core, &file).await {
                Ok(()) => sleep(Duration::from_secs_f64(file.bytes as f64 / BYTES_PER_SECOND).max(SHORTEST_REST)).await,
                Err(error) => backoff.after(error).await,
            }
        }
        sleep(POLL).await;
    }
}

async fn check(core: &Core, file: &ListedFile) -> anyhow::Result<()> {
    match core.verifier().verify(file).await? {
        Verdict::Sound(bytes) => note_sound(core, file, bytes).await,
        Verdict::Damaged(damaged) if file.damage.is_none() => Ok(damaged.set_aside(&core.store).await?),
        Verdict::Damaged(_) | Verdict::Retired => Ok(()),
    }
}

/// Gives a file its checksums if it has none, and takes it back if it was set aside.
async fn note_sound(core: &Core, file: &ListedFile, bytes: Bytes) -> anyhow::Result<()> {
    let checksums = file.checksums.clone().unwrap_or_else(|| checksums::of(&bytes));
    let (added, replaced) = retracting::catch_up(core, file, bytes).await?;
    let mut transaction = core.store.write().await?;
    let sql = "UPDATE event_files SET checksums = $2, checked_at = $3, damage = NULL, damaged_at = NULL
               WHERE path = $1 AND retired_at IS NULL AND COALESCE(damage, '') = $4 AND retractions = $5";
    let update = sqlx::query(sql).bind(&file.path).bind(checksums).bind(time::now());
    let update = update.bind(file.damage.as_deref().unwrap_or_default()).bind(file.retractions.as_deref());
    if update.execute(&mut *transaction).await?.rows_affected() == 0 {
        // Something has happened to it since it was listed.
        return Ok(());
    }
    files::commit(&mut transaction, &file.feed, &added, &replaced).await?;
    transaction.commit().await?;
    if file.damage.is_some() {
        tracing::info!("the stored file {} is sound again", file.path);
        // An erasure may be waiting for it.
        core.registry_changed.send_replace(());
    }
    Ok(())
}
