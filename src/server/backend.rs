//! The broker, the database and the files that the core and the workers stand on.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use citypro_broker::embedded::DEFAULT_SEGMENT_BYTES;
use citypro_broker::folder_lock::FolderLock;
use citypro_broker::signing::random_bytes;
use citypro_broker::{Broker, EmbeddedBroker};
use citypro_cluster::{Settings, Worker};
use citypro_model::metrics::Sample;
use citypro_store::{Store, files};
use clap::Args;
use object_store::ObjectStore;

use super::{DEFAULT_DATA, KafkaOptions, Server, Tier};
use crate::failure::Failure;

pub const SQLITE_FILE: &str = "citypro.sqlite";
/// Who the audit log says it was. Whoever can reach the database is not signed in.
pub const OPERATOR: &str = "the command line";

#[derive(Args, Default)]
pub struct BackendOptions {
    #[command(flatten)]
    pub kafka: KafkaOptions,
    /// PostgreSQL [default: SQLite in the data folder]
    #[arg(long, value_name = "postgres://...", env = "CITYPRO_DATABASE", hide_env_values = true)]
    pub database: Option<String>,
    /// S3-compatible storage, reached by the usual AWS_ variables [default: files in the data folder]
    #[arg(long, value_name = "s3://BUCKET[/PREFIX]", env = "CITYPRO_STORAGE")]
    pub storage: Option<String>,
}

/// Where a command that starts no server finds the core's database.
#[derive(Args)]
pub struct Location {
    /// Where the core keeps its data
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// The core's PostgreSQL [default: SQLite in the data folder]
    #[arg(long, value_name = "postgres://...", env = "CITYPRO_DATABASE", hide_env_values = true)]
    database: Option<String>,
}

impl Location {
    pub fn folder(&self) -> PathBuf {
        self.data.join("core")
    }

    pub async fn store(&self) -> Result<Store, Failure> {
        // Opening it would make an empty one.
        if self.database.is_none() && !self.folder().join(SQLITE_FILE).exists() {
            let data = self.data.display();
            return Err(Failure::wrong(format!("{data} holds no core's database; give --data or --database")));
        }
        open_store(self.database.as_deref(), &self.folder()).await
    }
}

/// All the places where a city keeps something.
#[derive(Args)]
pub struct Installation {
    /// The data folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
    #[command(flatten)]
    pub backend: BackendOptions,
}

impl Installation {
    pub fn core_folder(&self) -> PathBuf {
        self.data.join("core")
    }

    pub fn has_database(&self) -> bool {
        self.backend.database.is_some() || self.core_folder().join(SQLITE_FILE).exists()
    }

    pub async fn connect(&self) -> Result<Store, Failure> {
        connect_store(self.backend.database.as_deref(), &self.core_folder()).await
    }
}

pub struct Backend {
    pub store: Store,
    pub broker: Arc<dyn Broker>,
    /// Whether workers in other processes can use it.
    pub is_shared: bool,
    /// In `--storage`, if that is given.
    checkpoints: Option<Arc<dyn ObjectStore>>,
}

/// Makes a folder that only this user can read, and keeps other processes out of it.
pub fn claim_folder(folder: &Path) -> anyhow::Result<FolderLock> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| folder.display().to_string())?;
    Ok(FolderLock::take(folder)?)
}

async fn open_store(database: Option<&str>, folder: &Path) -> Result<Store, Failure> {
    Ok(connect_store(database, folder).await?.migrated().await?)
}

/// It leaves the tables as they are.
pub async fn connect_store(database: Option<&str>, folder: &Path) -> Result<Store, Failure> {
    match database {
        Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
            Ok(Store::connect_postgres(url).await?)
        }
        Some(_) => Err(Failure::wrong("write --database as postgres://USER:PASSWORD@HOST:PORT/NAME")),
        None => Ok(Store::connect_sqlite(&folder.join(SQLITE_FILE)).await?),
    }
}

impl BackendOptions {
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
        citypro_edge::choose_tls_provider();
        let advice = "check AWS_ENDPOINT, AWS_REGION and the keys; an http:// endpoint needs AWS_ALLOW_HTTP=true";
        Ok(Some(
            files::on_s3(location, folder)
                .await
                .map_err(|cause| anyhow::anyhow!("cannot use {url}: {cause}\n  {advice}"))?,
        ))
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
        Ok(Self {
            is_shared: broker.is_kafka() && options.database.is_some(),
            checkpoints: options.shared_files("checkpoints").await?,
            store,
            broker,
        })
    }

    /// A worker with no name takes the one in its folder.
    pub fn host_worker(&self, mut settings: Settings, data: &Path, server: &mut Server) -> anyhow::Result<()> {
        let folder = data.join("cep");
        let lock = claim_folder(&folder)?;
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
        let worker = Arc::new(worker);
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
