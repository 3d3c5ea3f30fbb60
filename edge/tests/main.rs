//! Tests of `citypro-edge`.

#![allow(clippy::unwrap_used)]

mod cache;
mod clock;
mod contracts;
mod delivery;
mod failures;
mod harness;
mod loads;
mod missing_fields;
mod narrowing;
mod privacy;
mod questions;
mod repeats;
mod sending;
mod sources;
mod time;
mod widening;
