//! Telling a repeated row by its key.

use std::collections::HashSet;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use citypro_model::Contract;

/// A hash of each row's key fields, or `None` if the contract has no key. `rows` must be in the contract's schema.
///
/// Edges keep these on disk, so the bytes that are hashed must never change. A row whose key is wholly null has no
/// identity of its own, so it is known by all of its values: sent again it is a repeat, and another row is not.
pub fn row_keys(rows: &RecordBatch, contract: &Contract) -> Option<Vec<[u8; 16]>> {
    let key_columns = contract.key.iter().map(|name| rows.column_by_name(name).cloned()).collect::<Option<Vec<_>>>();
    let key_columns = key_columns.filter(|columns| !columns.is_empty())?;
    let mut bytes = Vec::new();
    let key_of = |row| {
        let has_key = key_columns.iter().any(|column| column.is_valid(row));
        bytes.clear();
        bytes.push(u8::from(has_key));
        for column in if has_key { &key_columns } else { rows.columns() } {
            encode(column, row, &mut bytes);
        }
        let hash = blake3::hash(&bytes);
        std::array::from_fn(|index| hash.as_bytes()[index])
    };
    Some((0..rows.num_rows()).map(key_of).collect())
}

fn encode(column: &dyn Array, row: usize, bytes: &mut Vec<u8>) {
    bytes.push(u8::from(column.is_valid(row)));
    match column.data_type() {
        _ if column.is_null(row) => {}
        DataType::Utf8 => {
            let text = column.as_string::<i32>().value(row);
            bytes.extend((text.len() as u64).to_le_bytes());
            bytes.extend_from_slice(text.as_bytes());
        }
        DataType::Int64 => bytes.extend(column.as_primitive::<Int64Type>().value(row).to_le_bytes()),
        // Adding zero makes one value of 0 and -0.
        DataType::Float64 => bytes.extend((column.as_primitive::<Float64Type>().value(row) + 0.0).to_le_bytes()),
        DataType::Decimal128(..) => bytes.extend(column.as_primitive::<Decimal128Type>().value(row).to_le_bytes()),
        DataType::Boolean => bytes.push(column.as_boolean().value(row).into()),
        DataType::Timestamp(..) => {
            bytes.extend(column.as_primitive::<TimestampMicrosecondType>().value(row).to_le_bytes());
        }
        DataType::Struct(_) => column.as_struct().columns().iter().for_each(|member| encode(member, row, bytes)),
        // Not a contract's type: a column that the platform added, which is no part of the row's identity.
        _ => {}
    }
}

/// Drops repeats, remembering every key in memory.
pub struct KeyFilter {
    contract: Contract,
    seen: HashSet<[u8; 16]>,
}

impl KeyFilter {
    pub fn new(contract: &Contract) -> Self {
        Self { contract: contract.clone(), seen: HashSet::new() }
    }

    /// The rows whose keys have not come before, in their order.
    pub fn retain_new(&mut self, rows: &RecordBatch) -> RecordBatch {
        let Some(keys) = row_keys(rows, &self.contract) else { return rows.clone() };
        let is_new: Vec<bool> = keys.into_iter().map(|key| self.seen.insert(key)).collect();
        filter_record_batch(rows, &BooleanArray::from(is_new)).expect("there is one flag for each row")
    }
}
