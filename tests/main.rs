//! Tests of the `citypro` binary.

#![allow(clippy::unwrap_used)]

mod audit;
mod cluster;
mod control;
mod decoding;
mod demo_rules;
mod federation;
mod kafka_access;
mod loads;
mod operations;
mod public_data;
mod reading;
mod rules;
mod servers;
mod silence;
mod trust;
mod tutorial;

use citypro_testing::process;
