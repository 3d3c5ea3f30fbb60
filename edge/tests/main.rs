//! Tests of `citypro-edge`.

#![allow(clippy::unwrap_used)]

mod cache;
mod contracts;
mod delivery;
mod harness;
mod privacy;
mod questions;
mod sending;
mod sources;
mod time;
