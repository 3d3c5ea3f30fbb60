//! Parquet. Its rows are spelled as JSON, so that paths, points and times follow one set of rules.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::reader::ChunkReader;
use serde_json::value::RawValue;

use super::json::Picker;
use super::{Layout, Origin, Source, Wanted, contain_panic};
use crate::error::FormatError;
use crate::limits::MAX_UNPACKED_PART_BYTES;
use crate::output::json_rows;
use crate::record::Record;

struct Parquet {
    batches: ParquetRecordBatchReader,
    rows: std::vec::IntoIter<Box<RawValue>>,
    picker: Picker,
    row_number: u64,
}

pub(super) fn open(origin: &Origin, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
    let batches = contain_panic("Parquet", || match origin {
        Origin::File(file) => batches(file.try_clone()?),
        other => batches(other.whole()?),
    })?;
    let (batches, picker) = (batches?, Picker::new(wanted)?);
    Ok(Box::new(Parquet { batches, rows: Vec::new().into_iter(), picker, row_number: 0 }))
}

fn batches(input: impl ChunkReader + 'static) -> Result<ParquetRecordBatchReader, FormatError> {
    let file = ParquetRecordBatchReaderBuilder::try_new(input).map_err(damaged)?;
    // A page is unpacked whole, and the library tells only the size of the column that holds it.
    let mut columns = file.metadata().row_groups().iter().flat_map(|group| group.columns());
    if let Some(column) = columns.find(|column| column.uncompressed_size() > MAX_UNPACKED_PART_BYTES as i64) {
        return Err(FormatError::new(format!(
            "column {} unpacks to more than the limit of {} MiB; write smaller row groups",
            column.column_path(),
            MAX_UNPACKED_PART_BYTES >> 20
        )));
    }
    file.build().map_err(damaged)
}

impl Source for Parquet {
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        loop {
            if let Some(row) = self.rows.next() {
                self.row_number += 1;
                self.picker.pick_row(self.row_number, row.get(), record);
                return Ok(true);
            }
            let Some(batch) = contain_panic("Parquet", || self.batches.next())? else { return Ok(false) };
            self.rows = json_rows(&with_local_times(&batch.map_err(damaged)?)?)?.into_iter();
        }
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Objects(&self.picker)
    }
}

/// A Parquet time with no zone is a reading of a local clock. As plain text, it takes the contract's zone.
fn with_local_times(batch: &RecordBatch) -> Result<RecordBatch, FormatError> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let is_local = matches!(field.data_type(), DataType::Timestamp(_, None));
        let column = if is_local { arrow::compute::cast(column, &DataType::Utf8)? } else { column.clone() };
        columns.push((field.name(), column));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn damaged(cause: impl std::fmt::Display) -> FormatError {
    FormatError::new(format!("this Parquet data cannot be read: {cause}"))
}
