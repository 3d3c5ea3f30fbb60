//! Every size at which the engine refuses a rule or cuts something short.

pub use citypro_sql::limits::{
    MAX_EXPRESSION_DEPTH, MAX_NESTING, MAX_PADDING, MAX_RELATIONS, MAX_SQL_BYTES, MAX_VALUE_BYTES,
};

/// Words and signs between two commas, which bounds the depth of what the parser builds.
pub const MAX_RUN_OF_TOKENS: usize = 4_000;
/// Terms in all of a rule's expressions, once views and SQL functions are expanded.
pub const MAX_TERMS: usize = 50_000;
/// Operators from a feed to a rule's results.
pub const MAX_PLAN_DEPTH: usize = 100;
/// Hopping windows that hold one row.
pub const MAX_WINDOWS_PER_ROW: i64 = 3_600;
/// Ticks given for one move of a watermark.
pub const MAX_TICKS_AT_ONCE: i64 = 1_000_000;
/// Variables in one pattern.
pub const MAX_PATTERN_VARIABLES: usize = 64;
/// Instructions in a pattern, once counted repeats and `PERMUTE` are written out.
pub const MAX_PATTERN_INSTRUCTIONS: usize = 10_000;
/// Distinct ways in which one attempt at a pattern may still succeed.
pub const MAX_PATTERN_THREADS: usize = 2_000;
/// Rows that a result cites.
pub const MAX_EVIDENCE: usize = 16;
/// A rule's state, unless the engine is given another budget.
pub const DEFAULT_STATE_BUDGET_BYTES: u64 = 512 << 20;
/// What a rule may take for one batch or watermark, beyond shares for that batch, its state and its tables.
pub const MAX_STEP_BYTES: usize = 256 << 20;
/// Results for one batch or watermark, beyond a share for its state.
pub const MAX_RESULTS_AT_ONCE: usize = 2_000_000;
/// Operators that multiply rows hand them on in pieces of about this many.
pub(crate) const CHUNK_ROWS: usize = 8_192;
