//! Tests of the `citypro` binary.

mod demo_rules;
mod reading;
mod rules;
