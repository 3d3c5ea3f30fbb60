//! The readers and writers, through their public interface.

mod archives;
mod avro;
mod cells;
mod constraints;
mod encodings;
mod inference;
mod json;
mod limits;
mod lists;
mod output;
mod runs;
mod shapefiles;
mod streams;
mod support;
mod tables;
mod typed_files;
mod xml;
