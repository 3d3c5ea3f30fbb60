//! The chain of hashes, and the walk that checks it.

use std::fmt::Debug;

use citypro_store::Store;
use futures::TryStreamExt;

use super::checkpoints::AuditCheckpoint;
use crate::db;
use crate::error::Result;

#[derive(Debug, thiserror::Error)]
pub enum AuditFault {
    #[error("entry {0} has been edited or moved: it does not match its hash")]
    Edited(i64),
    #[error("entry {missing} has been removed: the next is entry {next}")]
    Removed { missing: i64, next: i64 },
    #[error("the log has been rewritten in entries {first} to {last}: they are not those that the core signed")]
    Rewritten { first: i64, last: i64 },
    #[error("the log's tail has been cut: it ends at entry {last}, and the core signed entry {signed}")]
    Cut { last: i64, signed: i64 },
    #[error("the checkpoint was not signed by this core's key")]
    ForeignCheckpoint,
    #[error("the log cannot be read: {0}")]
    Unreadable(#[from] sqlx::Error),
}

/// How far a log has been found sound.
#[derive(Debug, Clone, Default)]
pub struct VerifiedAudit {
    pub last_entry: i64,
    /// Entries after this one agree with their hashes, but no signature vouches for them yet.
    pub last_signed: i64,
    pub(super) hash: String,
}

/// Checks the whole log, and that it holds the entry of a checkpoint that was kept elsewhere.
pub async fn verify_audit(store: &Store, key: &str, kept: &AuditCheckpoint) -> Result<VerifiedAudit, AuditFault> {
    walk(store, key, VerifiedAudit::default(), Some(kept)).await
}

/// Checks the entries after those of `sound`.
pub async fn walk(
    store: &Store,
    key: &str,
    mut sound: VerifiedAudit,
    kept: Option<&AuditCheckpoint>,
) -> Result<VerifiedAudit, AuditFault> {
    if kept.is_some_and(|kept| !kept.is_signed_by(key)) {
        return Err(AuditFault::ForeignCheckpoint);
    }
    let mut rows = db::audit::after(store, Some(sound.last_entry).filter(|last| *last != 0));
    while let Some(entry) = rows.try_next().await? {
        let (sequence, hash) = (entry.sequence, entry.hash.clone());
        if sequence > sound.last_entry + 1 {
            return Err(AuditFault::Removed { missing: sound.last_entry + 1, next: sequence });
        }
        if sequence <= sound.last_entry || !entry.is_sound(&sound.hash, key) {
            return Err(AuditFault::Edited(sequence));
        }
        let kept_signature = kept.filter(|kept| kept.sequence == sequence).map(|kept| kept.signature.clone());
        if let Some(signature) = kept_signature.or(entry.signature) {
            if !(AuditCheckpoint { sequence, hash: hash.clone(), signature }).is_signed_by(key) {
                return Err(AuditFault::Rewritten { first: sound.last_signed + 1, last: sequence });
            }
            sound.last_signed = sequence;
        }
        (sound.last_entry, sound.hash) = (sequence, hash);
    }
    match kept.filter(|kept| kept.sequence > sound.last_entry) {
        Some(kept) => Err(AuditFault::Cut { last: sound.last_entry, signed: kept.sequence }),
        None => Ok(sound),
    }
}
