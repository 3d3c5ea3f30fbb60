//! Erases one subject's rows, or one field's plain values.
//!
//! An erasure is a tombstone, which holds only keyed hashes of its value. What is stored is rewritten at once: files,
//! results, rules' state and the audit log's text. What is still in the broker or an edge's cache meets the tombstone
//! when it arrives, and then expires there. An erasure that could not look into a damaged file stays pending until that
//! file is sound again or gone.

mod concealment;
mod cuts;
mod filter;
mod renewal;
mod request;
mod service;
mod work;

pub use self::cuts::orders_for;
pub use self::filter::{ErasureFilter, take_rows_erased_at_edge};
pub use self::request::erase;
pub use self::service::Eraser;
pub use self::work::finish_pending;
