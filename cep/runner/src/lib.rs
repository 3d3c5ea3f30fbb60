//! Drives the rule engine over a log, for edges and workers alike.
//!
//! ```text
//! topic ─► reader ─► input batch ─► lanes, one a core ─► outbox ─► alerts topic
//!          shared by the rules       an engine each        │
//!          at its position                                 └─► then the checkpoint
//! ```
//!
//! A rule's results do not depend on how its feeds interleave, so each feed is read by itself. The rules that stand at
//! one position share a reader. One that is new or behind gets another, and the two merge when they are level.
//!
//! Results are published, and acknowledged, before the state that made them is saved. A crash therefore repeats
//! results and never loses one, and a repeat has the same id as the first. The rules' progress goes the same way,
//! with the gaps that the core is to correct: late rows, evicted state, and rows that the log had lost.

pub mod catalog;
mod checkpoint;
mod checkpoint_store;
mod crash_log;
mod driver;
mod environment;
pub mod external;
mod gaps;
mod input_batch;
mod lane;
mod meter;
mod outbox;
mod preparation;
mod reader;
mod readers;
pub mod results;
mod rule_set;
mod runner;
mod running;
mod settings;
mod speculation;
mod status;
pub mod table_schedule;
mod trail;

pub use crate::checkpoint_store::{Checkpoints, Unreachable};
pub use crate::meter::cpu_seconds_of;
pub use crate::runner::Runner;
pub use crate::settings::Settings;
