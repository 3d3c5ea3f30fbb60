//! Where Parquet files and checkpoints are kept. The database holds the pointers to them.

use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::client::SpawnedReqwestConnector;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;

/// A write returns only once it is synced, since a pointer to it is committed next.
pub fn in_folder(folder: &Path) -> std::io::Result<Arc<dyn ObjectStore>> {
    let named = |error: std::io::Error| std::io::Error::new(error.kind(), format!("{}: {error}", folder.display()));
    std::fs::create_dir_all(folder).map_err(named)?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)))
}

/// `location` is `BUCKET` or `BUCKET/PREFIX`. The server and the credentials come from the usual `AWS_` variables.
pub async fn on_s3(location: &str, folder: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
    // A query has a runtime of its own, which a pooled connection would not outlive.
    let connector = SpawnedReqwestConnector::new(tokio::runtime::Handle::current());
    let bucket = AmazonS3Builder::from_env().with_bucket_name(bucket).with_http_connector(connector).build()?;
    let files = PrefixStore::new(bucket, format!("{prefix}/{folder}"));
    // So that a wrong bucket or key shows now, and not with the first row.
    files.list_with_delimiter(Some(&"-".into())).await?;
    Ok(Arc::new(files))
}
