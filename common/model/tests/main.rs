//! Tests of `citypro-model`.
