//! Tests of `citypro-runner`: rules over a real log, with several edges and feeds.

#![allow(clippy::unwrap_used)]

mod bench;
mod delivery;
mod going_on;
mod sessions;
mod sharing;
mod supervision;
