//! Tests of `citypro-runner`.
