//! Tests of `citypro-sql`.
