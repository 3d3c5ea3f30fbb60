//! The dashboard's files, built by `build.rs`. This crate stays tiny, since every change to the dashboard rebuilds it.

/// Each file's path, such as `/index.html`, its content type and its bytes.
pub static FILES: &[(&str, &str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
