//! What the edge remembers beside its feeds: its name, what the core last told it, and its rules' state.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use citypro_crypto::cipher::Cipher;
use citypro_model::result::RuleVersion;
use citypro_runner::Checkpoints;
use citypro_runtime::blocking;
use redb::{Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, Table, TableDefinition};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database;
use crate::pause::Gate;

const PAGES: TableDefinition<&str, &[u8]> = TableDefinition::new("pages");
const CHECKPOINT: &str = "checkpoint/";

type IsKept = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Notebook {
    path: PathBuf,
    cipher: Cipher,
    /// Closed after a failure, such as a full disk, since redb then takes no more until it is opened again.
    database: Arc<Mutex<Option<Database>>>,
    gate: Arc<Gate>,
    /// Which rule versions' state is wanted, once that is known. One that is stopping may still try to save its own.
    is_kept: Arc<Mutex<Option<IsKept>>>,
}

impl Notebook {
    pub fn open(folder: &Path, edge: &str, cipher: Cipher) -> anyhow::Result<Self> {
        // The folder holds rows that the agency has not let out.
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).with_context(|| folder.display().to_string())?;
        let gate = Arc::new(Gate::open(folder)?);
        let notebook = Self {
            path: folder.join("notebook.v1.redb"),
            cipher,
            database: Arc::default(),
            gate,
            is_kept: Arc::default(),
        };
        let owner = notebook.recall::<String>("name")?.unwrap_or_else(|| edge.to_owned());
        ensure!(
            owner == edge,
            "{} belongs to edge `{owner}`; give `{edge}` a folder of its own with --data",
            folder.display()
        );
        notebook.write("name", serde_json::to_vec(edge)?)?;
        Ok(notebook)
    }

    pub fn recall<T: DeserializeOwned>(&self, page: &str) -> anyhow::Result<Option<T>> {
        Ok(self.read(page)?.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    pub async fn note(&self, page: &'static str, value: &(impl Serialize + Sync)) -> anyhow::Result<()> {
        let (notebook, json) = (self.clone(), serde_json::to_vec(value)?);
        blocking(move || notebook.write(page, json)).await
    }

    /// Drops the state of every rule version that `is_kept` does not claim.
    pub async fn keep_checkpoints(&self, is_kept: impl Fn(&str) -> bool + Send + Sync + 'static) -> anyhow::Result<()> {
        *self.is_kept.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(is_kept));
        let notebook = self.clone();
        blocking(move || {
            let has_dropped = notebook.edit(|pages| {
                let before = pages.len()?;
                pages.retain(|page, _| notebook.wants(page))?;
                Ok(pages.len()? < before)
            })?;
            if has_dropped { notebook.drop_old_pages() } else { Ok(()) }
        })
        .await
    }

    fn wants(&self, page: &str) -> bool {
        let is_kept = self.is_kept.lock().unwrap_or_else(PoisonError::into_inner).clone();
        page.strip_prefix(CHECKPOINT).zip(is_kept).is_none_or(|(rule, is_kept)| is_kept(rule))
    }

    /// Copies what it holds to a new file, since redb leaves what was removed in its free pages.
    pub fn drop_old_pages(&self) -> anyhow::Result<()> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let _passing = self.gate.pass();
        let (old, path) =
            (slot.take().map_or_else(|| database::open(&self.path), Ok)?, self.path.with_extension("new"));
        fs::remove_file(&path).ok();
        let new = database::open(&path)?;
        let copying = new.begin_write()?;
        let mut pages = copying.open_table(PAGES)?;
        for page in old.begin_read()?.open_table(PAGES)?.iter()? {
            let (name, value) = page?;
            pages.insert(name.value(), value.value())?;
        }
        drop(pages);
        copying.commit()?;
        fs::rename(&path, &self.path)?;
        fs::File::open(self.path.with_file_name("."))?.sync_all()?;
        *slot = Some(new);
        Ok(())
    }

    fn read(&self, page: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.edit(|pages| Ok(pages.get(page)?.and_then(|value| self.cipher.decrypt(value.value()))))
    }

    pub fn write(&self, page: &str, value: Vec<u8>) -> anyhow::Result<()> {
        let value = self.cipher.encrypt(&value)?;
        self.edit(|pages| pages.insert(page, &value[..]).map(drop))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Table<&str, &[u8]>) -> redb::Result<T>) -> anyhow::Result<T> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let _passing = self.gate.pass();
        let database = slot.take().map_or_else(|| database::open(&self.path), Ok)?;
        let transaction = database.begin_write()?;
        let outcome = change(&mut transaction.open_table(PAGES)?)?;
        transaction.commit()?;
        *slot = Some(database);
        Ok(outcome)
    }
}

#[async_trait]
impl Checkpoints for Notebook {
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>> {
        let (notebook, page) = (self.clone(), format!("{CHECKPOINT}{rule}"));
        Ok(blocking(move || notebook.read(&page)).await?.map(Bytes::from))
    }

    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()> {
        let notebook = self.clone();
        blocking(move || {
            notebook.edit(|pages| {
                let named = checkpoints.iter().map(|(rule, state)| (format!("{CHECKPOINT}{rule}"), state));
                let mut wanted = named.filter(|(page, _)| notebook.wants(page));
                wanted
                    .try_for_each(|(page, state)| pages.insert(&*page, &notebook.cipher.encrypt(state)?[..]).map(drop))
            })
        })
        .await
    }
}
