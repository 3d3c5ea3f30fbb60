//! Where Parquet files and checkpoints are kept. The database holds the pointers to them.

use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;

/// A write returns only once it is synced, since a pointer to it is committed next.
pub fn in_folder(folder: &Path) -> std::io::Result<Arc<dyn ObjectStore>> {
    std::fs::create_dir_all(folder)?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)))
}
