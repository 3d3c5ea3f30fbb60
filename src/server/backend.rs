//! The broker, the database and the files that the core and the workers stand on.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use citypro_broker::embedded::DEFAULT_SEGMENT_BYTES;
use citypro_broker::{Broker, EmbeddedBroker};
use citypro_cluster::{Settings, Worker};
use citypro_crypto::random::random_bytes;
use citypro_runtime::folder::FolderLock;
use citypro_store::{Store, files};
use citypro_telemetry::Sample;
use clap::Args;
use object_store::ObjectStore;

use super::database::DatabaseOptions;
use super::storage::StorageOptions;
use super::{KafkaOptions, Server, Tier};
use crate::failure::Failure;

#[derive(Args)]
pub struct BackendOptions {
    #[command(flatten)]
    pub kafka: KafkaOptions,
    #[command(flatten)]
    pub database: DatabaseOptions,
    #[command(flatten)]
    pub storage: StorageOptions,
}

pub struct Backend {
    pub store: Store,
    pub broker: Arc<dyn Broker>,
    /// Whether workers in other processes can use it.
    pub is_shared: bool,
    /// In `--storage`, if that is given.
    checkpoints: Option<Arc<dyn ObjectStore>>,
}

impl Backend {
    /// `folder` is used only for what `options` leave to the defaults.
    pub async fn open(options: &BackendOptions, folder: &Path) -> Result<Self, Failure> {
        Self::on(options.database.connect(folder).await?, options, folder).await
    }

    /// As [`Self::open`], with the database already connected.
    pub async fn on(store: Store, options: &BackendOptions, folder: &Path) -> Result<Self, Failure> {
        let store = store.migrated().await?;
        let broker: Arc<dyn Broker> = match options.kafka.connect()? {
            Some(kafka) => Arc::new(kafka),
            None => Arc::new(EmbeddedBroker::open(&folder.join("broker"), DEFAULT_SEGMENT_BYTES)?),
        };
        Ok(Self {
            is_shared: broker.is_kafka() && options.database.is_postgres(),
            checkpoints: options.storage.shared_files("checkpoints").await?,
            store,
            broker,
        })
    }

    /// A worker with no name takes the one in its folder.
    pub fn host_worker(&self, mut settings: Settings, data: &Path, server: &mut Server) -> anyhow::Result<()> {
        let folder = data.join("cep");
        let lock = FolderLock::take(&folder)?;
        if settings.name.is_empty() {
            settings.name = worker_name(folder.join("name"))?;
        }
        // A worker's own folder will do only if no other worker can join.
        let files = match self.checkpoints.clone() {
            None if !self.is_shared => Some(files::in_folder(&folder.join("checkpoints"))?),
            shared => shared,
        };
        let (worker, stop) =
            (Worker::new(settings, self.store.clone(), self.broker.clone(), files)?, server.stop.clone());
        let worker = Arc::new(worker.with_crash_log_in(&folder));
        server.watch(worker.clone());
        server.spawn(async move {
            let _lock = lock;
            worker.run(&stop).await
        });
        Ok(())
    }
}

fn worker_name(path: PathBuf) -> anyhow::Result<String> {
    if let Some(name) = fs::read_to_string(&path).ok().filter(|name| !name.is_empty()) {
        return Ok(name);
    }
    let name = format!("worker-{:08x}", u32::from_le_bytes(random_bytes()?));
    fs::write(&path, &name).with_context(|| path.display().to_string())?;
    Ok(name)
}

#[async_trait]
impl Tier for Worker {
    async fn is_ready(&self) -> bool {
        Worker::is_ready(self).await
    }

    async fn metrics(&self) -> Vec<Sample> {
        Worker::metrics(self)
    }
}
