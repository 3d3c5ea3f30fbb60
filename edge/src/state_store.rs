//! What the edge remembers beside its feeds: its name, what the core last told it, and its rules' state.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::EmbeddedBroker;
use citypro_crypto::cipher::Cipher;
use citypro_model::result::RuleVersion;
use citypro_runner::Checkpoints;
use citypro_runtime::blocking;
use redb::{Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, Table, TableDefinition};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database;
use crate::pause::PauseLock;

const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("pages");
const CHECKPOINT: &str = "checkpoint/";

type IsKept = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone)]
pub struct StateStore {
    path: PathBuf,
    cipher: Cipher,
    /// Closed after a failure, such as a full disk, since redb then takes no more until it is opened again.
    database: Arc<Mutex<Option<Database>>>,
    pause_lock: Arc<PauseLock>,
    /// Which rule versions' state is wanted, once that is known. One that is stopping may still try to save its own.
    is_kept: Arc<Mutex<Option<IsKept>>>,
    /// Last, so that the edge's folder stays locked until the database is closed.
    _cache: Arc<EmbeddedBroker>,
}

impl StateStore {
    pub fn open(folder: &Path, edge: &str, cipher: Cipher, cache: Arc<EmbeddedBroker>) -> anyhow::Result<Self> {
        // The folder holds rows that the agency has not let out.
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).with_context(|| folder.display().to_string())?;
        let pause_lock = Arc::new(PauseLock::open(folder)?);
        let state_store = Self {
            path: folder.join("notebook.v1.redb"),
            cipher,
            database: Arc::default(),
            pause_lock,
            is_kept: Arc::default(),
            _cache: cache,
        };
        let owner = state_store.get::<String>("name")?.unwrap_or_else(|| edge.to_owned());
        ensure!(
            owner == edge,
            "{} belongs to edge `{owner}`; give `{edge}` a folder of its own with --data",
            folder.display()
        );
        state_store.write("name", serde_json::to_vec(edge)?)?;
        Ok(state_store)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        Ok(self.read(key)?.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    pub async fn put(&self, key: &'static str, value: &(impl Serialize + Sync)) -> anyhow::Result<()> {
        let (state_store, json) = (self.clone(), serde_json::to_vec(value)?);
        blocking(move || state_store.write(key, json)).await
    }

    /// Drops the state of every rule version that `is_kept` does not claim.
    pub async fn keep_checkpoints(&self, is_kept: impl Fn(&str) -> bool + Send + Sync + 'static) -> anyhow::Result<()> {
        *self.is_kept.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(is_kept));
        let state_store = self.clone();
        blocking(move || {
            let has_dropped = state_store.edit(|entries| {
                let before = entries.len()?;
                entries.retain(|key, _| state_store.wants(key))?;
                Ok(entries.len()? < before)
            })?;
            if has_dropped { state_store.compact() } else { Ok(()) }
        })
        .await
    }

    fn wants(&self, key: &str) -> bool {
        let is_kept = self.is_kept.lock().unwrap_or_else(PoisonError::into_inner).clone();
        key.strip_prefix(CHECKPOINT).zip(is_kept).is_none_or(|(rule, is_kept)| is_kept(rule))
    }

    /// Copies what it holds to a new file, since redb leaves what was removed in its free pages.
    pub fn compact(&self) -> anyhow::Result<()> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let _guard = self.pause_lock.begin_write();
        let (old, path) =
            (slot.take().map_or_else(|| database::open(&self.path), Ok)?, self.path.with_extension("new"));
        fs::remove_file(&path).ok();
        let new = database::open(&path)?;
        let copying = new.begin_write()?;
        let mut entries = copying.open_table(ENTRIES)?;
        for entry in old.begin_read()?.open_table(ENTRIES)?.iter()? {
            let (name, value) = entry?;
            entries.insert(name.value(), value.value())?;
        }
        drop(entries);
        copying.commit()?;
        fs::rename(&path, &self.path)?;
        fs::File::open(self.path.with_file_name("."))?.sync_all()?;
        *slot = Some(new);
        Ok(())
    }

    fn read(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.edit(|entries| Ok(entries.get(key)?.and_then(|value| self.cipher.decrypt(value.value()))))
    }

    pub fn write(&self, key: &str, value: Vec<u8>) -> anyhow::Result<()> {
        let value = self.cipher.encrypt(&value)?;
        self.edit(|entries| entries.insert(key, &value[..]).map(drop))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Table<&str, &[u8]>) -> redb::Result<T>) -> anyhow::Result<T> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let _guard = self.pause_lock.begin_write();
        let database = slot.take().map_or_else(|| database::open(&self.path), Ok)?;
        let transaction = database.begin_write()?;
        let outcome = change(&mut transaction.open_table(ENTRIES)?)?;
        transaction.commit()?;
        *slot = Some(database);
        Ok(outcome)
    }
}

#[async_trait]
impl Checkpoints for StateStore {
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>> {
        let (state_store, key) = (self.clone(), format!("{CHECKPOINT}{rule}"));
        Ok(blocking(move || state_store.read(&key)).await?.map(Bytes::from))
    }

    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()> {
        let state_store = self.clone();
        blocking(move || {
            state_store.edit(|entries| {
                let named = checkpoints.iter().map(|(rule, state)| (format!("{CHECKPOINT}{rule}"), state));
                let mut wanted = named.filter(|(key, _)| state_store.wants(key));
                wanted.try_for_each(|(key, state)| {
                    entries.insert(&*key, &state_store.cipher.encrypt(state)?[..]).map(drop)
                })
            })
        })
        .await
    }
}
