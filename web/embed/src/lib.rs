//! The dashboard files.
