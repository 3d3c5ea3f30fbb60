//! Batches as bytes: an Arrow IPC stream, compressed with Zstandard.

use std::panic;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use crate::WireError;

/// Each buffer is compressed apart, which costs more than it saves on a few rows.
const FEWEST_BYTES_TO_COMPRESS: usize = 16 * 1024;
/// Every row is compressed twice at its edge, which may be a small machine.
const ZSTD_LEVEL: i32 = 1;

pub fn encode(rows: &RecordBatch) -> Result<Vec<u8>, WireError> {
    let write = || {
        let compression = (rows.get_array_memory_size() >= FEWEST_BYTES_TO_COMPRESS).then_some(CompressionType::ZSTD);
        let options = IpcWriteOptions::default().try_with_compression(compression)?;
        let options = options.try_with_compression_level(compression.map(|_| ZSTD_LEVEL))?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
        writer.write(rows)?;
        writer.into_inner()
    };
    write().map_err(WireError::malformed)
}

pub fn decode(bytes: &[u8]) -> Result<RecordBatch, WireError> {
    let read = || {
        let reader = StreamReader::try_new(bytes, None)?;
        let schema = reader.schema();
        match &reader.collect::<Result<Vec<_>, _>>()?[..] {
            [only] => Ok(only.clone()),
            batches => concat_batches(&schema, batches),
        }
    };
    // Arrow's reader asserts on some malformed input, and one bad message must not stop a consumer.
    panic::catch_unwind(read).map_err(|_| WireError::malformed("its rows are not Arrow"))?.map_err(WireError::malformed)
}

/// `rows` under another version of their contract: columns are matched by name, those that they lack are null, and
/// integers are widened where the contract now has floats.
pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = schema.fields().iter().map(|field| match (rows.column_by_name(field.name()), field.data_type()) {
        (Some(column), DataType::Float64) if *column.data_type() == DataType::Int64 => cast(column, &DataType::Float64),
        (Some(column), _) => Ok(column.clone()),
        (None, kind) => Ok(new_null_array(kind, rows.num_rows())),
    });
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)
}
