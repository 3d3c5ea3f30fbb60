//! Writes and reads one Parquet file of a feed.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{max, min};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use bytes::Bytes;
use citypro_broker::rows;
use citypro_crypto::random::random_hex;
use citypro_model::Contract;
use citypro_model::time::instant;
use citypro_runtime::blocking;
use object_store::ObjectStoreExt;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::checksums;
use super::schema::{DAY, received_at, stored_schema};
use super::service::Repository;
use crate::db;
use crate::db::event_files::EventFile;

const ROWS_PER_READ: usize = 4096;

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
    pub async fn save(self, repository: &Repository) -> anyhow::Result<Option<EventFile>> {
        if self.file.rows == 0 {
            return Ok(None);
        }
        let (checksums, bytes) =
            blocking(move || self.parquet.into_inner().map(|bytes| (checksums::of(&bytes), bytes))).await?;
        let path = format!("{}/{}{}.v2.parquet", self.file.path, repository.id, random_hex(8)?);
        let file = EventFile { bytes: bytes.len() as i64, path, checksums, ..self.file };
        repository.files.put(&file.path.as_str().into(), bytes.into()).await?;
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

/// A file's rows under the feed's present contract.
pub fn read(file: Bytes, schema: &SchemaRef) -> anyhow::Result<impl Iterator<Item = anyhow::Result<RecordBatch>>> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(ROWS_PER_READ).build()?;
    Ok(batches.map(|batch| Ok(rows::conform(&batch?, schema)?)))
}

pub fn has_other_columns(file: Bytes, schema: &SchemaRef) -> anyhow::Result<bool> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?;
    Ok(reader.schema().fields().iter().any(|field| schema.index_of(field.name()).is_err()))
}

/// Lists `added` and retires `replaced`, in a transaction of its own.
pub async fn replace_files(
    repository: &Repository,
    feed: &str,
    added: &[EventFile],
    replaced: &[String],
) -> anyhow::Result<()> {
    let mut transaction = repository.store.write().await?;
    if let Err(error) = db::event_files::commit(&mut transaction, feed, added, replaced).await {
        drop(transaction);
        discard_files(repository, added).await;
        return Err(error);
    }
    Ok(transaction.commit().await?)
}

/// Files that will never be listed may hold rows that have just been erased, so they are not left for the sweep.
pub async fn discard_files(repository: &Repository, files: &[EventFile]) {
    for file in files {
        repository.files.delete(&file.path.as_str().into()).await.ok();
    }
}
