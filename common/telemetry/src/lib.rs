//! What a process says of itself: the readings at `/metrics`, and how long each stage of an alert's path takes.

mod metrics;
mod stages;

pub use crate::metrics::{Sample, exposition};
pub use crate::stages::{Stage, stage_latencies};
