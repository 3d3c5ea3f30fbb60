//! Rows that come and go.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::{Deserialize, Serialize};

use crate::data::{Origin, Value};

pub type Values = Arc<[Value]>;

/// What a map spends on each entry, beyond what its key points to.
pub const ENTRY_BYTES: usize = 48;

/// A row leaves with the very origin that it came with, so a result never cites one that has gone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Record {
    pub values: Values,
    pub origin: Origin,
}

impl Record {
    /// For values that no row of a feed has caused.
    pub fn unsourced(values: Values) -> Self {
        Self { values, origin: Origin::citing([]) }
    }

    pub fn pick(&self, columns: &[usize]) -> Values {
        columns.iter().map(|column| self.values[*column].clone()).collect()
    }

    pub fn extended(&self, more: impl IntoIterator<Item = Value>) -> Self {
        Self { values: self.values.iter().cloned().chain(more).collect(), origin: self.origin.clone() }
    }

    pub fn at(self, time: i64, weight: i64) -> Change {
        Change { time, weight, record: self }
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    pub time: i64,
    /// How many copies of the row come, or go if it is negative.
    pub weight: i64,
    pub record: Record,
}

pub fn instants(changes: &[Change]) -> impl Iterator<Item = &[Change]> {
    changes.chunk_by(|a, b| a.time == b.time)
}

/// Each list keeps its own order.
pub fn merge(lists: impl IntoIterator<Item = Vec<Change>>) -> Vec<Change> {
    let mut all = Vec::from_iter(lists.into_iter().flatten());
    all.sort_by_key(|change| change.time);
    all
}

pub trait Weighed {
    fn bytes(&self) -> usize;
}

impl Weighed for Values {
    fn bytes(&self) -> usize {
        self.iter().map(Value::bytes).sum()
    }
}

impl Weighed for Origin {
    fn bytes(&self) -> usize {
        Self::bytes(self)
    }
}

impl Weighed for Record {
    fn bytes(&self) -> usize {
        self.values.bytes() + self.origin.bytes()
    }
}

/// A multiset, whose order follows from its history alone.
#[derive(Serialize, Deserialize)]
pub struct Bag<T: Hash + Eq>(IndexMap<T, i64, RandomState>);

impl<T: Hash + Eq> Default for Bag<T> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<T: Hash + Eq + Weighed> Bag<T> {
    /// Keeps `bytes` in step, and gives how many copies there were before.
    pub fn add(&mut self, item: T, weight: i64, bytes: &mut usize) -> i64 {
        match self.0.entry(item) {
            Entry::Vacant(entry) => {
                *bytes += entry.key().bytes() + ENTRY_BYTES;
                entry.insert(weight);
                0
            }
            Entry::Occupied(entry) if *entry.get() == -weight => {
                *bytes -= entry.key().bytes() + ENTRY_BYTES;
                entry.swap_remove()
            }
            Entry::Occupied(mut entry) => entry.insert(entry.get() + weight),
        }
    }

    pub fn copies(&self, item: &T) -> i64 {
        self.0.get(item).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&T, i64)> {
        self.0.iter().map(|(item, copies)| (item, *copies))
    }

    /// All that [`Self::add`] has counted for it.
    pub fn bytes(&self) -> usize {
        self.0.keys().map(|item| item.bytes() + ENTRY_BYTES).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What turns the rows `before` into those `after`.
pub fn difference(before: &[Record], after: &[Record], time: i64, changes: &mut Vec<Change>) {
    let mut weights = IndexMap::<&Record, i64, RandomState>::default();
    for (records, weight) in [(before, -1), (after, 1)] {
        records.iter().for_each(|record| *weights.entry(record).or_default() += weight);
    }
    let changed = weights.into_iter().filter(|(_, weight)| *weight != 0);
    changes.extend(changed.map(|(record, weight)| record.clone().at(time, weight)));
}
