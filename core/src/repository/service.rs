//! The files, with the database that lists them.

use std::sync::Arc;

use chrono_tz::Tz;
use citypro_crypto::random::random_hex;
use citypro_store::Store;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;
use object_store::ObjectStore;
use tokio::sync::watch;

use super::failed_writes::FailedWrites;
use super::marker;
use super::table::STORE_URL;
use super::verifying::FileVerifier;
use crate::db;

/// The most that one query may hold.
pub const QUERY_MEMORY_BYTES: usize = 512 << 20;

pub struct Repository {
    pub store: Store,
    pub files: Arc<dyn ObjectStore>,
    /// Starts the name of each file that this installation writes.
    pub(super) id: String,
    pub failed_writes: FailedWrites,
    /// Sent when a damaged file is sound again or gone, since an erasure may be waiting for it.
    pub(super) registry_changed: watch::Sender<()>,
}

impl Repository {
    pub async fn open(
        store: Store,
        files: Arc<dyn ObjectStore>,
        registry_changed: watch::Sender<()>,
    ) -> anyhow::Result<Self> {
        let id = store.settle("repository", &random_hex(4)?).await?;
        Ok(Self { store, files, id, failed_writes: FailedWrites::default(), registry_changed })
    }

    /// Refuses files of a later format, and storage that is not the repository's.
    pub async fn check(&self) -> anyhow::Result<()> {
        if let Some(path) = db::event_files::path_of_newer_format(&self.store).await? {
            return Err(citypro_runtime::FolderError::NewerFormat(path.into()).into());
        }
        marker::check(&self.store, &*self.files).await
    }

    pub async fn require_writable(&self) -> anyhow::Result<()> {
        marker::require_writable(&self.store, &*self.files).await
    }

    /// A session that can scan a [`StoredFeed`](super::StoredFeed), and shows times in this zone.
    pub fn query_context(&self, zone: Tz) -> anyhow::Result<SessionContext> {
        let context = citypro_sql::query_context(zone, QUERY_MEMORY_BYTES)?;
        context.register_object_store(ObjectStoreUrl::parse(STORE_URL)?.as_ref(), self.files.clone());
        Ok(context)
    }

    pub(super) fn verifier(&self) -> FileVerifier {
        FileVerifier { store: self.store.clone(), files: self.files.clone() }
    }
}
