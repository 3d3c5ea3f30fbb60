//! Which version of the reference tables a row sees: the one that stood when its edge received it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use citypro_model::link::Definitions;

/// When any table was replaced, by the core's clock, with how far each edge's clock was then ahead of that.
pub struct TableSchedule(BTreeMap<i64, BTreeMap<String, i64>>);

impl TableSchedule {
    pub fn new(definitions: &Definitions) -> Self {
        let replacements = definitions.tables.values().flat_map(|versions| versions.iter().skip(1));
        Self(replacements.map(|version| (version.applies_from, version.clock_offsets.clone())).collect())
    }

    /// Is given the sequence number and the time of receipt of some of an edge's rows. Gives the runs of them that see
    /// the same tables, each with the time as of which it does. With no replacement there are none.
    pub fn runs(&self, edge: &str, rows: impl Iterator<Item = (u64, i64)>) -> Vec<(RangeInclusive<u64>, i64)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let mut runs = BTreeMap::<i64, RangeInclusive<u64>>::new();
        // Most rows came in one delivery with the row before.
        let mut latest = None;
        for (sequence, received_at) in rows {
            let time = match latest {
                Some((known, time)) if known == received_at => time,
                _ => self.time_for(edge, received_at),
            };
            latest = Some((received_at, time));
            let run = runs.entry(time).or_insert(sequence..=sequence);
            *run = sequence.min(*run.start())..=sequence.max(*run.end());
        }
        runs.into_iter().map(|(time, sequences)| (sequences, time)).collect()
    }

    fn time_for(&self, edge: &str, received_at: i64) -> i64 {
        let mut latest_first = self.0.iter().rev();
        let current = latest_first.find(|(time, offsets)| on_clock_of(edge, **time, offsets) <= received_at);
        current.map_or(i64::MIN, |(time, _)| *time)
    }
}

pub(crate) fn on_clock_of(edge: &str, time: i64, clock_offsets: &BTreeMap<String, i64>) -> i64 {
    time.saturating_add(clock_offsets.get(edge).copied().unwrap_or(0))
}
