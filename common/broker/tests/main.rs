//! Tests of `citypro-broker`.
