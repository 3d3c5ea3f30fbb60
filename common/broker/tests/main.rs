//! Tests of `citypro-broker`.

#![allow(clippy::unwrap_used)]

mod envelopes;
mod log;
mod seam;
