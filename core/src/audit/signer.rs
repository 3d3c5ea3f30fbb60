//! Signing the log as it grows.
//!
//! The core signs only entries that follow from its last checkpoint. So whoever alters the database cannot get the
//! result signed, and the file goes on showing what the log once held.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use citypro_crypto::keys::SigningKey;
use citypro_runtime::blocking;
use citypro_runtime::folder::write_private;
use citypro_runtime::retry::keep_trying;
use citypro_store::Store;
use tokio_util::sync::CancellationToken;

use super::chain::{self, VerifiedAudit};
use super::checkpoints::{AuditCheckpoint, signature_context};
use crate::db;

const SIGN_EVERY: Duration = Duration::from_secs(1);

pub struct AuditSigner {
    pub(super) store: Store,
    pub(super) key: SigningKey,
}

impl AuditSigner {
    pub fn new(store: Store, key: SigningKey) -> Self {
        Self { store, key }
    }

    /// Keeps the latest checkpoint in `file`, until the core is stopped.
    pub async fn keep_signing(&self, file: &Path, stop: &CancellationToken) {
        let signing = keep_trying("signing the audit log", stop, || self.sign_as_it_grows(file));
        stop.run_until_cancelled(signing).await;
        if let Err(error) = self.sign(file).await {
            tracing::warn!("the end of the audit log is not signed: {error:#}");
        }
    }

    async fn sign_as_it_grows(&self, file: &Path) -> anyhow::Result<()> {
        loop {
            self.sign(file).await?;
            tokio::time::sleep(SIGN_EVERY).await;
        }
    }

    /// Signs the entries that have come since the checkpoint in `file`, and puts the new one there.
    pub async fn sign(&self, file: &Path) -> anyhow::Result<()> {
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
        let signature = self.key.signature(&signature_context(sound.last_entry), sound.hash.as_bytes());
        db::audit::set_signature(&self.store, sound.last_entry, &signature).await?;
        let text = AuditCheckpoint { sequence: sound.last_entry, hash: sound.hash, signature }.to_json()?;
        let path = file.to_owned();
        blocking(move || write_private(&path, &text)).await.with_context(|| file.display().to_string())
    }
}
