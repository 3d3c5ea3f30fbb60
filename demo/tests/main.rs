//! Tests of `citypro-demo`.
