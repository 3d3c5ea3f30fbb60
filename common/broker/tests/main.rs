//! Tests of `citypro-broker`.

#![allow(clippy::unwrap_used)]

mod envelopes;
mod errors;
mod fair_queue;
mod kafka;
mod log;
mod seam;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod timed_wait;
mod topics;
mod verification;
