//! Tests of `citypro-formats`.
