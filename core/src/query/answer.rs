//! A query's answer, and how large it may be.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

/// The most that an answer may hold.
#[derive(Clone, Copy)]
pub struct AnswerLimit {
    pub rows: usize,
    pub bytes: usize,
}

pub struct Answer {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// How it is not whole.
    pub notices: Vec<String>,
}

impl AnswerLimit {
    pub const REPLY: Self = Self { rows: 100_000, bytes: 32 << 20 };
    pub const EXPORT: Self = Self { rows: 5_000_000, bytes: 256 << 20 };
}

impl Answer {
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }
}
