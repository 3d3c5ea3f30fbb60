//! Removes files that no longer count. They hold rows that retention and erasure would otherwise never reach.

use std::collections::HashSet;

use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::leases;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::service::Repository;
use crate::db;

/// Longer than a query may run.
pub const RETIRED_GRACE: i64 = 120 * MICROS_PER_SECOND;
/// Far longer than passes between writing a file and listing it.
const STRAY_GRACE: i64 = 86_400 * MICROS_PER_SECOND;

pub async fn remove_retired(repository: &Repository) -> anyhow::Result<()> {
    if !leases::standing(&mut *repository.store.reader().await?, leases::BACKUP).await?.is_empty() {
        return Ok(());
    }
    for path in db::event_files::retired_before(&repository.store, time::now() - RETIRED_GRACE).await? {
        remove(repository, &path.as_str().into()).await?;
        db::event_files::forget(&repository.store, &path).await?;
    }
    Ok(())
}

/// Those that a crash left between being written and being listed. A file that another installation wrote is left
/// alone, so that starting on the wrong database destroys nothing.
pub async fn remove_strays(repository: &Repository) -> anyhow::Result<()> {
    let listed = HashSet::<String>::from_iter(db::event_files::all_paths(&repository.store).await?);
    let mut files = repository.files.list(None);
    while let Some(file) = files.try_next().await? {
        let is_own = file.location.filename().is_some_and(|name| name.starts_with(&repository.id));
        if is_own
            && file.last_modified.timestamp_micros() < time::now() - STRAY_GRACE
            && !listed.contains(file.location.as_ref())
        {
            remove(repository, &file.location).await?;
        }
    }
    Ok(())
}

async fn remove(repository: &Repository, path: &Path) -> object_store::Result<()> {
    match repository.files.delete(path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        other => other,
    }
}
