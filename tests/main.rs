//! Tests of the `citypro` binary.
