//! Checks a whole backup, and then puts it in an empty installation. The database goes last, in one transaction.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::Context;
use citypro_model::result::RuleVersion;
use citypro_store::cluster::checkpoints;
use citypro_store::dump::{Row, Table};
use citypro_store::{SCHEMA_VERSION, Store, StoreError, Transaction};
use object_store::ObjectStoreExt;

use super::archive::{Archive, Manifest, create_private, is_empty, sync_folders};
use super::{CHECKPOINTS, DATA, EVENTS, Installation, TABLES};
use crate::failure::Failure;
use crate::server::database::OPERATOR;

const BYTES_AT_ONCE: usize = 4 << 20;
const ERASURES: &str = "erasures";

/// `later` is a backup whose erasures are carried out too.
pub async fn restore(folder: &Path, into: &Installation, later: Option<&Path>) -> Result<Manifest, Failure> {
    let (archive, later) = (Archive::open(folder)?, later.map(Archive::open).transpose()?);
    if let Some(newer) = archive.manifest.schema.filter(|schema| *schema > SCHEMA_VERSION) {
        return Err(StoreError::NewerSchema(newer).into());
    } else if !is_empty(&into.location.data) {
        return Err(Failure::wrong(format!(
            "{} is not empty; restore into a new --data",
            into.location.data.display()
        )));
    } else if archive.manifest.schema.is_some()
        && into.location.has_database()
        && into.location.connect().await?.is_in_use().await?
    {
        return Err(Failure::wrong("a core has used this database; restore into a new one"));
    }
    archive.verify("")?;
    later.iter().try_for_each(|later| later.verify(&format!("{TABLES}{ERASURES}")))?;

    archive.progress.reset();
    archive.progress.set_message("Restoring");
    let restoring = async {
        restore_data(&archive, &into.location.data)?;
        match archive.manifest.schema {
            Some(schema) => restore_core(&archive, schema, into, later.as_ref()).await,
            None => Ok(()),
        }
    };
    if let Err(failure) = restoring.await {
        // It was empty, and a core must not start on half of it.
        for part in ["core", "edges"] {
            fs::remove_dir_all(into.location.data.join(part)).ok();
        }
        return Err(failure);
    }
    Ok(archive.manifest)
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
) -> Result<(), Failure> {
    let repository = into.storage.event_files(&into.location.core_folder()).await?;
    for (name, source) in archive.under(EVENTS) {
        let bytes = fs::read(source)?;
        archive.progress.inc(bytes.len() as u64);
        repository.put(&name.into(), bytes.into()).await?;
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
    transaction.commit().await?;
    store.migrate_to(SCHEMA_VERSION).await?;
    let subject = format!("the backup of {}", archive.manifest.made_at.format("%F %T UTC"));
    Ok(citypro_core::record_in_audit(&store, OPERATOR, "restore", &subject).await?)
}

async fn load_tables(archive: &Archive, store: &Store, later: Option<&Archive>) -> anyhow::Result<Transaction> {
    let (tables, mut transaction) = (store.tables().await?, store.write().await?);
    for table in &tables {
        table.clear(&mut transaction).await?;
        load(archive, table, &mut transaction, |_| true).await?;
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
