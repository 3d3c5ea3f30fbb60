//! Telling a repeated row by its key.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use citypro_model::Contract;
use citypro_model::contract::OnRepeat;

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

/// Stands for values that were not hashed, and so differ from none.
pub const NO_DIGEST: u64 = 1;
/// The bits of a digest that tell which fields it was made from.
const FIELDS_MASK: u64 = 0xffff;

/// What tells whether two rows of one key have the same values. Edges keep these on disk too.
///
/// Only one key's rows are ever compared, so a short and quick hash will do. It is never 0 or [`NO_DIGEST`].
pub fn value_digests(rows: &RecordBatch, contract: &Contract) -> Vec<u64> {
    if contract.on_repeat != OnRepeat::Refuse || contract.key.is_empty() {
        return vec![NO_DIGEST; rows.num_rows()];
    }
    let names = contract.fields.iter().flat_map(|field| field.name.bytes().chain([0]));
    let fields = digest(&names.collect::<Vec<_>>()) & FIELDS_MASK | 2;
    let mut bytes = Vec::new();
    let digest_of = |row| {
        bytes.clear();
        rows.columns().iter().for_each(|column| encode(column, row, &mut bytes));
        digest(&bytes) & !FIELDS_MASK | fields
    };
    (0..rows.num_rows()).map(digest_of).collect()
}

/// Rows that were read under contracts with other fields cannot be compared, and pass for the same.
pub fn digests_differ(first: u64, second: u64) -> bool {
    first != second && first & FIELDS_MASK == second & FIELDS_MASK
}

/// Why a row with a known key and other values is refused.
pub fn conflict_reason(contract: &Contract) -> String {
    format!(
        "its key ({}) is known, with other values; set `on_repeat` to \"update\" to take it as a revision, or to \
         \"drop\" to keep the first",
        contract.key.join(", ")
    )
}

fn digest(bytes: &[u8]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |state: u64, word: &[u8; 8]| {
        let product = u128::from(state ^ u64::from_le_bytes(*word)) * u128::from(GOLDEN_RATIO);
        product as u64 ^ (product >> 64) as u64
    };
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    words.iter().chain([&last]).fold(GOLDEN_RATIO.wrapping_add(bytes.len() as u64), mix)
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
    /// With the digest of the first row that had each.
    seen: HashMap<[u8; 16], u64>,
}

pub struct Sifted {
    /// The rows whose keys have not come before, in their order.
    pub new_rows: RecordBatch,
    /// The rows that `on_repeat` refuses. The others that are left out are repeats.
    pub conflicts: Vec<usize>,
}

impl KeyFilter {
    pub fn new(contract: &Contract) -> Self {
        Self { contract: contract.clone(), seen: HashMap::new() }
    }

    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    /// The rows whose keys have not come before, in their order.
    pub fn retain_new(&mut self, rows: &RecordBatch) -> RecordBatch {
        self.sift(rows).new_rows
    }

    pub fn sift(&mut self, rows: &RecordBatch) -> Sifted {
        let mut conflicts = Vec::new();
        let Some(keys) = row_keys(rows, &self.contract) else { return Sifted { new_rows: rows.clone(), conflicts } };
        let is_new = |(row, (key, digest))| match self.seen.entry(key) {
            Entry::Vacant(unseen) => {
                unseen.insert(digest);
                true
            }
            Entry::Occupied(first) => {
                conflicts.extend(digests_differ(*first.get(), digest).then_some(row));
                false
            }
        };
        let is_new: Vec<bool> =
            keys.into_iter().zip(value_digests(rows, &self.contract)).enumerate().map(is_new).collect();
        let new_rows = filter_record_batch(rows, &BooleanArray::from(is_new)).expect("there is one flag for each row");
        Sifted { new_rows, conflicts }
    }
}
