//! Copies each part after those that depend on it: the database, checkpoints, edges, and last the embedded log.
//!
//! So whatever one part takes to have been passed on is in a later one, and a restore is like a start after a crash.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use citypro_core::{DamagedFile, FileVerifier, ListedFile, RESTRICTIONS_FILE, SealedRestrictions, Verification};
use citypro_edge::Pause;
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_runtime::folder::write_private;
use citypro_store::cluster::checkpoints::{self, Saved};
use citypro_store::{SCHEMA_VERSION, Store, StoreError, files, leases};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio_util::task::AbortOnDropHandle;

use super::archive::{Archive, Manifest, files_under, is_empty};
use super::{CHECKPOINTS, DATA, EVENTS, Installation, TABLES};
use crate::failure::Failure;
use crate::server::database::OPERATOR;
use crate::server::lost_database::open_unless_lost;
use crate::server::platform::{AUDIT_CHECKPOINT_FILE, KEY_FILE};
use crate::server::unfinished_restore;

const LEASE: Duration = Duration::from_secs(60);
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// A worker may replace a checkpoint between its being looked up and being read.
const CHECKPOINT_ATTEMPTS: usize = 10;

/// Also gives the files that it left out. One damaged file must not leave a city with no backup of the rest.
pub async fn take(from: &Installation, folder: &Path) -> Result<(Manifest, Vec<DamagedFile>), Failure> {
    unfinished_restore::refuse(&from.location.data)?;
    let (data, has_core) = (&from.location.data, from.location.has_database());
    if !is_empty(folder) {
        return Err(Failure::wrong(format!(
            "{} is not empty; each backup needs a folder of its own",
            folder.display()
        )));
    } else if !has_core && is_empty(&data.join("edges")) {
        return Err(Failure::wrong(format!("{} holds no core and no edge; give --data", data.display())));
    } else if has_core && !from.location.core_folder().join(KEY_FILE).exists() {
        return Err(Failure::wrong(format!("{} lacks the core's key; give the core's own --data", data.display())));
    }
    if !has_core {
        let archive = Archive::begin(folder)?;
        copy_edges_and_log(&archive, data)?;
        return Ok((archive.finish()?, Vec::new()));
    }

    let store = open_unless_lost(data, &from.location.database, Some(&from.storage)).await?;
    let schema = store.schema_version().await?.context("no core has used this database")?;
    if schema > SCHEMA_VERSION {
        return Err(StoreError::NewerSchema(schema).into());
    }
    let mut archive = Archive::begin(folder)?;
    archive.manifest.schema = Some(schema);
    citypro_core::record_in_audit(&store, OPERATOR, "back up", &folder.display().to_string()).await?;
    if schema == SCHEMA_VERSION {
        citypro_core::note_backup_folder(&store, &std::path::absolute(folder)?).await?;
    }
    let lease = format!("{} {}", leases::BACKUP, time::now());
    let renewing = keep_holding(store.clone(), lease.clone()).await?;
    let own_files = [KEY_FILE, AUDIT_CHECKPOINT_FILE].map(|file| (format!("core/{file}"), u64::MAX));
    copy_from_data(&archive, data, own_files.into())?;
    let (events, large_states) = copy_database(&archive, &store).await?;

    let own = || files::in_folder(&data.join("cep/checkpoints"));
    for rule in large_states {
        let files = from.storage.shared_files("checkpoints").await?.map_or_else(own, Ok)?;
        archive.add(
            &format!("{CHECKPOINTS}{}/{}", rule.id, rule.version),
            &read_state(&store, &files, &rule).await?[..],
        )?;
    }
    copy_edges_and_log(&archive, data)?;
    let verifier =
        FileVerifier { store: store.clone(), files: from.storage.event_files(&from.location.core_folder()).await? };
    let damaged = copy_events(&archive, &verifier, &events).await?;
    // Earlier tables have no place for it.
    for file in damaged.iter().filter(|_| schema == SCHEMA_VERSION) {
        file.set_aside(&store).await?;
    }
    drop(renewing);
    leases::release(&mut *store.pool().acquire().await?, &lease, OPERATOR).await?;
    let manifest = archive.finish()?;
    // Not in the manifest, since the core goes on replacing it. One that it has already put there is no older.
    let restrictions = folder.join(RESTRICTIONS_FILE);
    if let Some(known) = SealedRestrictions::in_storage(&*verifier.files).await?.filter(|_| !restrictions.exists()) {
        write_private(&restrictions, &known.0)?;
    }
    Ok((manifest, damaged))
}

async fn copy_events(
    archive: &Archive,
    verifier: &FileVerifier,
    files: &[ListedFile],
) -> anyhow::Result<Vec<DamagedFile>> {
    let mut damaged = Vec::new();
    for file in files {
        match verifier.verify(file).await? {
            Verification::Sound(bytes) => archive.add(&format!("{EVENTS}{}", file.path), &bytes[..])?,
            Verification::Damaged(file) => damaged.push(file),
            Verification::Retired => bail!("{} was deleted meanwhile; back up again", file.path),
        }
    }
    Ok(damaged)
}

/// Has the core keep the files that it replaces.
async fn keep_holding(store: Store, lease: String) -> anyhow::Result<AbortOnDropHandle<()>> {
    hold(&store, &lease).await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            // If it lapses and a file goes, copying that file fails.
            hold(&store, &lease).await.ok();
        }
    })))
}

async fn hold(store: &Store, lease: &str) -> anyhow::Result<()> {
    Ok(leases::hold(&mut *store.pool().acquire().await?, lease, OPERATOR, LEASE).await.map(drop)?)
}

/// Gives the event files that it lists, and the rules whose state is in a file.
async fn copy_database(archive: &Archive, store: &Store) -> anyhow::Result<(Vec<ListedFile>, Vec<RuleVersion>)> {
    let (tables, mut snapshot) = (store.tables().await?, store.snapshot().await?);
    for table in tables {
        let mut file = archive.create(&format!("{TABLES}{}.jsonl", table.name))?;
        // A restore made as a drill must not write into the backups of the city that is still running.
        if table.name == "backup_folders" {
            continue;
        }
        let mut rows = table.rows(&mut snapshot);
        while let Some(row) = rows.try_next().await? {
            let line = serde_json::to_string(&row)?;
            writeln!(file, "{line}")?;
            archive.progress.inc(line.len() as u64);
        }
        file.flush()?;
    }
    Ok((citypro_core::listed_event_files(&mut snapshot).await?, checkpoints::kept_in_files(&mut snapshot).await?))
}

/// The latest. One that is newer than the copy of the database does as well, since its results are in the broker.
async fn read_state(store: &Store, files: &Arc<dyn ObjectStore>, rule: &RuleVersion) -> anyhow::Result<Vec<u8>> {
    for _ in 0..CHECKPOINT_ATTEMPTS {
        match checkpoints::load(&mut *store.pool().acquire().await?, rule).await? {
            None => bail!("a rule was changed or deleted meanwhile; back up again"),
            Some(Saved::Inline(state)) => return Ok(state),
            Some(Saved::File(path)) => match files.get(&path.into()).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => return Ok(found?.bytes().await?.into()),
            },
        }
    }
    bail!("the checkpoint of rule {rule} is not to be found; check --storage and --data")
}

/// The log is cut while the edges stand still. It then has all that they have let go of, and nothing that they would
/// read from their sources again.
fn copy_edges_and_log(archive: &Archive, data: &Path) -> anyhow::Result<()> {
    let edges = fs::read_dir(data.join("edges")).into_iter().flatten().flatten().map(|edge| edge.path());
    let pauses = edges.filter(|edge| edge.is_dir()).map(|edge| Pause::take(&edge)).collect::<Result<Vec<_>, _>>()?;
    let mut of_edges = files_under(data, "edges")?;
    let is_of_this_machine =
        |name: &str| name.ends_with("lock") || name.ends_with(crate::server::restart::STARTED_FILE);
    of_edges.retain(|name, _| !is_of_this_machine(name) && name.split('/').nth(4) != Some("scratch"));
    copy_from_data(archive, data, of_edges)?;
    let log = files_under(data, "core/broker")?;
    drop(pauses);
    copy_from_data(archive, data, log)
}

/// Takes so many bytes of each file. One that has gone had been sent or had expired.
fn copy_from_data(archive: &Archive, data: &Path, files: BTreeMap<String, u64>) -> anyhow::Result<()> {
    for (name, bytes) in files {
        match File::open(data.join(&name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            file => archive.add(&format!("{DATA}{name}"), file.with_context(|| name.clone())?.take(bytes))?,
        }
    }
    Ok(())
}
