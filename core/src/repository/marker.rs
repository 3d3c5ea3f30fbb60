//! Whether the storage at hand is the one that the database describes.
//!
//! A disk that is not mounted, or a wrong bucket, answers that every file is missing. A marker file, whose name is in the
//! database, tells that from the loss of a file.

use citypro_crypto::random::random_hex;
use citypro_store::Store;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::db;

const MARKER: &str = "repository-";
const MARKER_SETTING: &str = "storage marker";

async fn holds(files: &dyn ObjectStore, path: &str) -> object_store::Result<bool> {
    match files.head(&path.into()).await {
        Err(object_store::Error::NotFound { .. }) => Ok(false),
        found => found.map(|_| true),
    }
}

async fn holds_marker(store: &Store, files: &dyn ObjectStore) -> anyhow::Result<bool> {
    let Some(marker) = store.settled(MARKER_SETTING).await? else { return Ok(false) };
    Ok(holds(files, &marker).await?)
}

async fn is_present(store: &Store, files: &dyn ObjectStore) -> anyhow::Result<bool> {
    if holds_marker(store, files).await? {
        return Ok(true);
    }
    for path in db::event_files::latest_paths(store, 10).await? {
        if holds(files, &path).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn require_present(store: &Store, files: &dyn ObjectStore) -> anyhow::Result<()> {
    let advice = "check its disk or bucket, --storage and --data";
    anyhow::ensure!(is_present(store, files).await?, "the storage shows none of the repository; {advice}");
    Ok(())
}

/// A file that is written where a disk is no longer mounted would be lost when the disk is back.
pub async fn require_writable(store: &Store, files: &dyn ObjectStore) -> anyhow::Result<()> {
    if store.settled(MARKER_SETTING).await?.is_none() {
        return Ok(());
    }
    require_present(store, files).await
}

/// Started on other storage than before, the core would split the repository in two.
pub async fn check(store: &Store, files: &dyn ObjectStore) -> anyhow::Result<()> {
    if holds_marker(store, files).await? {
        return Ok(());
    }
    if let Some(path) = db::event_files::latest_sound_path(store).await? {
        let advice = "start with the --storage or the --data that was used before, or copy the files over";
        anyhow::ensure!(
            is_present(store, files).await? || holds(files, &path).await?,
            "the database lists the file {path}, which is not in the storage; {advice}"
        );
    }
    // A new name, so that storage which was used earlier no longer passes for this.
    let marker = format!("{MARKER}{}", random_hex(8)?);
    if let Err(error) = files.put(&marker.as_str().into(), "CityPro's repository is here.\n".into()).await {
        // Alerts need no storage, so the core starts all the same.
        tracing::warn!("the storage cannot be written to: {error}");
        return Ok(());
    }
    Ok(citypro_store::resettle(&mut *store.writer().await?, MARKER_SETTING, &marker).await?)
}

/// Whether any core has kept its repository there.
pub async fn holds_a_repository(files: &dyn ObjectStore) -> object_store::Result<bool> {
    let is_of_a_core = |path: &str| path.starts_with(MARKER) || path.ends_with(".parquet");
    files.list(None).try_any(|file| std::future::ready(is_of_a_core(file.location.as_ref()))).await
}
