//! Tests of `citypro-cluster`.
