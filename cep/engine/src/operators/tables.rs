//! Reference tables, their replacements, and which of those each row is to see.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use arrow::array::RecordBatch;

use crate::data::{OriginRef, RowId, Sources};

/// Each replaced table's rows, by the time from which they apply.
pub type Replacements = BTreeMap<String, BTreeMap<i64, RecordBatch>>;

/// By feed and edge, the sequence numbers of the rows that see the tables as they stood at each time.
#[derive(Default)]
pub struct TableTimes(HashMap<String, HashMap<String, BTreeMap<i64, RangeInclusive<u64>>>>);

impl TableTimes {
    /// An edge numbers its rows as they arrive, so those between two that share a time share it too.
    pub fn note(&mut self, feed: &str, edge: &str, sequences: RangeInclusive<u64>, time: i64) {
        let of_edge = self.0.entry(feed.into()).or_default().entry(edge.into()).or_default();
        let known = of_edge.entry(time).or_insert(sequences.clone());
        *known = *known.start().min(sequences.start())..=*known.end().max(sequences.end());
    }

    fn of_row(&self, row: RowId, sources: &Sources) -> Option<i64> {
        let (feed, edge) = sources.get(row)?;
        let mut latest_first = self.0.get(feed)?.get(edge)?.iter().rev();
        latest_first.find(|(_, sequences)| sequences.contains(&row.sequence)).map(|(time, _)| *time)
    }
}

pub struct Tables<'a> {
    pub compiled: &'a BTreeMap<String, RecordBatch>,
    pub replacements: &'a Replacements,
    pub times: &'a TableTimes,
}

impl Tables<'_> {
    pub fn at(&self, name: &str, time: i64) -> Option<&RecordBatch> {
        let replacement = self.replacements.get(name).and_then(|versions| versions.range(..=time).next_back());
        replacement.map(|(_, rows)| rows).or_else(|| self.compiled.get(name))
    }

    /// The time that was noted for the last to arrive of the rows behind this one.
    pub fn noted_time(&self, origin: OriginRef, sources: &Sources) -> Option<i64> {
        origin.rows().filter_map(|row| self.times.of_row(row, sources)).max()
    }
}

/// Versions share no columns, so their rows need not be compared.
pub fn is_same_version(a: &RecordBatch, b: &RecordBatch) -> bool {
    a.columns().iter().zip(b.columns()).all(|(a, b)| std::sync::Arc::ptr_eq(a, b))
}
