//! Tests of `citypro-store`.
