//! The event repository: Parquet files by feed and UTC day, listed in the store.
//!
//! A file counts only once its row in `event_files` has committed, and is never changed. Of two tasks that would replace
//! one file, such as a merge and an erasure, the second fails and starts again. Every read is verified against the
//! checksums in that row, and a file that fails is set aside until a good copy is back or its rows are given up.

mod checking;
mod checksums;
mod compaction;
mod discarding;
mod failed_writes;
pub mod files;
mod latest;
mod marker;
mod reader;
pub mod retracting;
pub mod rewriting;
mod schema;
mod service;
pub mod sweeping;
mod table;
mod verifying;
pub mod writability;

pub use self::checking::keep_checking;
pub use self::compaction::Compactor;
pub use self::discarding::discard_damaged;
pub use self::files::{FileWriter, discard_files, replace_files};
pub use self::marker::holds_a_repository;
pub use self::retracting::RetractedLoad;
pub use self::rewriting::{Edit, Removal, Rewritten, expire, removing, rewrite};
pub use self::schema::{DAY, stored_schema};
pub use self::service::{QUERY_MEMORY_BYTES, Repository};
pub use self::sweeping::RETIRED_GRACE;
pub use self::table::StoredFeed;
pub use self::verifying::{FileVerifier, Verification};
pub use self::writability::storage_outages;
