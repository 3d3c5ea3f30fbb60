//! A worker's checkpoints, each committed only if the worker still holds its rule.
//!
//! Most are small, and go straight into the database, hundreds to a statement. A large one goes to a file of its own
//! first, if there is a place for files.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use citypro_model::result::RuleVersion;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_runner::{Checkpoints, Unreachable};
use citypro_store::Store;
use citypro_store::cluster::checkpoints::{self, Saved};
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

const LARGE_BYTES: usize = 256 << 10;
const FILE_SUFFIX: &str = ".state";
/// A file that nothing points to may be about to be committed, until it is this old.
const ORPHAN_AGE: i64 = 3600 * MICROS_PER_SECOND;

pub struct FencedCheckpoints {
    store: Store,
    files: Option<Arc<dyn ObjectStore>>,
    held: Mutex<HashMap<RuleVersion, Holding>>,
    /// With the epoch, this gives every file a name of its own, so no worker writes over one that is pointed to.
    files_written: AtomicU64,
    fenced: AtomicU64,
}

struct Holding {
    epoch: i64,
    /// The file that its last checkpoint is in.
    path: Option<String>,
}

impl FencedCheckpoints {
    pub fn new(store: Store, files: Option<Arc<dyn ObjectStore>>) -> Self {
        Self { store, files, held: Mutex::default(), files_written: AtomicU64::new(0), fenced: AtomicU64::new(0) }
    }

    /// The rules that this worker has, each with its placement's epoch.
    pub fn hold(&self, epochs: HashMap<RuleVersion, i64>) {
        let mut held = self.held();
        let holdings = epochs.into_iter().map(|(rule, epoch)| {
            let path = held.remove(&rule).and_then(|earlier| earlier.path);
            (rule, Holding { epoch, path })
        });
        *held = holdings.collect();
    }

    pub fn holds(&self, rule: &RuleVersion) -> bool {
        self.held().contains_key(rule)
    }

    /// How many checkpoints have been refused because their rule had changed hands.
    pub fn fenced(&self) -> u64 {
        self.fenced.load(Ordering::Relaxed)
    }

    /// One that cannot be deleted now is left for [`Self::sweep`].
    pub async fn delete_files(&self, paths: Vec<String>) {
        let Some(files) = &self.files else { return };
        for path in paths {
            files.delete(&path.as_str().into()).await.ok();
        }
    }

    /// Deletes what workers wrote and then died before they could commit or clear away.
    pub async fn sweep(&self, now: i64) -> anyhow::Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        let listed: Vec<ObjectMeta> = files.list(None).try_collect().await?;
        let in_use = checkpoints::files_in_use(&mut *self.store.pool().acquire().await?).await?;
        let old = listed.iter().filter(|file| file.last_modified < time::instant(now - ORPHAN_AGE));
        let orphans = old
            .map(|file| file.location.to_string())
            .filter(|path| path.ends_with(FILE_SUFFIX) && !in_use.contains(path));
        self.delete_files(orphans.collect()).await;
        Ok(())
    }

    async fn commit(&self, rows: Vec<(RuleVersion, i64, Saved)>) -> anyhow::Result<()> {
        let written: HashSet<String> = checkpoints::commit(&mut *self.store.writer().await?, &rows).await?;
        self.fenced.fetch_add((rows.len() - written.len()) as u64, Ordering::Relaxed);
        let unused = rows.into_iter().filter_map(|(rule, _, saved)| {
            let path = if let Saved::File(path) = saved { Some(path) } else { None };
            if written.contains(&rule.id) { self.note_path(&rule, path) } else { path }
        });
        self.delete_files(unused.collect()).await;
        Ok(())
    }

    /// Gives the one that it replaces.
    fn note_path(&self, rule: &RuleVersion, path: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.held().get_mut(rule)?.path, path)
    }

    fn held(&self) -> MutexGuard<'_, HashMap<RuleVersion, Holding>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Checkpoints for FencedCheckpoints {
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>> {
        let path = match checkpoints::load(&mut *self.store.pool().acquire().await?, rule).await? {
            None => return Ok(None),
            Some(Saved::Inline(state)) => return Ok(Some(state.into())),
            Some(Saved::File(path)) => path,
        };
        self.note_path(rule, Some(path.clone()));
        let advice = "give every worker the same --storage. If the file is lost, delete the rule and make it again";
        let unreachable = |cause, is_lasting| anyhow::Error::msg(Unreachable { cause, is_lasting });
        let Some(files) = &self.files else {
            return Err(unreachable(
                format!("its state is in the file {path}, and its worker has no --storage; {advice}"),
                true,
            ));
        };
        let read = async { files.get(&path.as_str().into()).await?.bytes().await };
        read.await.map(Some).map_err(|error| match error {
            object_store::Error::NotFound { .. } => {
                unreachable(format!("its state is in the file {path}, which its worker cannot find; {advice}"), true)
            }
            error => {
                tracing::warn!("reading checkpoint {path}: {error}");
                unreachable(
                    format!("its state in the file {path} cannot be read for now; its worker's log says why"),
                    false,
                )
            }
        })
    }

    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()> {
        let mut small = Vec::new();
        for (rule, state) in checkpoints {
            let Some(epoch) = self.held().get(&rule).map(|holding| holding.epoch) else { continue };
            match &self.files {
                _ if state.len() < LARGE_BYTES => small.push((rule, epoch, Saved::Inline(state.into()))),
                None => self.commit(vec![(rule, epoch, Saved::Inline(state.into()))]).await?,
                Some(files) => {
                    let path =
                        format!("{rule}.{epoch}.{}{FILE_SUFFIX}", self.files_written.fetch_add(1, Ordering::Relaxed));
                    files.put(&path.as_str().into(), state.into()).await?;
                    self.commit(vec![(rule, epoch, Saved::File(path))]).await?;
                }
            }
        }
        self.commit(small).await
    }
}
