//! A reference table's columns of digits, which are text that is read as a number where SQL uses it as one.
//!
//! A list of `1001` and `1002` may gain `A17`, and thresholds of `5` and `7` may gain `7.5`. Neither may change what a
//! running rule means, so a rule's plan depends on how it uses such a column, and never on what the column holds.

mod in_queries;
mod in_rules;

pub use self::in_queries::NumericUses;
pub use self::in_rules::read_as_numbers;
