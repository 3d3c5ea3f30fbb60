//! Fields that a feed's contract has widened or dropped. The index holds hashes that were made before, and a row that
//! comes again must still be known by them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use anyhow::Context;
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type};
use citypro_model::Contract;
use citypro_model::contract::{Field, FieldType, OnError};
use citypro_model::time::Span;
use citypro_runtime::folder::write_private;
use serde::{Deserialize, Serialize};

use super::Feed;
use crate::delivery::{Delivery, RowId, value_hashes};

const FILE: &str = "earlier-fields.v1.json";
/// As long as the city keeps a dropped field's values.
const DROPS_REMEMBERED_FOR: Span = Span::seconds(30 * 86_400);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EarlierFields {
    widened: BTreeSet<String>,
    last_drop: Option<LastDrop>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct LastDrop {
    at: i64,
    /// The contract until then, as TOML, and after its own fields those that had been dropped earlier.
    contract: String,
    own_fields: usize,
}

impl EarlierFields {
    pub fn load(feed_folder: &Path) -> anyhow::Result<Self> {
        let path = feed_folder.join(FILE);
        match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            json => serde_json::from_slice(&json?).with_context(|| path.display().to_string()),
        }
    }

    pub fn save(&self, feed_folder: &Path) -> anyhow::Result<()> {
        let path = feed_folder.join(FILE);
        write_private(&path, &serde_json::to_vec(self)?).with_context(|| path.display().to_string())
    }

    /// `last`, and the dropped fields that the cache and the city may still hold.
    pub fn with_dropped(&self, last: &Contract) -> Contract {
        let before = self.last_drop.as_ref().and_then(|drop| Contract::parse(&drop.contract).ok());
        last.with_fields(before.into_iter().flat_map(|before| before.fields))
    }

    pub fn forget_old_drops(&mut self, now: i64) {
        self.last_drop.take_if(|drop| now.saturating_sub(drop.at) > DROPS_REMEMBERED_FOR.micros());
    }

    pub fn note_change(&mut self, last: &Contract, next: &Contract, now: i64) {
        let was_int =
            |field: &&Field| last.fields.iter().any(|old| old.name == field.name && old.kind == FieldType::Int);
        let widened = next.fields.iter().filter(|field| field.kind == FieldType::Float).filter(was_int);
        self.widened.extend(widened.map(|field| field.name.clone()));
        if next.lacks(last).next().is_some() {
            let contract = self.with_dropped(last).to_toml();
            self.last_drop = Some(LastDrop { at: now, contract, own_fields: last.fields.len() });
        }
    }

    /// For hashing alone: a widened column has each whole number as the integer that it was, and any other by its bits.
    pub fn as_first_typed(&self, rows: &RecordBatch) -> anyhow::Result<RecordBatch> {
        if self.widened.is_empty() {
            return Ok(rows.clone());
        }
        let as_integer = |value: f64| match value as i64 {
            whole if whole as f64 == value => whole,
            _ => value.to_bits().cast_signed(),
        };
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, column)| {
            let floats = column.as_primitive_opt::<Float64Type>().filter(|_| self.widened.contains(field.name()));
            let integers = floats.map(|floats| Arc::new(floats.unary::<_, Int64Type>(as_integer)) as ArrayRef);
            (field.name(), integers.unwrap_or_else(|| column.clone()), true)
        });
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}

impl Feed {
    /// Of rows that were read by [`Self::contract`].
    pub fn value_hashes(&self, rows: &RecordBatch) -> anyhow::Result<Vec<RowId>> {
        Ok(value_hashes(&self.earlier_fields.as_first_typed(rows)?, self.contract()))
    }

    /// What those were for this body's rows before a field was dropped, in a feed that knows its rows by their values.
    pub fn value_hashes_before_drop(&self, body: &[u8]) -> Option<Vec<RowId>> {
        let drop = self.earlier_fields.last_drop.as_ref().filter(|_| self.provided.key.is_empty())?;
        let mut before = Contract::parse(&drop.contract).ok()?;
        before.fields.truncate(drop.own_fields);
        let before = before.provided();
        // A dropped field refuses no row, so the rows are those that the present contract reads.
        let lenient = |field: &Field| Field { required: false, on_error: OnError::Null, ..field.clone() };
        let both = self.contract().with_fields(before.fields.iter().map(lenient));
        let rows = Delivery::read(&both, "a page", body, self.previous_time()).ok()?.rows;
        Some(value_hashes(&self.earlier_fields.as_first_typed(&rows).ok()?, &before))
    }

    pub async fn rename_ids(self: &Arc<Self>, pairs: Vec<(RowId, RowId)>) -> anyhow::Result<()> {
        self.with_intake(move |intake| intake.rename_ids(&pairs)).await
    }
}
