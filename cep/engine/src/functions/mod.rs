//! Functions of many rows. Windows, sliding frames and patterns share them, and their state can be saved.

mod aggregate;
mod baseline;
mod reversible;
mod sliding;
mod tail;

pub use aggregate::{Accumulator, Aggregate, AggregateKind, Overflow};
pub use baseline::{Baseline, Outlook, Question};
pub use reversible::Reversible;
pub use sliding::Sliding;
