//! The placement experiment's workloads, scores and simulation.
//!
//! It is a crate apart so that it can be optimised in every profile, which 100,000 rules call for.

pub mod score;
pub mod simulation;
pub mod workload;
