//! Replaces files with others: many small ones with one, or one with itself less retracted rows.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use citypro_broker::blocking;
use citypro_model::Contract;
use citypro_model::time::{self, MICROS_PER_SECOND};
use object_store::ObjectStoreExt;

use super::files::{self, EventFile, FileWriter, stored_schema};
use crate::Core;

/// Merging this many of one level writes each row a logarithmic number of times.
const FILES_PER_MERGE: usize = 10;
/// A file of this size is worth a read by itself, and is merged no further.
const LARGE_FILE_BYTES: i64 = 16 << 20;
/// Longer than a query may run.
const RETIRED_GRACE: i64 = 120 * MICROS_PER_SECOND;

/// Loads that their edges have taken back, each with its origin.
#[derive(Debug, Clone, Default)]
pub struct Retracted(Vec<(String, u64)>);

impl Retracted {
    pub fn add(&mut self, origin: String, load: u64) {
        self.0.push((origin, load));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remove_from(&self, rows: &RecordBatch) -> anyhow::Result<RecordBatch> {
        if self.is_empty() {
            return Ok(rows.clone());
        }
        let column = |name| rows.column_by_name(name).with_context(|| format!("stored rows lack `{name}`"));
        let sources = column("_origin")?.as_string::<i32>().iter().zip(column("_load")?.as_primitive::<UInt64Type>());
        let is_kept =
            sources.map(|source| Some(!self.0.iter().any(|(origin, load)| source == (Some(origin), Some(*load)))));
        Ok(filter_record_batch(rows, &is_kept.collect::<BooleanArray>())?)
    }
}

/// Writes anew each file that has retracted rows. Gives the new files, and the paths that they replace.
pub async fn without(
    core: &Core,
    contract: &Contract,
    retracted: Retracted,
) -> anyhow::Result<(Vec<EventFile>, Vec<String>)> {
    let (mut added, mut replaced, retracted) = (Vec::new(), Vec::new(), Arc::new(retracted));
    if retracted.is_empty() {
        return Ok((added, replaced));
    }
    let query = sqlx::query_as("SELECT path, day, level FROM event_files WHERE feed = $1 AND retired_at IS NULL");
    let listed: Vec<(String, i64, i64)> = query.bind(&contract.feed).fetch_all(core.store.pool()).await?;
    for (path, day, level) in listed {
        let (writer, removed) =
            copy(core, contract, &path, FileWriter::new(contract, day, level)?, retracted.clone()).await?;
        if removed > 0 {
            added.extend(writer.save(core).await?);
            replaced.push(path);
        }
    }
    Ok((added, replaced))
}

pub async fn merge_small_files(core: &Core, contract: &Contract, day: i64) -> anyhow::Result<()> {
    for level in 0.. {
        let sql = "SELECT path FROM event_files WHERE feed = $1 AND retired_at IS NULL AND day = $2 AND level = $3 AND byte_count < $4
                   ORDER BY earliest";
        let query = sqlx::query_scalar(sql).bind(&contract.feed).bind(day).bind(level).bind(LARGE_FILE_BYTES);
        let paths: Vec<String> = query.fetch_all(core.store.pool()).await?;
        if paths.len() < FILES_PER_MERGE {
            break;
        }
        let mut writer = FileWriter::new(contract, day, level + 1)?;
        for path in &paths {
            (writer, _) = copy(core, contract, path, writer, Arc::default()).await?;
        }
        let merged = writer.save(core).await?;
        let mut transaction = core.store.write().await?;
        files::commit(&mut transaction, &contract.feed, merged.as_slice(), &paths).await?;
        transaction.commit().await?;
    }
    Ok(())
}

/// Gives the writer back, and how many rows were left out.
async fn copy(
    core: &Core,
    contract: &Contract,
    path: &str,
    mut writer: FileWriter,
    retracted: Arc<Retracted>,
) -> anyhow::Result<(FileWriter, usize)> {
    let (file, schema) = (files::fetch(core, path).await?, stored_schema(contract));
    let copying = blocking(move || {
        let mut removed = 0;
        for rows in files::read(file, &schema)? {
            let rows = rows?;
            let kept = retracted.remove_from(&rows)?;
            removed += rows.num_rows() - kept.num_rows();
            writer.write(&kept)?;
        }
        anyhow::Ok((writer, removed))
    });
    copying.await.with_context(|| path.to_owned())
}

pub async fn remove_retired(core: &Core) -> anyhow::Result<()> {
    let query = sqlx::query_scalar::<_, String>("SELECT path FROM event_files WHERE retired_at < $1")
        .bind(time::now() - RETIRED_GRACE);
    for path in query.fetch_all(core.store.pool()).await? {
        match core.files.delete(&path.as_str().into()).await {
            Err(object_store::Error::NotFound { .. }) => {}
            other => other?,
        }
        sqlx::query("DELETE FROM event_files WHERE path = $1").bind(path).execute(core.store.pool()).await?;
    }
    Ok(())
}
