//! One Parquet file of a feed: the contract's columns, then the platform's.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimestampMicrosecondType};
use bytes::Bytes;
use citypro_broker::rows;
use citypro_model::Contract;
use citypro_model::schema::timestamp_type;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_runtime::blocking;
use object_store::ObjectStoreExt;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use sqlx::AnyConnection;

use super::checksums;
use crate::{Core, random_hex};

pub const DAY: i64 = 86_400 * MICROS_PER_SECOND;
const ROWS_PER_READ: usize = 4096;

pub fn stored_schema(contract: &Contract) -> SchemaRef {
    let added = [
        ("_origin", DataType::Utf8),
        ("_sequence", DataType::UInt64),
        ("_late", DataType::Boolean),
        ("_change", DataType::Utf8),
        ("_received_at", timestamp_type()),
        ("_load", DataType::UInt64),
        ("_moved", DataType::Boolean),
        // Null in files of format 1.
        ("_backfill", DataType::Boolean),
    ];
    let added = added.map(|(name, kind)| Arc::new(Field::new(name, kind, true)));
    Arc::new(Schema::new(contract.schema().fields().iter().cloned().chain(added).collect::<Vec<_>>()))
}

#[derive(Debug)]
pub struct EventFile {
    /// Only its folder, until it is saved.
    path: String,
    day: i64,
    /// How many times its rows have been merged.
    level: i64,
    rows: i64,
    bytes: i64,
    earliest: i64,
    latest: i64,
    first_received: i64,
    last_received: i64,
    moved_rows: i64,
    checksums: Vec<u8>,
}

/// Builds a file of one day's rows. It holds them compressed, so merging needs little more memory than the file takes.
pub struct FileWriter {
    parquet: ArrowWriter<Vec<u8>>,
    time_index: usize,
    file: EventFile,
}

impl FileWriter {
    pub fn new(contract: &Contract, day: i64, level: i64) -> anyhow::Result<Self> {
        let path = format!("{}/{}", contract.feed, instant(day.saturating_mul(DAY)).date_naive());
        Ok(Self {
            parquet: ArrowWriter::try_new(Vec::new(), stored_schema(contract), Some(properties(contract)))?,
            time_index: contract.time_index().unwrap_or(0),
            file: EventFile {
                path,
                day,
                level,
                rows: 0,
                bytes: 0,
                earliest: i64::MAX,
                latest: i64::MIN,
                first_received: i64::MAX,
                last_received: i64::MIN,
                moved_rows: 0,
                checksums: Vec::new(),
            },
        })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> anyhow::Result<()> {
        let times = rows.column(self.time_index).as_primitive::<TimestampMicrosecondType>();
        self.file.earliest = self.file.earliest.min(min(times).unwrap_or(i64::MAX));
        self.file.latest = self.file.latest.max(max(times).unwrap_or(i64::MIN));
        self.file.first_received = self.file.first_received.min(min(received_at(rows)?).unwrap_or(i64::MAX));
        self.file.last_received = self.file.last_received.max(max(received_at(rows)?).unwrap_or(i64::MIN));
        self.file.moved_rows += rows.column_by_name("_moved").map_or(0, |moved| moved.as_boolean().true_count() as i64);
        self.file.rows += rows.num_rows() as i64;
        Ok(self.parquet.write(rows)?)
    }

    /// Puts the file in the repository, unless it has no rows. It has yet to be listed.
    pub async fn save(self, core: &Core) -> anyhow::Result<Option<EventFile>> {
        if self.file.rows == 0 {
            return Ok(None);
        }
        let (checksums, bytes) =
            blocking(move || self.parquet.into_inner().map(|bytes| (checksums::of(&bytes), bytes))).await?;
        let path = format!("{}/{}{}.v2.parquet", self.file.path, core.repository_id, random_hex(8)?);
        let file = EventFile { bytes: bytes.len() as i64, path, checksums, ..self.file };
        core.files.put(&file.path.as_str().into(), bytes.into()).await?;
        Ok(Some(file))
    }
}

fn properties(contract: &Contract) -> WriterProperties {
    let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    // These mostly rise, so a dictionary would be slow to build and no smaller.
    for rising in contract.time.as_deref().into_iter().chain(["_sequence", "_received_at", "_load"]) {
        properties = properties
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    for text in ["_origin", "_change"] {
        properties = properties.set_column_statistics_enabled(text.into(), EnabledStatistics::None);
    }
    properties.build()
}

pub fn received_at(rows: &RecordBatch) -> anyhow::Result<&TimestampMicrosecondArray> {
    Ok(rows.column_by_name("_received_at").context("stored rows lack `_received_at`")?.as_primitive())
}

/// A file's rows under the feed's present contract.
pub fn read(file: Bytes, schema: &SchemaRef) -> anyhow::Result<impl Iterator<Item = anyhow::Result<RecordBatch>>> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(ROWS_PER_READ).build()?;
    Ok(batches.map(|batch| Ok(rows::conform(&batch?, schema)?)))
}

/// As [`commit`], in a transaction of its own.
pub async fn replace(core: &Core, feed: &str, added: &[EventFile], replaced: &[String]) -> anyhow::Result<()> {
    let mut transaction = core.store.write().await?;
    if let Err(error) = commit(&mut transaction, feed, added, replaced).await {
        drop(transaction);
        discard(core, added).await;
        return Err(error);
    }
    Ok(transaction.commit().await?)
}

/// Files that will never be listed may hold rows that have just been erased, so they are not left for the sweep.
pub async fn discard(core: &Core, files: &[EventFile]) {
    for file in files {
        core.files.delete(&file.path.as_str().into()).await.ok();
    }
}

/// Lists `added` and retires `replaced`. It fails if one of those is retired already.
pub async fn commit(
    connection: &mut AnyConnection,
    feed: &str,
    added: &[EventFile],
    replaced: &[String],
) -> anyhow::Result<()> {
    for file in added {
        let sql =
            "INSERT INTO event_files (path, feed, day, level, row_count, byte_count, earliest, latest, first_received, moved_rows, last_received,
                       checksums, checked_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
        let insert = sqlx::query(sql).bind(&file.path).bind(feed).bind(file.day).bind(file.level).bind(file.rows);
        insert
            .bind(file.bytes)
            .bind(file.earliest)
            .bind(file.latest)
            .bind(file.first_received)
            .bind(file.moved_rows)
            .bind(file.last_received)
            .bind(&file.checksums[..])
            .bind(time::now())
            .execute(&mut *connection)
            .await?;
    }
    for path in replaced {
        let update = sqlx::query("UPDATE event_files SET retired_at = $2 WHERE path = $1 AND retired_at IS NULL");
        let retired = update.bind(path).bind(time::now()).execute(&mut *connection).await?.rows_affected();
        anyhow::ensure!(retired == 1, "{path} has been replaced meanwhile");
    }
    Ok(())
}
