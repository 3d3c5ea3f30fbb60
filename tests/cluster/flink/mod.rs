//! The Flink engine. These need Java, so `scripts/faults flink` runs them, and `scripts/test` does not.

mod meaning;
mod moves;
mod rule_cases;
mod trial;

const ENGINE_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/flink-engine");
