//! Signing the log as it grows.
//!
//! The core signs only entries that follow from its last checkpoint. So whoever alters the database cannot get the
//! result signed, and the file goes on showing what the log once held.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use citypro_crypto::keys::is_signature_of;
use citypro_runtime::blocking;
use citypro_runtime::folder::write_private;
use citypro_runtime::retry::keep_trying;
use serde::{Deserialize, Serialize};

use super::chain::{self, VerifiedAudit};
use crate::Core;

const FORMAT: u32 = 1;
const SIGN_EVERY: Duration = Duration::from_secs(1);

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

    pub(super) fn is_signed_by(&self, key: &str) -> bool {
        is_signature_of(key, &context(self.sequence), self.hash.as_bytes(), &self.signature)
    }
}

fn context(sequence: i64) -> String {
    format!("audit entry {sequence}")
}

impl Core {
    /// Keeps the latest checkpoint in `file`, until the core is stopped.
    pub async fn keep_signing_audit(self: Arc<Self>, file: PathBuf) {
        let signing = keep_trying("signing the audit log", &self.stop, || self.sign_audit_as_it_grows(&file));
        self.stop.run_until_cancelled(signing).await;
        if let Err(error) = self.sign_audit(&file).await {
            tracing::warn!("the end of the audit log is not signed: {error:#}");
        }
    }

    async fn sign_audit_as_it_grows(&self, file: &Path) -> anyhow::Result<()> {
        loop {
            self.sign_audit(file).await?;
            tokio::time::sleep(SIGN_EVERY).await;
        }
    }

    /// Signs the entries that have come since the checkpoint in `file`, and puts the new one there.
    pub async fn sign_audit(&self, file: &Path) -> anyhow::Result<()> {
        let kept = file.try_exists()?.then(|| AuditCheckpoint::read(file)).transpose()?;
        let known = kept.as_ref().map_or_else(VerifiedAudit::default, |kept| VerifiedAudit {
            last_entry: kept.sequence,
            last_signed: kept.sequence,
            hash: kept.hash.clone(),
        });
        let sound = chain::walk(&self.store, &self.key.public(), known.clone(), kept.as_ref()).await?;
        if sound.last_entry == known.last_entry {
            return Ok(());
        }
        let signature = self.key.signature(&context(sound.last_entry), sound.hash.as_bytes());
        let update = sqlx::query("UPDATE audit SET signature = $2 WHERE sequence = $1");
        update.bind(sound.last_entry).bind(&signature).execute(&mut *self.store.writer().await?).await?;
        let content = AuditCheckpoint { sequence: sound.last_entry, hash: sound.hash, signature };
        let text = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
        let path = file.to_owned();
        blocking(move || write_private(&path, &text)).await.with_context(|| file.display().to_string())
    }
}
