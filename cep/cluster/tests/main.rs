//! Tests of `citypro-cluster`.

#![allow(clippy::unwrap_used)]

mod fencing;
mod site;
mod workers;
