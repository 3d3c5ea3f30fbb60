//! Tests of `citypro-cluster`.

#![allow(clippy::unwrap_used)]

mod engines;
mod fencing;
mod site;
mod stand_in;
mod workers;
