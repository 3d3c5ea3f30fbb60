//! The chain of hashes, and the walk that checks it.

use citypro_crypto::keys::is_signature_of;
use citypro_store::Store;
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::AuditCheckpoint;
use super::entry::StoredEntry;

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

impl StoredEntry {
    /// BLAKE3 of a JSON array, so that anyone can check a log without this program.
    pub fn computed_hash(&self, previous: &str) -> String {
        let Self { sequence, at, actor, action, subject, purpose, salt, feeds, outcome, row_count, .. } = self;
        let first = json!([previous, sequence, at, actor, action, subject, purpose]);
        let more = json!([salt, feeds, outcome, row_count]);
        let [first, more] = [&first, &more].map(|part| part.as_array().map_or(&[][..], Vec::as_slice));
        let more = if more.iter().all(Value::is_null) { &[] } else { more };
        blake3::hash(Value::from([first, more].concat()).to_string().as_bytes()).to_string()
    }

    /// The context and the message that the core signs when it takes an erased value out of the entry.
    pub fn redaction_statement(&self, previous: &str) -> (String, String) {
        (
            format!("redaction of audit entry {}", self.sequence),
            format!("{} {}", self.hash, self.computed_hash(previous)),
        )
    }

    pub fn is_sound(&self, previous: &str, key: &str) -> bool {
        let Some(signature) = &self.redaction else { return self.computed_hash(previous) == self.hash };
        let (context, message) = self.redaction_statement(previous);
        is_signature_of(key, &context, message.as_bytes(), signature)
    }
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
    let sql = "SELECT * FROM audit WHERE sequence > $1 ORDER BY sequence";
    // From the very start, so that an entry cannot hide under a number below 1.
    let after = if sound.last_entry == 0 { i64::MIN } else { sound.last_entry };
    let mut rows = sqlx::query_as::<_, StoredEntry>(sql).bind(after).fetch(store.pool());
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
