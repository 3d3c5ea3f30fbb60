//! Stops a rule that is about to take more memory than it may.
//!
//! That can be found out deep in an operator's loop, and nothing of the rule is kept afterwards. So it unwinds to
//! [`Rule`](crate::rule::Rule), and the loops need no way to fail.

use std::panic::resume_unwind;

use arrow::array::ArrayRef;
use citypro_sql::memory::{claim, taken_bytes};

/// What a rule unwinds with.
pub enum Excess {
    Memory,
    Results,
    /// A condition is over its budget.
    State,
}

impl Excess {
    pub fn stop(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

/// Returns only if the rule that is running has room for `bytes` more.
pub fn need(bytes: usize) {
    if claim(bytes).is_err() {
        Excess::Memory.stop();
    }
}

/// Comes before taking rows that may be the same one many times.
pub fn need_copies(columns: &[ArrayRef], rows: &[u32]) {
    need(columns.iter().map(|column| taken_bytes(column, rows)).sum());
}
