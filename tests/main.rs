//! Tests of the `citypro` binary.

mod reading;
