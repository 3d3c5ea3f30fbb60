//! The flag that names S3 storage, and the files that stand in for it.

use std::path::Path;
use std::sync::Arc;

use citypro_store::files;
use clap::Args;
use object_store::ObjectStore;

use crate::failure::Failure;

#[derive(Args)]
pub struct StorageOptions {
    /// S3-compatible storage, reached by the usual AWS_ variables [default: files in the data folder]
    #[arg(long, value_name = "s3://BUCKET[/PREFIX]", env = "CITYPRO_STORAGE")]
    storage: Option<String>,
}

impl StorageOptions {
    pub fn is_s3(&self) -> bool {
        self.storage.is_some()
    }

    pub async fn event_files(&self, core_folder: &Path) -> Result<Arc<dyn ObjectStore>, Failure> {
        Ok(self.shared_files("events").await?.map_or_else(|| files::in_folder(&core_folder.join("events")), Ok)?)
    }

    /// The folder of this name in `--storage`, if that is given.
    pub async fn shared_files(&self, folder: &str) -> Result<Option<Arc<dyn ObjectStore>>, Failure> {
        let Some(url) = &self.storage else { return Ok(None) };
        let location = url.strip_prefix("s3://").filter(|location| !location.is_empty());
        let location =
            location.ok_or_else(|| Failure::wrong("write --storage as s3://BUCKET or s3://BUCKET/PREFIX"))?;
        // The library would otherwise look for them at a cloud's metadata address, and wait there.
        if !std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
            return Err(Failure::wrong(
                "--storage needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_REGION for a machine's own role",
            ));
        }
        citypro_crypto::tls::choose_provider();
        let advice = "check AWS_ENDPOINT, AWS_REGION and the keys; an http:// endpoint needs AWS_ALLOW_HTTP=true";
        Ok(Some(
            files::on_s3(location, folder)
                .await
                .map_err(|cause| anyhow::anyhow!("cannot use {url}: {cause}\n  {advice}"))?,
        ))
    }
}
