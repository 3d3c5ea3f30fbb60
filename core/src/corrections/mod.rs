//! Makes a rule's results those of the rows that it missed: late ones, those whose state it evicted, those that the log
//! had lost, and those that a version left unread when it was replaced.
//!
//! ```text
//! host ─ progress, with gaps ─► gaps ─ once the rows are stored ─► spans ─► the rule again ─► compare ─► alerts
//! ```
//!
//! Only results that the live pass has already given are compared, so the two never race. A span stays until the live
//! pass is beyond all that it bears on. Each step can be repeated, so a crash loses nothing.

mod compare;
mod filling;
mod gaps;
mod job;
mod recompute;
mod scheduling;
mod service;

pub use self::scheduling::keep_correcting;
pub use self::service::Corrector;
