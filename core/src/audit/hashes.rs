//! What an entry is hashed and signed as.

use citypro_crypto::keys::is_signature_of;
use serde_json::{Value, json};

use crate::db::audit::StoredEntry;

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
