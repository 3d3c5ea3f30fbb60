//! Reads every stored file against its checksums.

use std::path::Path;

use citypro_core::{DamagedFile, FileVerifier, Verification};
use citypro_store::Store;

use super::{Failure, Finding, Report};
use crate::server::storage::StorageOptions;

/// It takes as long as the repository needs, so only the findings go through the report's time limit.
pub async fn examine(report: &mut Report, store: Store, storage: &StorageOptions, core_folder: &Path) {
    match verify_all(store, storage, core_folder).await {
        Err(failure) => report.add("files", async { Err(failure) }).await,
        Ok((count, damaged)) if damaged.is_empty() => {
            report
                .add("files", async { Ok(Finding::Sound(format!("{count} stored files were read, and are sound"))) })
                .await;
        }
        Ok((_, damaged)) => {
            for file in damaged {
                report.add("files", async { Err(Failure::wrong(file)) }).await;
            }
        }
    }
}

async fn verify_all(
    store: Store,
    storage: &StorageOptions,
    core_folder: &Path,
) -> Result<(usize, Vec<DamagedFile>), Failure> {
    let listed = citypro_core::listed_event_files(&mut *store.pool().acquire().await?).await?;
    let verifier = FileVerifier { store, files: storage.event_files(core_folder).await? };
    let (progress, mut damaged) = (crate::progress::of_bytes("Reading stored files"), Vec::new());
    for file in &listed {
        if let Verification::Damaged(file) = verifier.verify(file).await? {
            damaged.push(file);
        }
        progress.inc(file.bytes);
    }
    progress.finish_and_clear();
    Ok((listed.len(), damaged))
}
