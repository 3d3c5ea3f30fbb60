//! Removes the rows of loads that their edges have taken back.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use bytes::Bytes;
use citypro_model::Contract;
use citypro_store::json;
use serde::{Deserialize, Serialize};

use super::files::FileWriter;
use super::rewriting::{self, Removal, Rewritten};
use super::service::Repository;
use crate::db;
use crate::db::event_files::{EventFile, ListedFile};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RetractedLoad {
    pub edge: String,
    pub load: u64,
}

impl RetractedLoad {
    pub fn removal(&self) -> Removal {
        let (prefix, load) = (format!("{}@", self.edge), self.load);
        Arc::new(move |rows| {
            let column = |name| rows.column_by_name(name).with_context(|| format!("stored rows lack `{name}`"));
            let (origins, loads) =
                (column("_origin")?.as_string::<i32>(), column("_load")?.as_primitive::<UInt64Type>());
            let is_of_edge = |origin: Option<&str>| origin.is_some_and(|origin| origin.starts_with(&prefix));
            Ok(origins.iter().zip(loads).map(|(origin, own)| Some(own == Some(load) && is_of_edge(origin))).collect())
        })
    }
}

/// Gives the new files, and the paths that they replace. A damaged file holds up nothing, and keeps a note of the loads.
pub async fn retract(
    repository: &Repository,
    contract: &Contract,
    loads: &[RetractedLoad],
) -> anyhow::Result<(Vec<EventFile>, Vec<String>)> {
    let removals = Vec::from_iter(loads.iter().map(RetractedLoad::removal));
    if removals.is_empty() {
        return Ok(Default::default());
    }
    let Rewritten { added, replaced, skipped } =
        rewriting::rewrite(repository, contract, i64::MAX, rewriting::removing(removals)).await?;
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
    let removals = Vec::from_iter(noted_on(file)?.iter().map(RetractedLoad::removal));
    if removals.is_empty() {
        return Ok((Vec::new(), Vec::new()));
    }
    let contract = db::feeds::contract(&mut *repository.store.reader().await?, &file.feed).await?;
    let contract = contract.context("its feed is not registered")?;
    let writer = FileWriter::new(&contract, file.day, file.level)?;
    let (writer, _) = rewriting::copy(&contract, bytes, writer, rewriting::removing(removals)).await?;
    Ok((Vec::from_iter(writer.save(repository).await?), vec![file.path.clone()]))
}

fn noted_on(file: &ListedFile) -> sqlx::Result<BTreeSet<RetractedLoad>> {
    Ok(json::from_nullable(file.retractions.clone())?.unwrap_or_default())
}
