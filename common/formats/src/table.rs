//! Reference tables: lists and zones that rules look rows up in.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::compute::concat_batches;
use citypro_model::{Contract, schema};

use crate::error::FormatError;
use crate::infer::{Purpose, infer};
use crate::limits::MAX_TABLE_ROW_BYTES;
use crate::reader::FileReader;
use crate::source::Origin;

/// Reads a whole table, inferring its types. `geometry` is a point if every one is, and a shape otherwise.
///
/// One bad row fails it: a watch list that quietly lacked a row would be worse than none.
pub fn read_table(path: &Path) -> Result<RecordBatch, FormatError> {
    let name = path.display().to_string();
    read_whole(&name, path).map_err(|error| error.in_input(&name))
}

fn read_whole(name: &str, path: &Path) -> Result<RecordBatch, FormatError> {
    let origin = Origin::file(path)?;
    let contract: Contract = infer(&origin, Purpose::Table)?;
    let mut batches = Vec::new();
    for chunk in FileReader::new(name, origin, &contract, None, MAX_TABLE_ROW_BYTES)? {
        let chunk = chunk?;
        if let Some(refusal) = chunk.refused.first() {
            return Err(FormatError::at_line(refusal.line, &refusal.reason));
        }
        batches.push(chunk.rows);
    }
    let table = concat_batches(&contract.schema(), &batches)?;
    let columns = contract.fields.iter().zip(table.columns()).map(|(field, column)| {
        let column = if field.name == "geometry" { as_shapes(column) } else { column.clone() };
        (&field.name, column, true)
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

fn as_shapes(column: &ArrayRef) -> ArrayRef {
    match column.as_string_opt::<i32>() {
        Some(texts) if texts.iter().flatten().all(|text| text.starts_with('{')) => {
            Arc::new(StructArray::new(schema::shape_fields(), vec![column.clone()], column.nulls().cloned()))
        }
        _ => column.clone(),
    }
}
