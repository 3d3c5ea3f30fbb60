//! Tests of `citypro-engine`.
