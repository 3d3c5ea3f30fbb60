//! What a restore must not undo: erasures, and rights that have been taken away.
//!
//! The core keeps a sealed copy of them outside its database: beside the repository's files, and in each backup's folder
//! that it can still reach. A database that turns out to be older than that copy is cut down to it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use citypro_crypto::cipher::Cipher;
use citypro_crypto::keys::SigningKey;
use citypro_runtime::blocking;
use citypro_runtime::folder::write_private;
use citypro_store::{Counter, Store};
use object_store::{ObjectStore, ObjectStoreExt};

use crate::db::restrictions::Restrictions;
use crate::erasure::{self, Eraser};
use crate::error::{Error, Result};
use crate::identity::FIRST_USER;
use crate::registry::{Registry, edges};
use crate::repository::Repository;
use crate::{audit, db};

pub const RESTRICTIONS_FILE: &str = "restrictions.v1.sealed";
/// The setting that names the restore which filled the database.
pub const RESTORED_BY: &str = "restored by";
/// And the one that names the last restore after which the restrictions were read.
const FOLLOWED_AFTER: &str = "restrictions followed after";
const ACTOR: &str = "the core's start";

/// The file: its revision on a line, and then the sealed restrictions.
pub struct SealedRestrictions(pub Vec<u8>);

impl SealedRestrictions {
    pub async fn in_storage(files: &dyn ObjectStore) -> object_store::Result<Option<Self>> {
        match files.get(&RESTRICTIONS_FILE.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(Self(found?.bytes().await?.into()))),
        }
    }

    fn parts(&self) -> Option<(i64, &[u8])> {
        let (line, sealed) = self.0.split_at(self.0.iter().position(|byte| *byte == b'\n')?);
        Some((str::from_utf8(line).ok()?.parse().ok()?, &sealed[1..]))
    }

    pub fn revision(&self) -> Option<i64> {
        self.parts().map(|(revision, _)| revision)
    }
}

/// What this core last wrote, and where.
#[derive(Default)]
struct Written {
    content: Vec<u8>,
    file: Vec<u8>,
    revision: i64,
    folders: BTreeSet<String>,
}

pub struct RestrictionKeeper {
    store: Store,
    cipher: Cipher,
    repository: Arc<Repository>,
    registry: Arc<Registry>,
    eraser: Arc<Eraser>,
    written: tokio::sync::Mutex<Written>,
}

impl RestrictionKeeper {
    pub fn new(
        store: Store,
        key: &SigningKey,
        repository: Arc<Repository>,
        registry: Arc<Registry>,
        eraser: Arc<Eraser>,
    ) -> Self {
        let cipher = Cipher::new(Some(&blake3::Hash::from(key.derive("CityPro restrictions 1")).to_hex()));
        Self { store, cipher, repository, registry, eraser, written: tokio::sync::Mutex::default() }
    }

    /// Brings every copy up to date. It writes nothing if they are.
    pub async fn write_copies(&self) -> anyhow::Result<()> {
        let mut written = self.written.lock().await;
        // Until the storage has been read, its copy may be the later one, and must not be outranked.
        if written.content.is_empty() {
            self.follow_stored().await?;
        }
        let mut snapshot = self.store.snapshot().await?;
        let content = serde_json::to_vec(&db::restrictions::read(&self.store, &mut snapshot).await?)?;
        let folders = db::restrictions::backup_folders(&mut snapshot).await?;
        drop(snapshot);
        if content != written.content {
            // Read again under the counter's lock, so that of two cores' copies the later has the higher revision.
            let mut transaction = self.store.write().await?;
            let revision = Counter::Restrictions.raise(&mut transaction, 1).await?;
            let content = serde_json::to_vec(&db::restrictions::read(&self.store, &mut transaction).await?)?;
            transaction.commit().await?;
            let file = [format!("{revision}\n").into_bytes(), self.cipher.encrypt(&content)?].concat();
            *written = Written { content, file, revision, folders: BTreeSet::new() };
        }
        for folder in folders.into_iter().filter(|folder| !written.folders.contains(folder)).collect::<Vec<_>>() {
            let (path, file) = (PathBuf::from(&folder), written.file.clone());
            match blocking(move || tell_backup(&path, &file)).await {
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) => tracing::warn!(
                    "the backup in {folder} does not know of the latest erasures and revocations: {error}"
                ),
            }
            written.folders.insert(folder);
        }
        // Another core may have put an earlier one over it.
        if SealedRestrictions::in_storage(&*self.repository.files).await?.and_then(|stored| stored.revision())
            < Some(written.revision)
        {
            self.repository.require_writable().await?;
            self.repository.files.put(&RESTRICTIONS_FILE.into(), written.file.clone().into()).await?;
        }
        Ok(())
    }

    /// Alerts need no storage, so the core starts without reading it, unless this is its first start since a restore.
    pub async fn follow_at_start(&self) -> Result<()> {
        let restore = self.store.settled(RESTORED_BY).await?;
        let is_after_restore = restore != self.store.settled(FOLLOWED_AFTER).await?;
        if let Err(error) = SealedRestrictions::in_storage(&*self.repository.files).await {
            let cause = format!("after a restore, the core must read {RESTRICTIONS_FILE} before it starts: {error}");
            return if is_after_restore { Err(Error::Unavailable(cause)) } else { Ok(()) };
        }
        self.follow_stored().await?;
        if let Some(restore) = restore.filter(|_| is_after_restore) {
            citypro_store::resettle(&mut *self.store.writer().await?, FOLLOWED_AFTER, &restore).await?;
        }
        Ok(())
    }

    /// Cuts the database down to the copy in the storage, if that is the later of the two.
    async fn follow_stored(&self) -> Result<()> {
        let found = SealedRestrictions::in_storage(&*self.repository.files).await?;
        let Some((revision, sealed)) = found.as_ref().and_then(SealedRestrictions::parts) else { return Ok(()) };
        if revision <= Counter::Restrictions.current(&mut *self.store.reader().await?).await? {
            return Ok(());
        }
        let Some(content) = self.cipher.decrypt(sealed) else {
            tracing::warn!(
                "{RESTRICTIONS_FILE} is damaged or is another core's, so later erasures and revocations are not known"
            );
            self.repository.files.delete(&RESTRICTIONS_FILE.into()).await?;
            return Ok(());
        };
        let later: Restrictions = serde_json::from_slice(&content)?;
        for (key, edge) in &later.revoked_keys {
            edges::revoke_key(&self.registry, ACTOR, edge, key).await?;
        }
        let (tables, mut change) = (self.store.tables().await?, self.registry.begin(ACTOR).await?);
        let connection = change.connection();
        for grant in later.cut_down_rights(&tables, connection, FIRST_USER).await? {
            audit::record(connection, ACTOR, "revoke feed", &grant, None).await?;
        }
        later.cut_down_users(connection).await?;
        later.erase_again(&tables, connection).await?;
        let behind = revision - Counter::Restrictions.current(connection).await?;
        Counter::Restrictions.raise(connection, behind).await?;
        audit::record(
            connection,
            ACTOR,
            "follow restrictions",
            "the erasures and revocations since this database's time",
            None,
        )
        .await?;
        change.commit().await?;
        tracing::warn!(
            "the database is older than {RESTRICTIONS_FILE}, so later erasures and revocations have been applied to it"
        );
        if let Err(error) = erasure::finish_pending(&self.eraser).await {
            tracing::warn!("an erasure will be tried again: {error:#}");
        }
        Ok(())
    }
}

/// False if no backup is there now. It may be on a disk that will be back.
fn tell_backup(folder: &Path, file: &[u8]) -> std::io::Result<bool> {
    let is_there = folder.join("tables").is_dir();
    if is_there { write_private(&folder.join(RESTRICTIONS_FILE), file).map(|()| true) } else { Ok(false) }
}
