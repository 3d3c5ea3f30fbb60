//! Reads a whole file, and tells damage to it from an outage of the storage.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;
use citypro_store::Store;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{checksums, marker};
use crate::damage::DamagedFile;
use crate::db;
use crate::db::event_files::ListedFile;

/// What a bad sector gives, and a file system whose own checksums disagree.
const EIO: i32 = 5;
const UNREADABLE: &str = "its rows cannot be read";

#[derive(Debug, Clone)]
pub struct FileVerifier {
    pub store: Store,
    pub files: Arc<dyn ObjectStore>,
}

pub enum Verification {
    Sound(Bytes),
    Damaged(DamagedFile),
    /// It has been replaced and deleted since it was listed.
    Retired,
}

impl FileVerifier {
    /// It changes nothing. An outage is an error.
    pub async fn verify(&self, file: &ListedFile) -> anyhow::Result<Verification> {
        let reading = async { self.files.get(&file.path.as_str().into()).await?.bytes().await };
        let bytes = match reading.await {
            Ok(bytes) => bytes,
            Err(error) => {
                return self.judge_failure(file, error).await.with_context(|| format!("reading {}", file.path));
            }
        };
        let (listed, read) = (file.clone(), bytes.clone());
        let flaw = match tokio::task::spawn_blocking(move || flaw_in(&listed, read)).await {
            // The decoder can panic on a damaged file that has no checksums to keep it away.
            Err(error) if error.is_panic() => Some(UNREADABLE.into()),
            flaw => flaw?,
        };
        Ok(flaw.map_or(Verification::Sound(bytes), |flaw| Verification::Damaged(file.damaged(flaw))))
    }

    /// A damaged file is set aside, and is the error.
    pub async fn fetch(&self, file: &ListedFile) -> anyhow::Result<Bytes> {
        if let Some(damaged) = file.known_damage() {
            return Err(damaged.into());
        }
        match self.verify(file).await? {
            Verification::Sound(bytes) => Ok(bytes),
            Verification::Damaged(damaged) => {
                damaged.set_aside(&self.store).await?;
                Err(damaged.into())
            }
            Verification::Retired => bail!("{} has been replaced meanwhile", file.path),
        }
    }

    async fn judge_failure(&self, file: &ListedFile, error: object_store::Error) -> anyhow::Result<Verification> {
        let (is_missing, error) = (matches!(error, object_store::Error::NotFound { .. }), anyhow::Error::from(error));
        let is_unreadable =
            error.chain().any(|cause| cause.downcast_ref().and_then(io::Error::raw_os_error) == Some(EIO));
        if !is_missing && !is_unreadable {
            return Err(error);
        }
        if db::event_files::find(&mut *self.store.reader().await?, &file.path).await?.is_none() {
            return Ok(Verification::Retired);
        }
        marker::require_present(&self.store, &*self.files).await?;
        Ok(Verification::Damaged(file.damaged(if is_missing { "it is missing" } else { "the disk cannot read it" })))
    }
}

fn flaw_in(file: &ListedFile, bytes: Bytes) -> Option<String> {
    if bytes.len() as u64 != file.bytes {
        return Some(format!("it has {} bytes, and should have {}", bytes.len(), file.bytes));
    }
    match &file.checksums {
        Some(expected) => (checksums::of(&bytes) != *expected).then(|| "it does not match its checksums".into()),
        None => (count_rows(bytes).ok() != Some(file.rows)).then(|| UNREADABLE.into()),
    }
}

fn count_rows(file: Bytes) -> anyhow::Result<u64> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file)?.build()?;
    batches.map(|batch| Ok(batch?.num_rows() as u64)).sum()
}
