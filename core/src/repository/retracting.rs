//! Removes the rows of loads that their edges have taken back, but for those that pass to other loads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use arrow::compute::{filter_record_batch, is_not_null};
use arrow::datatypes::UInt64Type;
use bytes::Bytes;
use citypro_broker::envelope::{Change, Retraction, Transfer};
use citypro_formats::row_keys;
use citypro_model::Contract;
use citypro_model::contract::OnRepeat;
use citypro_runtime::blocking;
use citypro_store::json;
use serde::{Deserialize, Serialize};

use super::files::{self, FileWriter};
use super::rewriting::{self, Edit, Rewritten};
use super::schema::{received_at, stored_schema};
use super::service::Repository;
use crate::damage::DamagedFile;
use crate::db;
use crate::db::event_files::{EventFile, ListedFile};

type Key = [u8; 16];
/// When a version of a row was received, and its sequence number.
type Receipt = (i64, u64);

#[derive(Clone, Serialize, Deserialize)]
pub struct RetractedLoad {
    pub edge: String,
    pub load: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
}

/// Several, in the order in which they came.
struct Retractions(Vec<(String, Retraction)>);

fn column<'a>(rows: &'a RecordBatch, name: &str) -> anyhow::Result<&'a ArrayRef> {
    rows.column_by_name(name).with_context(|| format!("stored rows lack `{name}`"))
}

fn with_column(rows: &RecordBatch, name: &str, values: ArrayRef) -> anyhow::Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    columns[rows.schema_ref().index_of(name)?] = values;
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

impl Retractions {
    fn new(loads: &[RetractedLoad]) -> Self {
        let with_prefix = |RetractedLoad { edge, load, transfer }| (format!("{edge}@"), Retraction { load, transfer });
        Self(loads.iter().cloned().map(with_prefix).collect())
    }

    /// Each row's load afterwards, or null if the row is removed.
    fn loads_after(&self, rows: &RecordBatch) -> anyhow::Result<UInt64Array> {
        let origins = column(rows, "_origin")?.as_string::<i32>();
        let loads = column(rows, "_load")?.as_primitive::<UInt64Type>();
        let sequences = column(rows, "_sequence")?.as_primitive::<UInt64Type>();
        let load_after = |row| {
            let mut of_edge = self.0.iter().filter(|(prefix, _)| origins.value(row).starts_with(prefix));
            let load = if loads.is_valid(row) { loads.value(row) } else { 0 };
            of_edge.try_fold(load, |load, (_, retraction)| retraction.load_after(load, sequences.value(row)))
        };
        Ok((0..rows.num_rows()).map(load_after).collect())
    }

    fn apply(&self, rows: &RecordBatch) -> anyhow::Result<RecordBatch> {
        let loads = self.loads_after(rows)?;
        let stays = is_not_null(&loads)?;
        Ok(filter_record_batch(&with_column(rows, "_load", Arc::new(loads))?, &stays)?)
    }
}

/// What the retractions do to the feed's stored rows, and to those that are `arriving` with them.
///
/// Rules read each row's first version. Where that is removed and later ones stay, the earliest of those takes its place.
pub async fn plan(
    repository: &Repository,
    contract: &Contract,
    loads: &[RetractedLoad],
    arriving: &[RecordBatch],
) -> anyhow::Result<Edit> {
    let retractions = Arc::new(Retractions::new(loads));
    let mut firsts = HashMap::new();
    if contract.on_repeat == OnRepeat::Update && loads.iter().any(|load| load.transfer.is_none()) {
        let versions = Versions { repository, contract, retractions: &retractions, arriving };
        let note_orphan = |orphans: &mut HashSet<Key>, version: Version| {
            orphans.extend((version.is_first && !version.stays).then_some(version.key));
        };
        let orphans = versions.fold(HashSet::new(), note_orphan).await?;
        if !orphans.is_empty() {
            let note_earliest = |(orphans, firsts): &mut (HashSet<Key>, HashMap<Key, Receipt>), version: Version| {
                if version.stays && orphans.contains(&version.key) {
                    let earliest = firsts.entry(version.key).or_insert(version.receipt);
                    *earliest = version.receipt.min(*earliest);
                }
            };
            (_, firsts) = versions.fold((orphans, firsts), note_earliest).await?;
        }
    }
    let contract = contract.clone();
    Ok(Arc::new(move |rows| mark_firsts(retractions.apply(&rows)?, &contract, &firsts)))
}

fn receipts(rows: &RecordBatch) -> anyhow::Result<impl Iterator<Item = Receipt>> {
    let sequences = column(rows, "_sequence")?.as_primitive::<UInt64Type>().values();
    Ok(received_at(rows)?.values().iter().copied().zip(sequences.iter().copied()))
}

fn mark_firsts(rows: RecordBatch, contract: &Contract, firsts: &HashMap<Key, Receipt>) -> anyhow::Result<RecordBatch> {
    if firsts.is_empty() {
        return Ok(rows);
    }
    let versions = row_keys(&rows, contract).unwrap_or_default().into_iter().zip(receipts(&rows)?);
    let changes = column(&rows, "_change")?.as_string::<i32>().iter().zip(versions).map(|(change, (key, receipt))| {
        let becomes_first = change == Some(Change::Update.name()) && firsts.get(&key) == Some(&receipt);
        if becomes_first { Some(Change::Insert.name()) } else { change }
    });
    with_column(&rows, "_change", Arc::new(StringArray::from_iter(changes)))
}

/// Every version of every row of a feed that keeps revisions.
struct Versions<'a> {
    repository: &'a Repository,
    contract: &'a Contract,
    retractions: &'a Arc<Retractions>,
    arriving: &'a [RecordBatch],
}

struct Version {
    key: Key,
    receipt: Receipt,
    is_first: bool,
    stays: bool,
}

impl Versions<'_> {
    /// It passes over damaged files.
    async fn fold<T: Send + 'static>(&self, mut state: T, note: fn(&mut T, Version)) -> anyhow::Result<T> {
        let (contract, retractions) = (self.contract.clone(), self.retractions.clone());
        let visit = Arc::new(move |state: &mut T, rows: &RecordBatch| {
            let (loads, changes) = (retractions.loads_after(rows)?, column(rows, "_change")?.as_string::<i32>());
            let keys = row_keys(rows, &contract).unwrap_or_default();
            for (row, (key, receipt)) in keys.into_iter().zip(receipts(rows)?).enumerate() {
                let is_first = changes.value(row) == Change::Insert.name();
                note(state, Version { key, receipt, is_first, stays: loads.is_valid(row) });
            }
            anyhow::Ok(())
        });
        let (store, feed) = (&self.repository.store, &self.contract.feed);
        for file in db::event_files::with_rows_received_before(store, feed, i64::MAX).await? {
            let bytes = match self.repository.verifier().fetch(&file).await {
                Err(error) if error.is::<DamagedFile>() => continue,
                bytes => bytes?,
            };
            let (schema, visit) = (stored_schema(self.contract), visit.clone());
            let reading =
                move || files::read(bytes, &schema)?.try_for_each(|rows| visit(&mut state, &rows?)).map(|()| state);
            state = blocking(reading).await?;
        }
        self.arriving.iter().try_for_each(|rows| visit(&mut state, rows)).map(|()| state)
    }
}

/// Gives the new files, and the paths that they replace. A damaged file holds up nothing, and keeps a note of the loads.
pub async fn retract(
    repository: &Repository,
    contract: &Contract,
    loads: &[RetractedLoad],
    planned: Edit,
) -> anyhow::Result<(Vec<EventFile>, Vec<String>)> {
    let Rewritten { added, replaced, skipped } = rewriting::rewrite(repository, contract, i64::MAX, planned).await?;
    for damaged in skipped {
        let changed = || format!("{} has changed meanwhile", damaged.path);
        let mut transaction = repository.store.write().await?;
        let file = db::event_files::find(&mut transaction, &damaged.path).await?.with_context(changed)?;
        let mut noted = noted_on(&file)?;
        noted.extend(loads.iter().cloned());
        ensure!(
            db::event_files::set_retractions(&mut transaction, &file.path, &json::to_text(&noted)?).await?,
            changed()
        );
        transaction.commit().await?;
    }
    Ok((added, replaced))
}

/// As [`retract`], for a file that is sound again, and the loads that it has a note of.
pub async fn catch_up(
    repository: &Repository,
    file: &ListedFile,
    bytes: Bytes,
) -> anyhow::Result<(Vec<EventFile>, Vec<String>)> {
    let retractions = Retractions::new(&noted_on(file)?);
    if retractions.0.is_empty() {
        return Ok((Vec::new(), Vec::new()));
    }
    let contract = db::feeds::stored_contract(&repository.store, &file.feed).await?;
    let contract = contract.context("its feed is not registered")?;
    let writer = FileWriter::new(&contract, file.day, file.level)?;
    let (writer, _) = rewriting::copy(&contract, bytes, writer, Arc::new(move |rows| retractions.apply(&rows))).await?;
    Ok((Vec::from_iter(writer.save(repository).await?), vec![file.path.clone()]))
}

fn noted_on(file: &ListedFile) -> sqlx::Result<Vec<RetractedLoad>> {
    Ok(json::from_nullable(file.retractions.clone())?.unwrap_or_default())
}
