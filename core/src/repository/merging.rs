//! Merges a feed's small files, beside the task that writes them, so that new rows never wait for a merge.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use citypro_model::Contract;
use citypro_runtime::retry::Backoff;
use tokio::sync::Notify;

use super::damage::DamagedFile;
use super::files::{self, FileWriter};
use super::listing::ListedFile;
use super::rewriting;
use crate::Core;
use crate::registry::feeds;

/// Merging this many of one level writes each row a logarithmic number of times.
const FILES_PER_MERGE: usize = 10;
/// A file of this size is worth a read by itself, and is merged no further. That also bounds a merge's memory.
const LARGE_FILE_BYTES: i64 = 4 << 20;

/// The days of one feed that have gained files.
#[derive(Default)]
pub struct Merger {
    days: Mutex<BTreeSet<i64>>,
    has_days: Notify,
}

impl Merger {
    pub fn look_at(&self, days: impl IntoIterator<Item = i64>) {
        self.days().extend(days);
        self.has_days.notify_one();
    }

    pub async fn keep_merging(&self, core: &Core, feed: &str) {
        let mut backoff = Backoff::new(format!("merging the files of `{feed}`"));
        loop {
            self.has_days.notified().await;
            let days = std::mem::take(&mut *self.days());
            for day in days {
                if let Err(error) = merge_day(core, feed, day).await {
                    self.look_at([day]);
                    backoff.after(error).await;
                }
            }
        }
    }

    fn days(&self) -> MutexGuard<'_, BTreeSet<i64>> {
        self.days.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn merge_day(core: &Core, feed: &str, day: i64) -> anyhow::Result<()> {
    let sql = "SELECT * FROM event_files WHERE feed = $1 AND retired_at IS NULL AND day = $2 AND byte_count < $3
               AND damage IS NULL ORDER BY level, earliest";
    loop {
        let query = sqlx::query_as(sql).bind(feed).bind(day).bind(LARGE_FILE_BYTES);
        let small: Vec<ListedFile> = query.fetch_all(core.store.pool()).await?;
        let Some(due) = small.chunk_by(|a, b| a.level == b.level).find_map(<[_]>::first_chunk::<FILES_PER_MERGE>)
        else {
            return Ok(());
        };
        // Read after the listing, so that it has every column of those files.
        let contract = feeds::contract(&mut *core.store.pool().acquire().await?, feed).await?;
        match merge(core, &contract.context("it is not registered")?, day, due[0].level + 1, due).await {
            // It has been set aside, so the next listing is without it.
            Err(error) if DamagedFile::behind(&error).is_some() => {}
            other => other?,
        }
    }
}

async fn merge(core: &Core, contract: &Contract, day: i64, level: i64, small: &[ListedFile]) -> anyhow::Result<()> {
    let mut writer = FileWriter::new(contract, day, level)?;
    for file in small {
        let copying = rewriting::copy(contract, core.verifier().fetch(file).await?, writer, Arc::new(Ok));
        (writer, _) = copying.await.with_context(|| file.path.clone())?;
    }
    let paths = Vec::from_iter(small.iter().map(|file| file.path.clone()));
    files::replace(core, &contract.feed, writer.save(core).await?.as_slice(), &paths).await
}
