//! Checks a whole backup, and then puts it in an empty installation. The database goes last, in one transaction.
//!
//! No server starts on the data folder until all is done, and a restore that was cut short can be run again.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::Context;
use citypro_core::{RESTORED_BY, RESTRICTIONS_FILE, SealedRestrictions};
use citypro_model::result::RuleVersion;
use citypro_store::cluster::checkpoints;
use citypro_store::dump::{Row, Table};
use citypro_store::{SCHEMA_VERSION, Store, StoreError, Transaction};
use object_store::ObjectStoreExt;

use super::archive::{Archive, Manifest, create_private, is_empty, sync_folders};
use super::attempt::Attempt;
use super::{CHECKPOINTS, DATA, EVENTS, Installation, TABLES};
use crate::failure::Failure;
use crate::server::database::OPERATOR;
use crate::server::unfinished_restore;

const BYTES_AT_ONCE: usize = 4 << 20;
const ERASURES: &str = "erasures";

/// `later` is a backup whose erasures and revocations are carried out too.
pub async fn restore(folder: &Path, into: &Installation, later: Option<&Path>) -> Result<Manifest, Failure> {
    let (archive, later) = (Archive::open(folder)?, later.map(Archive::open).transpose()?);
    if let Some(newer) = archive.manifest.schema.filter(|schema| *schema > SCHEMA_VERSION) {
        return Err(StoreError::NewerSchema(newer).into());
    } else if !is_empty(&into.location.data) && !unfinished_restore::marker(&into.location.data).exists() {
        return Err(Failure::wrong(format!(
            "{} is not empty; restore into a new --data",
            into.location.data.display()
        )));
    }
    let attempt = Attempt::begin(&into.location.data, &archive.manifest)?;
    let filled = match check(&archive, into, later.as_ref(), &attempt).await {
        Ok(filled) => filled,
        Err(failure) => {
            attempt.withdraw();
            return Err(failure);
        }
    };

    archive.progress.reset();
    archive.progress.set_message("Restoring");
    if let Some(store) = filled {
        finish_core(&archive, &store).await?;
    } else {
        attempt.clear()?;
        restore_data(&archive, &into.location.data)?;
        if let Some(schema) = archive.manifest.schema {
            let store = restore_core(&archive, schema, into, later.as_ref(), &attempt).await?;
            finish_core(&archive, &store).await?;
        }
    }
    attempt.finish()?;
    Ok(archive.manifest)
}

/// Gives the database if an earlier attempt has filled it. SQLite is in the data folder, and is made anew with that.
async fn check(
    archive: &Archive,
    into: &Installation,
    later: Option<&Archive>,
    attempt: &Attempt,
) -> Result<Option<Store>, Failure> {
    if archive.manifest.schema.is_some() && into.location.database.is_postgres() {
        let store = into.location.connect().await?;
        if store.is_in_use().await? {
            let is_own = store.settled(RESTORED_BY).await?.as_ref() == Some(&attempt.id);
            let refusal = || Failure::wrong("a core has used this database; restore into a new one");
            return is_own.then_some(Some(store)).ok_or_else(refusal);
        }
    }
    archive.verify("")?;
    later.iter().try_for_each(|later| later.verify(&format!("{TABLES}{ERASURES}")))?;
    Ok(None)
}

fn restore_data(archive: &Archive, data: &Path) -> anyhow::Result<()> {
    for (name, source) in archive.under(DATA) {
        let target = data.join(name);
        let mut file = create_private(&target)?;
        let copied = io::copy(&mut File::open(source)?, &mut file).and_then(|bytes| file.sync_all().map(|()| bytes));
        archive.progress.inc(copied.with_context(|| target.display().to_string())?);
    }
    sync_folders(data)
}

async fn restore_core(
    archive: &Archive,
    schema: i64,
    into: &Installation,
    later: Option<&Archive>,
    attempt: &Attempt,
) -> Result<Store, Failure> {
    let repository = into.storage.event_files(&into.location.core_folder()).await?;
    for (name, source) in archive.under(EVENTS) {
        let bytes = fs::read(source)?;
        archive.progress.inc(bytes.len() as u64);
        repository.put(&name.into(), bytes.into()).await?;
    }

    let copies = [Some(archive), later].into_iter().flatten().map(|backup| backup.path(RESTRICTIONS_FILE));
    let mut known =
        Vec::from_iter(copies.filter(|copy| copy.exists()).map(|copy| fs::read(copy).map(SealedRestrictions)));
    known.extend(SealedRestrictions::in_storage(&*repository).await?.map(Ok));
    // The core cuts the database down to these when it starts.
    if let Some(latest) =
        known.into_iter().collect::<io::Result<Vec<_>>>()?.into_iter().max_by_key(SealedRestrictions::revision)
    {
        repository.put(&RESTRICTIONS_FILE.into(), latest.0.into()).await?;
    }

    let (store, kafka) = (into.location.connect().await?, into.kafka.connect()?);
    store.migrate_to(schema).await?;
    let mut transaction = load_tables(archive, &store, later).await?;
    for (name, source) in archive.under(CHECKPOINTS) {
        let (id, version) = name.split_once('/').context("a checkpoint is misnamed")?;
        let rule = RuleVersion { id: id.into(), version: version.parse()? };
        checkpoints::put_inline(&mut transaction, &rule, &fs::read(source)?).await?;
    }
    if let Some(kafka) = kafka {
        for topic in citypro_core::start_over_on_lost_topics(&mut transaction, &kafka).await? {
            archive.progress.suspend(|| eprintln!("warning: Kafka has lost {topic}, so it is read from its start"));
        }
    }
    citypro_store::resettle(&mut transaction, RESTORED_BY, &attempt.id).await?;
    transaction.commit().await?;
    Ok(store)
}

async fn finish_core(archive: &Archive, store: &Store) -> Result<(), Failure> {
    store.migrate_to(SCHEMA_VERSION).await?;
    let listed = citypro_core::listed_event_files(&mut *store.pool().acquire().await?).await?;
    for file in listed.iter().filter(|file| !archive.manifest.files.contains_key(&format!("{EVENTS}{}", file.path))) {
        let damaged = file.damaged("it was left out of the backup");
        damaged.set_aside(store).await?;
        archive.progress.suspend(|| eprintln!("warning: {damaged}"));
    }
    let subject = format!("the backup of {}", archive.manifest.made_at.format("%F %T UTC"));
    Ok(citypro_core::record_in_audit(store, OPERATOR, "restore", &subject).await?)
}

async fn load_tables(archive: &Archive, store: &Store, later: Option<&Archive>) -> anyhow::Result<Transaction> {
    let (tables, mut transaction) = (store.tables().await?, store.write().await?);
    for table in &tables {
        table.clear(&mut transaction).await?;
        load(archive, table, &mut transaction, |_| table.name != "sessions").await?;
    }
    if let Some((later, erasures)) = later.zip(tables.iter().find(|table| table.name == ERASURES)) {
        let feeds = rows_of(archive, "feeds")?.map(|feed| Ok(feed?.0["name"].take()));
        let feeds = feeds.collect::<anyhow::Result<Vec<_>>>()?;
        // The core carries out those that are not done when it starts.
        let undone = |erasure: &mut Row| {
            erasure.insert("is_done".into(), 0.into());
            erasure.get("feed").is_some_and(|feed| feeds.contains(feed))
        };
        load(later, erasures, &mut transaction, undone).await?;
    }
    Ok(transaction)
}

/// `admit` may change a row, or leave it out.
async fn load(
    archive: &Archive,
    table: &Table,
    transaction: &mut Transaction,
    admit: impl Fn(&mut Row) -> bool,
) -> anyhow::Result<()> {
    let (mut run, mut run_bytes) = (Vec::new(), 0);
    for row in rows_of(archive, &table.name)? {
        let (mut row, bytes) = row?;
        run.extend(admit(&mut row).then_some(row));
        run_bytes += bytes;
        if run_bytes >= BYTES_AT_ONCE {
            table.insert(transaction, &std::mem::take(&mut run)).await?;
            archive.progress.inc(std::mem::take(&mut run_bytes) as u64);
        }
    }
    table.insert(transaction, &run).await.with_context(|| format!("the table `{}`", table.name))
}

/// Each with its length.
fn rows_of(archive: &Archive, table: &str) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(Row, usize)>>> {
    let path = archive.path(&format!("{TABLES}{table}.jsonl"));
    let lines = BufReader::new(File::open(&path).with_context(|| path.display().to_string())?).lines();
    Ok(lines.map(|line| {
        let line = line?;
        Ok((serde_json::from_str(&line)?, line.len()))
    }))
}
