//! Tests of `citypro-edge`.
