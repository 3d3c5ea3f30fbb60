//! The rows of a batch that one rule is to see.

use std::cell::OnceCell;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::error::ArrowError;

/// A set of the conditions that a rule puts straight on a feed, with a bit for each of the first 64.
pub type ConditionSet = u64;

#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub rows: &'a [u32],
    /// The conditions that every one of them is known to meet.
    pub met: ConditionSet,
    /// A pool that has them, and their place in it.
    pub pooled: Option<(&'a Pool, usize)>,
}

impl Selection<'_> {
    /// Its rows of one of the batch's columns.
    pub fn of_column(&self, batch: &RecordBatch, column: usize) -> Result<ArrayRef, ArrowError> {
        let Some((Pool { rows, columns }, start)) = self.pooled else {
            return take(batch.column(column), &UInt32Array::from(self.rows.to_vec()), None);
        };
        let pooled = match columns[column].get() {
            Some(pooled) => pooled,
            None => take(batch.column(column), rows, None).map(|pooled| columns[column].get_or_init(|| pooled))?,
        };
        Ok(pooled.slice(start, self.rows.len()))
    }
}

/// Many rules' rows, end to end. A column is copied once for all of them, and each rule takes a slice.
pub struct Pool {
    rows: UInt32Array,
    columns: Vec<OnceCell<ArrayRef>>,
}

impl Pool {
    pub fn new(batch: &RecordBatch, rows: Vec<u32>) -> Self {
        Self { rows: rows.into(), columns: vec![OnceCell::new(); batch.num_columns()] }
    }
}
