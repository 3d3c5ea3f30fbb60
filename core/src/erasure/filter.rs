//! What rows pass through on their way into the repository, and again when it is rewritten.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use citypro_model::Contract;
use citypro_model::link::ErasedRows;
use citypro_model::position::origin;
use sqlx::AnyConnection;

use super::concealment;
use super::service::Eraser;
use crate::db::erasures::RowIds;
use crate::repository::{self, Edit, Removal};
use crate::tombstones::{Tombstone, Tombstones};
use crate::{audit, db};

/// The rows that one tombstone has removed, by origin and sequence.
#[derive(Clone, Default)]
pub struct RemovedRows(Arc<Mutex<RowIds>>);

impl RemovedRows {
    fn lock(&self) -> MutexGuard<'_, RowIds> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> u64 {
        self.lock().len() as u64
    }

    pub fn removal(&self, tombstone: &Tombstone, contract: &Contract) -> Removal {
        let (removed, tombstone, contract) = (self.clone(), tombstone.clone(), contract.clone());
        Arc::new(move |rows: &RecordBatch| {
            let covered = tombstone.covers(rows, &contract)?;
            let column = |name| rows.column_by_name(name).context("stored rows lack their origin");
            let (origins, sequences) =
                (column("_origin")?.as_string::<i32>(), column("_sequence")?.as_primitive::<UInt64Type>());
            removed.lock().extend(
                covered.values().set_indices().map(|row| (origins.value(row).to_owned(), sequences.value(row))),
            );
            Ok(covered)
        })
    }

    /// Gives how many of them were not known to be erased.
    pub async fn save(&self, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<usize> {
        let rows = self.lock().clone();
        db::erasures::add_rows(connection, feed, rows).await
    }

    /// Saves them, and if any is new, has the erasure look for the results that cite it.
    async fn take_up_again(&self, transaction: &mut AnyConnection, feed: &str, id: &str) -> sqlx::Result<()> {
        let rows = self.save(transaction, feed).await?;
        if rows == 0 {
            return Ok(());
        }
        let actor = db::erasures::begin_round(transaction, id).await?;
        audit::record(transaction, &actor, "erase on arrival", &format!("{rows} rows of {feed}"), None).await
    }
}

/// For a feed whose rows stay at its agency, only the edge can tell which of them were the subject's.
pub async fn take_rows_erased_at_edge(
    eraser: &Eraser,
    edge: &str,
    ErasedRows { feed, erasure, rows }: &ErasedRows,
) -> sqlx::Result<()> {
    let mut transaction = eraser.store.write().await?;
    let tombstones = eraser.tombstones.load(&mut transaction, Some(feed)).await?;
    if tombstones.iter().any(|tombstone| tombstone.id == *erasure && tombstone.order_for(edge).is_some()) {
        let removed = RemovedRows::default();
        removed.lock().extend(rows.iter().map(|(generation, sequence)| (origin(edge, *generation), *sequence)));
        removed.take_up_again(&mut transaction, feed, erasure).await?;
    }
    transaction.commit().await?;
    eraser.registry.announce_change();
    Ok(())
}

pub struct ErasureFilter {
    feed: String,
    tombstones: Vec<(Tombstone, RemovedRows)>,
    edit: Edit,
}

impl ErasureFilter {
    pub async fn load(
        tombstones: &Tombstones,
        connection: &mut AnyConnection,
        contract: &Contract,
    ) -> sqlx::Result<Self> {
        let tombstones = tombstones.load(connection, Some(&contract.feed)).await?;
        let tombstones = Vec::from_iter(tombstones.into_iter().map(|tombstone| (tombstone, RemovedRows::default())));
        let erasing = repository::removing(
            tombstones.iter().map(|(tombstone, removed)| removed.removal(tombstone, contract)).collect(),
        );
        let concealing = concealment::edit(connection, contract).await?;
        Ok(Self { feed: contract.feed.clone(), tombstones, edit: Arc::new(move |rows| concealing(erasing(rows)?)) })
    }

    pub fn edit(&self) -> Edit {
        self.edit.clone()
    }

    pub fn has_removed_rows(&self) -> bool {
        self.tombstones.iter().any(|(_, removed)| removed.len() > 0)
    }

    /// False if an erasure has come since it was loaded. Rules have read the rows that it caught, so their erasures
    /// are taken up again.
    pub async fn commit(&self, tombstones: &Tombstones, transaction: &mut AnyConnection) -> sqlx::Result<bool> {
        db::feeds::lock(transaction, &self.feed).await?;
        if tombstones.load(transaction, Some(&self.feed)).await?.len() != self.tombstones.len() {
            return Ok(false);
        }
        for (tombstone, removed) in &self.tombstones {
            removed.take_up_again(transaction, &self.feed, &tombstone.id).await?;
        }
        Ok(true)
    }
}
