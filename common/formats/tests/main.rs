//! The readers and writers, through their public interface.

mod avro;
mod cells;
mod constraints;
mod encodings;
mod inference;
mod json;
mod limits;
mod output;
mod runs;
mod streams;
mod support;
mod tables;
mod typed_files;
