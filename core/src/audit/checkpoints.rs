//! The core's signed word of how far the log had come, as it is kept in a file.

use std::fmt::Debug;
use std::path::Path;

use anyhow::{Context, ensure};
use citypro_crypto::keys::is_signature_of;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// The core's word that the log had this hash at this entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AuditCheckpoint {
    pub sequence: i64,
    pub hash: String,
    pub signature: String,
}

/// The version is inside the file, since auditors keep copies under names of their own.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl AuditCheckpoint {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let read = || {
            let Versioned { format, content } = serde_json::from_slice(&std::fs::read(file)?)?;
            ensure!(format <= FORMAT, "it was written by a newer CityPro; upgrade this one");
            Ok(serde_json::from_value(content)?)
        };
        read().with_context(|| format!("the audit checkpoint {}", file.display()))
    }

    pub(super) fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Versioned { format: FORMAT, content: self })
    }

    pub fn is_signed_by(&self, key: &str) -> bool {
        is_signature_of(key, &signature_context(self.sequence), self.hash.as_bytes(), &self.signature)
    }
}

pub fn signature_context(sequence: i64) -> String {
    format!("audit entry {sequence}")
}
