//! Replaces a file with itself, less the rows or the values that are to go.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::Context;
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter, filter_record_batch, max, not};
use arrow::datatypes::TimestampMicrosecondType;
use bytes::Bytes;
use citypro_model::Contract;
use citypro_runtime::blocking;

use super::files::{self, FileWriter};
use super::schema::{received_at, stored_schema};
use super::service::Repository;
use crate::damage::DamagedFile;
use crate::db;
use crate::db::event_files::{EventFile, ListedFile};

/// Says which of some stored rows are to go.
pub type Removal = Arc<dyn Fn(&RecordBatch) -> anyhow::Result<BooleanArray> + Send + Sync>;

/// Gives some stored rows as they are to be kept.
pub type Edit = Arc<dyn Fn(RecordBatch) -> anyhow::Result<RecordBatch> + Send + Sync>;

pub fn removing(removals: Vec<Removal>) -> Edit {
    Arc::new(move |rows| removals.iter().try_fold(rows, |rows, removal| remove(&rows, removal)))
}

pub fn remove(rows: &RecordBatch, removal: &Removal) -> anyhow::Result<RecordBatch> {
    let going = removal(rows)?;
    Ok(if going.true_count() == 0 { rows.clone() } else { filter_record_batch(rows, &not(&going)?)? })
}

pub fn received_before(time: i64) -> Removal {
    Arc::new(move |rows| Ok(BooleanArray::from_unary(received_at(rows)?, |received| received < time)))
}

#[derive(Default)]
pub struct Rewritten {
    pub added: Vec<EventFile>,
    /// The paths that those replace.
    pub replaced: Vec<String>,
    /// They may have rows to remove too.
    pub skipped: Vec<DamagedFile>,
}

/// With every other field that the feed's files hold and are to keep, after the contract's own.
pub async fn with_dropped_fields(repository: &Repository, contract: &Contract) -> anyhow::Result<Contract> {
    let stored = db::feeds::stored_contract(&repository.store, &contract.feed).await?;
    Ok(contract.with_fields(stored.into_iter().flat_map(|stored| stored.fields)))
}

/// Writes anew each file that `edit` changes, of those with a row received before `received_before`.
pub async fn rewrite(
    repository: &Repository,
    contract: &Contract,
    received_before: i64,
    edit: Edit,
) -> anyhow::Result<Rewritten> {
    let mut rewritten = Rewritten::default();
    let listed = db::event_files::with_rows_received_before(&repository.store, &contract.feed, received_before).await?;
    let contract = &with_dropped_fields(repository, contract).await?;
    for file in listed {
        let bytes = match repository.verifier().fetch(&file).await {
            Ok(bytes) => bytes,
            Err(error) => {
                rewritten.skipped.push(error.downcast()?);
                continue;
            }
        };
        let copying = copy(contract, bytes, FileWriter::new(contract, file.day, file.level)?, edit.clone());
        let (writer, is_changed) = copying.await.with_context(|| file.path.clone())?;
        if is_changed {
            rewritten.added.extend(writer.save(repository).await?);
            rewritten.replaced.push(file.path);
        }
    }
    Ok(rewritten)
}

/// A file waits until its oldest row is `slack` overdue, or it would be written anew at every look. A damaged one
/// cannot be written anew, and goes whole when its newest row is due.
pub async fn expire(repository: &Repository, contract: &Contract, horizon: i64, slack: i64) -> anyhow::Result<()> {
    let (latest, time_index) = (Arc::new(AtomicI64::new(i64::MIN)), contract.time_index().unwrap_or(0));
    let (is_expired, noted) = (received_before(horizon), latest.clone());
    let removal: Removal = Arc::new(move |rows| {
        let expired = is_expired(rows)?;
        let times = filter(rows.column(time_index), &expired)?;
        noted.fetch_max(max(times.as_primitive::<TimestampMicrosecondType>()).unwrap_or(i64::MIN), Ordering::Relaxed);
        Ok(expired)
    });
    let Rewritten { added, mut replaced, .. } =
        rewrite(repository, contract, horizon.saturating_sub(slack), removing(vec![removal])).await?;
    for ListedFile { path, latest: last, .. } in
        db::event_files::damaged_and_received_before(&repository.store, &contract.feed, horizon).await?
    {
        latest.fetch_max(last, Ordering::Relaxed);
        if !replaced.contains(&path) {
            replaced.push(path);
        }
    }
    if replaced.is_empty() {
        return Ok(());
    }
    // First, so that no correction takes the lack of these rows for news.
    db::feeds::note_expired(&repository.store, &contract.feed, latest.load(Ordering::Relaxed)).await?;
    files::replace_files(repository, &contract.feed, &added, &replaced).await
}

/// Gives the writer back, and whether anything was changed or left out.
pub async fn copy(
    contract: &Contract,
    file: Bytes,
    mut writer: FileWriter,
    edit: Edit,
) -> anyhow::Result<(FileWriter, bool)> {
    let schema = stored_schema(contract);
    let copying = blocking(move || {
        let mut is_changed = files::has_other_columns(file.clone(), &schema)?;
        for rows in files::read(file, &schema)? {
            let rows = rows?;
            let kept = edit(rows.clone())?;
            let differs = |(old, new): (&ArrayRef, &ArrayRef)| !Arc::ptr_eq(old, new) && old != new;
            is_changed |= rows.columns().iter().zip(kept.columns()).any(differs);
            writer.write(&kept)?;
        }
        anyhow::Ok((writer, is_changed))
    });
    copying.await
}
