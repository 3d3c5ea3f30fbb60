//! The broker, the database and the files that the core and the workers stand on.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use citypro_broker::embedded::DEFAULT_SEGMENT_BYTES;
use citypro_broker::folder_lock::FolderLock;
use citypro_broker::{Broker, EmbeddedBroker};
use citypro_cluster::Worker;
use citypro_model::metrics::Sample;
use citypro_store::{Store, files};
use clap::Args;

use super::{KafkaOptions, Server, Tier};
use crate::failure::Failure;

pub const SQLITE_FILE: &str = "citypro.sqlite";

#[derive(Args, Default)]
pub struct BackendOptions {
    #[command(flatten)]
    pub kafka: KafkaOptions,
    /// PostgreSQL [default: SQLite in the data folder]
    #[arg(long, value_name = "postgres://...", env = "CITYPRO_DATABASE", hide_env_values = true)]
    pub database: Option<String>,
}

pub struct Backend {
    pub store: Store,
    pub broker: Arc<dyn Broker>,
    /// Whether workers in other processes can use it.
    pub is_shared: bool,
}

/// Makes a folder that only this user can read, and keeps other processes out of it.
pub fn claim_folder(folder: &Path) -> anyhow::Result<FolderLock> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| folder.display().to_string())?;
    Ok(FolderLock::take(folder)?)
}

pub async fn open_store(database: Option<&str>, folder: &Path) -> Result<Store, Failure> {
    match database {
        Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
            Ok(Store::postgres(url).await?)
        }
        Some(_) => Err(Failure::wrong("write --database as postgres://USER:PASSWORD@HOST:PORT/NAME")),
        None => Ok(Store::sqlite(&folder.join(SQLITE_FILE)).await?),
    }
}

impl Backend {
    /// `folder` is used only for what `options` leave to the defaults.
    pub async fn open(options: &BackendOptions, folder: &Path) -> Result<Self, Failure> {
        let store = open_store(options.database.as_deref(), folder).await?;
        let broker: Arc<dyn Broker> = match options.kafka.connect()? {
            Some(kafka) => Arc::new(kafka),
            None => Arc::new(EmbeddedBroker::open(&folder.join("broker"), DEFAULT_SEGMENT_BYTES)?),
        };
        Ok(Self { is_shared: broker.is_kafka() && options.database.is_some(), store, broker })
    }

    pub fn host_worker(&self, data: &Path, server: &mut Server) -> anyhow::Result<()> {
        let folder = data.join("cep");
        let lock = claim_folder(&folder)?;
        let checkpoints = files::in_folder(&folder.join("checkpoints"))?;
        let worker =
            Arc::new(Worker::new(worker_id(folder.join("id"))?, self.store.clone(), self.broker.clone(), checkpoints));
        let stop = server.stop.clone();
        server.host(worker.clone(), async move {
            worker.run(&stop).await;
            drop(lock);
        });
        Ok(())
    }
}

fn worker_id(path: PathBuf) -> anyhow::Result<String> {
    if let Some(id) = fs::read_to_string(&path).ok().filter(|id| !id.is_empty()) {
        return Ok(id);
    }
    let id = format!("{:x}-{:x}", citypro_model::time::now(), std::process::id());
    fs::write(&path, &id).with_context(|| path.display().to_string())?;
    Ok(id)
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
