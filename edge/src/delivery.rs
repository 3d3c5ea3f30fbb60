//! What a source hands to its feed. All of a delivery is saved, or none of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use citypro_broker::envelope::Retraction;
use citypro_formats::limits::MAX_RAW_BYTES;
use citypro_formats::{Chunk, ColumnReport, Refusal};
use citypro_model::Contract;
use citypro_model::link::MissingField;
use citypro_model::tally::Tally;
use serde::Serialize;

use crate::shape::take_rows;

/// Of a refused message, this much is kept whole. It is four times what Kafka takes by default.
pub const MAX_KEPT_MESSAGE_BYTES: usize = 4 << 20;

pub type RowId = [u8; 16];

#[derive(Debug, Clone)]
pub struct Delivery {
    /// In the schema of the contract's provided fields.
    pub rows: RecordBatch,
    /// One for each row.
    pub tags: Vec<Tag>,
    /// Each with the name of its input.
    pub refused: Vec<(Arc<str>, Refusal)>,
    /// Refused rows beyond those in `refused`, which were too many to keep.
    pub more_refused: u64,
    pub columns: ColumnReport,
    /// Changes to where the source stands, as JSON. They are saved with the rows, and `None` removes one.
    pub positions: BTreeMap<String, Option<String>>,
    /// By input, the load that its refused rows belong to.
    pub loads: BTreeMap<Arc<str>, u64>,
    /// Takes rows from a load. Such a delivery has no rows.
    pub retracts: Option<Retraction>,
    /// The keys of the rows that the retraction passes to another load.
    pub transferred_keys: Vec<RowId>,
    /// Its rows come from a load's copy, so they are in the whole contract's schema, and have passed it.
    pub restores: Option<Restoring>,
    /// No rows will ever follow.
    pub is_last: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restoring {
    /// Whatever row has the key is about to be removed.
    AsNew,
    AsRevision,
}

/// What a source knows of a row beside its values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tag {
    pub input: Arc<str>,
    pub line: u64,
    /// Tells a row that is sent twice, where the contract has no key.
    pub id: Option<RowId>,
    /// Names the reading of a file that the row came from, or is 0.
    pub load: u64,
    /// The row is gone from the source, and only its key is known.
    pub is_deleted: bool,
    /// When the source made this change, by the edge's clock. The row then counts as received at that time.
    pub committed_at: Option<i64>,
    /// An external sort leaves it behind the rows that came before it, among those of one commit time.
    pub keeps_its_place: bool,
}

impl Tag {
    pub fn new(input: Arc<str>, line: u64) -> Self {
        Self { input, line, id: None, load: 0, is_deleted: false, committed_at: None, keeps_its_place: false }
    }
}

/// What became of a delivery that was saved.
#[derive(Debug, Clone, Default)]
pub struct Receipt {
    pub tally: Tally,
    pub refused: Vec<Refusal>,
    pub sender: SenderProgress,
    /// The feed's, once these rows were counted.
    pub missing_fields: Vec<MissingField>,
}

/// What a delivery shows of how far its sender has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SenderProgress {
    /// Nothing, as when it has only stragglers.
    #[default]
    Unknown,
    /// It has no new rows, and ends before the newest row that the feed already had.
    Resending,
    /// It has the newest rows so far, and they are old.
    Backlog,
    Present,
}

/// The delivery failed for now, and may be offered again.
#[derive(Debug, thiserror::Error)]
pub enum NotSaved {
    #[error("the edge's cache is full, and is waiting for the broker")]
    CacheFull,
    #[error("the edge's disk is nearly full")]
    DiskFull,
    #[error("the edge cannot write to its disk")]
    Failed(#[from] anyhow::Error),
}

impl Delivery {
    pub fn empty(contract: &Contract) -> Self {
        Self {
            rows: RecordBatch::new_empty(contract.schema()),
            tags: Vec::new(),
            refused: Vec::new(),
            more_refused: 0,
            columns: ColumnReport::default(),
            positions: BTreeMap::new(),
            loads: BTreeMap::new(),
            retracts: None,
            transferred_keys: Vec::new(),
            restores: None,
            is_last: false,
        }
    }

    pub fn from_chunk(contract: &Contract, input: &str, chunk: Chunk) -> Self {
        let input: Arc<str> = input.into();
        let tag = |line| Tag::new(input.clone(), line);
        Self {
            rows: chunk.rows,
            columns: chunk.columns,
            tags: chunk.lines.into_iter().map(tag).collect(),
            refused: chunk.refused.into_iter().map(|refusal| (input.clone(), refusal)).collect(),
            ..Self::empty(contract)
        }
    }

    /// Reads a whole body in any format.
    pub fn read(contract: &Contract, input: &str, body: &[u8], previous_time: Option<i64>) -> anyhow::Result<Self> {
        let chunks = citypro_formats::read_bytes(input, body, contract, previous_time)?;
        Ok(Self::join(contract, chunks.into_iter().map(|chunk| Self::from_chunk(contract, input, chunk)).collect())?)
    }

    /// Reads a message. One that cannot be read is one refused row, since it would be no better if it came again.
    pub fn read_message(contract: &Contract, input: &str, body: &[u8], previous_time: Option<i64>) -> Self {
        Self::read(contract, input, body, previous_time)
            .unwrap_or_else(|error| Self::unreadable(contract, input, body, error.to_string()))
    }

    pub fn unreadable(contract: &Contract, input: &str, body: &[u8], reason: String) -> Self {
        let raw = String::from_utf8_lossy(&body[..body.len().min(MAX_RAW_BYTES)]).into_owned();
        let is_shown_exactly = body.is_ascii() && !body.contains(&0) && body.len() <= MAX_RAW_BYTES;
        let undecoded = (!is_shown_exactly && body.len() <= MAX_KEPT_MESSAGE_BYTES).then(|| body.into());
        let refusal = Refusal { line: 1, field: None, reason, raw, undecoded, header: None };
        Self { refused: vec![(input.into(), refusal)], ..Self::empty(contract) }
    }

    pub fn join(contract: &Contract, parts: Vec<Self>) -> Result<Self, ArrowError> {
        let rows = concat_batches(&contract.schema(), parts.iter().map(|part| &part.rows))?;
        let mut whole = Self { rows, ..Self::empty(contract) };
        for part in parts {
            whole.tags.extend(part.tags);
            whole.refused.extend(part.refused);
            whole.more_refused += part.more_refused;
            whole.columns.merge(part.columns);
            whole.positions.extend(part.positions);
            whole.loads.extend(part.loads);
        }
        Ok(whole)
    }

    /// Rows that were read, whether or not they kept to the contract.
    pub fn received(&self) -> u64 {
        (self.tags.len() + self.refused.len()) as u64 + self.more_refused
    }

    /// Without the rows up to and including `line`, which were delivered before.
    pub fn after_line(mut self, line: u64) -> Self {
        let earlier = self.tags.drain(..self.tags.partition_point(|tag| tag.line <= line)).count();
        self.rows = self.rows.slice(earlier, self.tags.len());
        self.refused.retain(|(_, refusal)| refusal.line > line);
        self
    }

    /// Without the rows after `line`.
    pub fn until_line(mut self, line: u64) -> Self {
        self.tags.truncate(self.tags.partition_point(|tag| tag.line <= line));
        self.rows = self.rows.slice(0, self.tags.len());
        self.refused.retain(|(_, refusal)| refusal.line <= line);
        self
    }

    /// Without the rows at these places, which are in order.
    pub fn without(self, places: &[usize]) -> Result<Self, ArrowError> {
        let rest = Vec::from_iter((0..self.tags.len()).filter(|row| places.binary_search(row).is_err()));
        let tags = rest.iter().map(|row| self.tags[*row].clone()).collect();
        Ok(Self { rows: take_rows(&self.rows, &rest)?, tags, ..self })
    }

    pub fn last_line(&self) -> u64 {
        self.tags.last().map_or(0, |tag| tag.line).max(self.refused.last().map_or(0, |(_, refusal)| refusal.line))
    }

    pub fn at(mut self, name: &str, position: &impl Serialize) -> anyhow::Result<Self> {
        self.positions.insert(name.to_owned(), Some(serde_json::to_string(position)?));
        Ok(self)
    }

    /// Knows each row by `scope`, its values, and how many equal rows `seen` has met before it. So when a list is
    /// sent again with more rows, only the new ones pass, even if two of its rows are equal.
    pub fn identify_by_values(&mut self, values: Vec<RowId>, scope: &[u8], seen: &mut HashMap<RowId, u32>) {
        for (tag, id) in self.tags.iter_mut().zip(ids_by_values(values, scope, seen)) {
            tag.id = Some(id);
        }
    }
}

pub fn ids_by_values(values: Vec<RowId>, scope: &[u8], seen: &mut HashMap<RowId, u32>) -> Vec<RowId> {
    let id = |values: RowId| {
        let occurrence = seen.entry(values).or_default();
        *occurrence += 1;
        row_id(&[&values, &occurrence.to_le_bytes(), scope])
    };
    values.into_iter().map(id).collect()
}

pub fn row_id(parts: &[&[u8]]) -> RowId {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// A hash of all the values of each row.
pub fn value_hashes(rows: &RecordBatch, contract: &Contract) -> Vec<RowId> {
    let key = contract.fields.iter().map(|field| field.name.clone()).collect();
    citypro_formats::row_keys(rows, &Contract { key, ..contract.clone() }).unwrap_or_default()
}
