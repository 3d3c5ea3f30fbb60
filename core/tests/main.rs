//! Tests of `citypro-core`.
