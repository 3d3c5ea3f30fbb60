//! What rows pass through on their way into the repository, and again when it is rewritten.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use citypro_model::Contract;
use citypro_model::link::ErasedRows;
use citypro_model::position::origin;
use citypro_store::bulk;
use sqlx::AnyConnection;

use super::concealment;
use super::tombstone::Tombstone;
use crate::http::storable;
use crate::repository::{self, Edit, Removal};
use crate::{Core, audit};

/// The rows that one tombstone has removed, by origin and sequence.
#[derive(Clone, Default)]
pub struct Caught(Arc<Mutex<BTreeSet<(String, u64)>>>);

impl Caught {
    fn lock(&self) -> MutexGuard<'_, BTreeSet<(String, u64)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> u64 {
        self.lock().len() as u64
    }

    pub fn removal(&self, tombstone: &Tombstone, contract: &Contract) -> Removal {
        let (caught, tombstone, contract) = (self.clone(), tombstone.clone(), contract.clone());
        Arc::new(move |rows: &RecordBatch| {
            let covered = tombstone.covers(rows, &contract)?;
            let column = |name| rows.column_by_name(name).context("stored rows lack their origin");
            let (origins, sequences) =
                (column("_origin")?.as_string::<i32>(), column("_sequence")?.as_primitive::<UInt64Type>());
            caught.lock().extend(
                covered.values().set_indices().map(|row| (origins.value(row).to_owned(), sequences.value(row))),
            );
            Ok(covered)
        })
    }

    /// Gives how many of them were not known to be erased.
    pub async fn save(&self, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<usize> {
        let rows = Vec::from_iter(self.lock().iter().cloned());
        let sql =
            "INSERT INTO erased_rows (feed, origin, sequence) VALUES {rows} ON CONFLICT DO NOTHING RETURNING sequence";
        let added: Vec<(i64,)> = bulk::fetch(connection, sql, 3, &rows, |row, (origin, sequence)| {
            row.bind(feed).bind(origin).bind(sequence.cast_signed())
        })
        .await?;
        Ok(added.len())
    }

    /// Saves them, and if any is new, has the erasure look for the results that cite it.
    async fn take_up_again(&self, transaction: &mut AnyConnection, feed: &str, id: &str) -> sqlx::Result<()> {
        let rows = self.save(transaction, feed).await?;
        if rows == 0 {
            return Ok(());
        }
        let sql =
            "UPDATE erasures SET is_done = 0, round = round + 1, skipped_files = NULL WHERE id = $1 RETURNING actor";
        let actor: String = sqlx::query_scalar(sql).bind(id).fetch_one(&mut *transaction).await?;
        audit::record(transaction, &actor, "erase on arrival", &format!("{rows} rows of {feed}"), None).await
    }
}

/// For a feed whose rows stay at its agency, only the edge can tell which of them were the subject's.
pub async fn take_edges_word(
    core: &Core,
    edge: &str,
    ErasedRows { feed, erasure, rows }: &ErasedRows,
) -> sqlx::Result<()> {
    let mut transaction = core.store.write().await?;
    let tombstones = core.tombstones(&mut transaction, Some(&storable(feed))).await?;
    if tombstones.iter().any(|tombstone| tombstone.id == *erasure && tombstone.order_for(edge).is_some()) {
        let caught = Caught::default();
        caught.lock().extend(rows.iter().map(|(generation, sequence)| (origin(edge, *generation), *sequence)));
        caught.take_up_again(&mut transaction, feed, erasure).await?;
    }
    transaction.commit().await?;
    core.registry_changed.send_replace(());
    Ok(())
}

pub struct Sieve {
    feed: String,
    tombstones: Vec<(Tombstone, Caught)>,
    edit: Edit,
}

/// Holds off the feed's other writers until the transaction ends, so that no rows slip between a tombstone and its rewrite.
pub async fn lock_feed(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE feeds SET agency = agency WHERE name = $1").bind(feed).execute(connection).await.map(drop)
}

impl Sieve {
    pub async fn load(core: &Core, connection: &mut AnyConnection, contract: &Contract) -> sqlx::Result<Self> {
        let tombstones = core.tombstones(connection, Some(&contract.feed)).await?;
        let tombstones = Vec::from_iter(tombstones.into_iter().map(|tombstone| (tombstone, Caught::default())));
        let erasing = repository::removing(
            tombstones.iter().map(|(tombstone, caught)| caught.removal(tombstone, contract)).collect(),
        );
        let concealing = concealment::edit(connection, contract).await?;
        Ok(Self { feed: contract.feed.clone(), tombstones, edit: Arc::new(move |rows| concealing(erasing(rows)?)) })
    }

    pub fn edit(&self) -> Edit {
        self.edit.clone()
    }

    pub fn has_caught_rows(&self) -> bool {
        self.tombstones.iter().any(|(_, caught)| caught.len() > 0)
    }

    /// False if an erasure has come since it was loaded. Rules have read the rows that it caught, so their erasures
    /// are taken up again.
    pub async fn commit(&self, core: &Core, transaction: &mut AnyConnection) -> sqlx::Result<bool> {
        lock_feed(transaction, &self.feed).await?;
        if core.tombstones(transaction, Some(&self.feed)).await?.len() != self.tombstones.len() {
            return Ok(false);
        }
        for (tombstone, caught) in &self.tombstones {
            caught.take_up_again(transaction, &self.feed, &tombstone.id).await?;
        }
        Ok(true)
    }
}
