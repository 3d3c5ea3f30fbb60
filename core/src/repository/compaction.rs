//! Compaction: merges a feed's small files, beside the task that writes them, so that new rows never wait for a merge.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use citypro_model::Contract;
use citypro_runtime::retry::Backoff;
use tokio::sync::Notify;

use super::files::{self, FileWriter};
use super::rewriting;
use super::service::Repository;
use crate::damage::DamagedFile;
use crate::db;
use crate::db::event_files::ListedFile;

/// Merging this many of one level writes each row a logarithmic number of times.
const FILES_PER_MERGE: usize = 10;
/// A file of this size is worth a read by itself, and is merged no further. That also bounds a merge's memory.
const LARGE_FILE_BYTES: i64 = 4 << 20;

/// The days of one feed that have gained files.
#[derive(Default)]
pub struct Compactor {
    days: Mutex<BTreeSet<i64>>,
    has_days: Notify,
}

impl Compactor {
    pub fn note_new_files(&self, days: impl IntoIterator<Item = i64>) {
        self.days().extend(days);
        self.has_days.notify_one();
    }

    pub async fn keep_compacting(&self, repository: &Repository, feed: &str) {
        let mut backoff = Backoff::new(format!("merging the files of `{feed}`"));
        loop {
            self.has_days.notified().await;
            let days = std::mem::take(&mut *self.days());
            for day in days {
                if let Err(error) = merge_day(repository, feed, day).await {
                    self.note_new_files([day]);
                    backoff.after(error).await;
                }
            }
        }
    }

    fn days(&self) -> MutexGuard<'_, BTreeSet<i64>> {
        self.days.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn merge_day(repository: &Repository, feed: &str, day: i64) -> anyhow::Result<()> {
    loop {
        let small = db::event_files::smaller_than(&repository.store, feed, day, LARGE_FILE_BYTES).await?;
        let Some(due) = small.chunk_by(|a, b| a.level == b.level).find_map(<[_]>::first_chunk::<FILES_PER_MERGE>)
        else {
            return Ok(());
        };
        // Read after the listing, so that it has every column of those files.
        let contract = db::feeds::stored_contract(&repository.store, feed).await?;
        match merge(repository, &contract.context("it is not registered")?, day, due[0].level + 1, due).await {
            // It has been set aside, so the next listing is without it.
            Err(error) if DamagedFile::behind(&error).is_some() => {}
            other => other?,
        }
    }
}

async fn merge(
    repository: &Repository,
    contract: &Contract,
    day: i64,
    level: i64,
    small: &[ListedFile],
) -> anyhow::Result<()> {
    let mut writer = FileWriter::new(contract, day, level)?;
    for file in small {
        let copying = rewriting::copy(contract, repository.verifier().fetch(file).await?, writer, Arc::new(Ok));
        (writer, _) = copying.await.with_context(|| file.path.clone())?;
    }
    let paths = Vec::from_iter(small.iter().map(|file| file.path.clone()));
    files::replace_files(repository, &contract.feed, writer.save(repository).await?.as_slice(), &paths).await
}
