//! Removes files that no longer count. They hold rows that retention and erasure would otherwise never reach.

use std::collections::HashSet;

use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::leases;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use crate::Core;

/// Longer than a query may run.
pub const RETIRED_GRACE: i64 = 120 * MICROS_PER_SECOND;
/// Far longer than passes between writing a file and listing it.
const STRAY_GRACE: i64 = 86_400 * MICROS_PER_SECOND;

pub async fn remove_retired(core: &Core) -> anyhow::Result<()> {
    if !leases::standing(&mut *core.store.pool().acquire().await?, leases::BACKUP).await?.is_empty() {
        return Ok(());
    }
    let query = sqlx::query_scalar::<_, String>("SELECT path FROM event_files WHERE retired_at < $1");
    for path in query.bind(time::now() - RETIRED_GRACE).fetch_all(core.store.pool()).await? {
        remove(core, &path.as_str().into()).await?;
        sqlx::query("DELETE FROM event_files WHERE path = $1")
            .bind(path)
            .execute(&mut *core.store.writer().await?)
            .await?;
    }
    Ok(())
}

/// Those that a crash left between being written and being listed. A file that another installation wrote is left
/// alone, so that starting on the wrong database destroys nothing.
pub async fn remove_strays(core: &Core) -> anyhow::Result<()> {
    let listed: Vec<String> = sqlx::query_scalar("SELECT path FROM event_files").fetch_all(core.store.pool()).await?;
    let (listed, mut files) = (HashSet::<String>::from_iter(listed), core.files.list(None));
    while let Some(file) = files.try_next().await? {
        let is_own = file.location.filename().is_some_and(|name| name.starts_with(&core.repository_id));
        if is_own
            && file.last_modified.timestamp_micros() < time::now() - STRAY_GRACE
            && !listed.contains(file.location.as_ref())
        {
            remove(core, &file.location).await?;
        }
    }
    Ok(())
}

async fn remove(core: &Core, path: &Path) -> object_store::Result<()> {
    match core.files.delete(path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        other => other,
    }
}
