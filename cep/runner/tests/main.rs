//! Tests of `citypro-runner`: rules over a real log, with several edges and feeds.

#![allow(clippy::unwrap_used)]

mod bench;
mod delivery;
mod sessions;
mod sharing;
mod speculation;
mod supervision;
