//! Replaces a file with itself, less the rows that are to go.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::Context;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter, filter_record_batch, max, not};
use arrow::datatypes::{TimestampMicrosecondType, UInt64Type};
use citypro_broker::blocking;
use citypro_model::Contract;

use super::files::{self, EventFile, FileWriter, stored_schema};
use crate::Core;

/// Says which of some stored rows are to go.
pub type Removal = Arc<dyn Fn(&RecordBatch) -> anyhow::Result<BooleanArray> + Send + Sync>;

pub fn remove(rows: &RecordBatch, removal: &Removal) -> anyhow::Result<RecordBatch> {
    Ok(filter_record_batch(rows, &not(&removal(rows)?)?)?)
}

/// The rows of a load that its edge has taken back.
pub fn retracted(edge: &str, load: u64) -> Removal {
    let prefix = format!("{edge}@");
    Arc::new(move |rows| {
        let column = |name| rows.column_by_name(name).with_context(|| format!("stored rows lack `{name}`"));
        let sources = column("_origin")?.as_string::<i32>().iter().zip(column("_load")?.as_primitive::<UInt64Type>());
        Ok(sources
            .map(|(origin, own)| Some(own == Some(load) && origin.is_some_and(|origin| origin.starts_with(&prefix))))
            .collect())
    })
}

pub fn received_before(time: i64) -> Removal {
    Arc::new(move |rows| Ok(BooleanArray::from_unary(files::received_at(rows)?, |received| received < time)))
}

/// Writes anew each file that has rows to remove, of those with a row received before `received_before`. Gives the
/// new files, and the paths that they replace.
pub async fn rewrite(
    core: &Core,
    contract: &Contract,
    received_before: i64,
    removals: &[Removal],
) -> anyhow::Result<(Vec<EventFile>, Vec<String>)> {
    let (mut added, mut replaced) = (Vec::new(), Vec::new());
    if removals.is_empty() {
        return Ok((added, replaced));
    }
    let query = sqlx::query_as(
        "SELECT path, day, level FROM event_files WHERE feed = $1 AND retired_at IS NULL AND first_received < $2",
    );
    let listed: Vec<(String, i64, i64)> =
        query.bind(&contract.feed).bind(received_before).fetch_all(core.store.pool()).await?;
    for (path, day, level) in listed {
        let (writer, removed) =
            copy(core, contract, &path, FileWriter::new(contract, day, level)?, removals.to_vec()).await?;
        if removed > 0 {
            added.extend(writer.save(core).await?);
            replaced.push(path);
        }
    }
    Ok((added, replaced))
}

/// A file waits until its oldest row is `slack` overdue, or it would be written anew at every look.
pub async fn expire(core: &Core, contract: &Contract, horizon: i64, slack: i64) -> anyhow::Result<()> {
    let (latest, time_index) = (Arc::new(AtomicI64::new(i64::MIN)), contract.time_index().unwrap_or(0));
    let (is_expired, noted) = (received_before(horizon), latest.clone());
    let removal: Removal = Arc::new(move |rows| {
        let expired = is_expired(rows)?;
        let times = filter(rows.column(time_index), &expired)?;
        noted.fetch_max(max(times.as_primitive::<TimestampMicrosecondType>()).unwrap_or(i64::MIN), Ordering::Relaxed);
        Ok(expired)
    });
    let (added, replaced) = rewrite(core, contract, horizon.saturating_sub(slack), &[removal]).await?;
    if replaced.is_empty() {
        return Ok(());
    }
    // First, so that no correction takes the lack of these rows for news.
    let mut transaction = core.store.write().await?;
    let update = sqlx::query(
        "UPDATE feeds SET expired_until = $2 WHERE name = $1 AND (expired_until IS NULL OR expired_until < $2)",
    );
    update.bind(&contract.feed).bind(latest.load(Ordering::Relaxed)).execute(&mut *transaction).await?;
    transaction.commit().await?;
    files::replace(core, &contract.feed, &added, &replaced).await
}

/// Gives the writer back, and how many rows were left out.
pub(super) async fn copy(
    core: &Core,
    contract: &Contract,
    path: &str,
    mut writer: FileWriter,
    removals: Vec<Removal>,
) -> anyhow::Result<(FileWriter, usize)> {
    let (file, schema) = (files::fetch(core, path).await?, stored_schema(contract));
    let copying = blocking(move || {
        let mut removed = 0;
        for rows in files::read(file, &schema)? {
            let rows = rows?;
            let kept = removals.iter().try_fold(rows.clone(), |rows, removal| remove(&rows, removal))?;
            removed += rows.num_rows() - kept.num_rows();
            writer.write(&kept)?;
        }
        anyhow::Ok((writer, removed))
    });
    copying.await.with_context(|| path.to_owned())
}
