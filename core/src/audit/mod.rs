//! Who did and saw what. An entry is written before the data is given, and in the transaction of a change.
//!
//! Each entry's hash covers the one before it. The core signs the latest, and keeps that outside the database too.

mod access;
mod chain;
mod checkpoints;
mod entry;
mod hashes;
mod redaction;
mod report;
mod signer;

pub use self::access::{AccessLog, DataAccess, FeedsSeen, purpose};
pub use self::chain::{AuditFault, VerifiedAudit, verify_audit};
pub use self::checkpoints::AuditCheckpoint;
pub use self::entry::{record, record_alone, record_with_purpose, search};
pub use self::redaction::Redaction;
pub use self::report::TransparencyReport;
pub use self::signer::AuditSigner;
