//! The groups that close at one time, in the order of their first rows. Each part of them is one list for all.

use serde::{Deserialize, Serialize};

use crate::data::{Evidence, KeySet, Origin, OriginRef, Value};
use crate::functions::Accumulator;
use crate::limits::MAX_EVIDENCE;
use crate::operators::keyed::KEY_OVERHEAD_BYTES;

#[derive(Default)]
pub struct Window {
    /// Each group's keys, but for the window's own bounds.
    pub groups: KeySet,
    pub evidence: Evidence,
    pub bytes: usize,
    /// The time of each group's latest row. It is not saved, so a restored group is idle until it has another.
    pub latest: Vec<i64>,
    keys: Vec<Value>,
    accumulators: Vec<Accumulator>,
    /// How many keys and how many accumulators each group has.
    widths: (usize, usize),
}

#[derive(Serialize, Deserialize)]
pub struct SavedWindow<'a>(#[serde(borrow)] Vec<(&'a [u8], SavedGroup)>);

#[derive(Serialize, Deserialize)]
struct SavedGroup {
    keys: Vec<Value>,
    accumulators: Vec<Accumulator>,
    origin: Origin,
}

impl Window {
    /// Adds a group, and gives its number.
    pub fn open(
        &mut self,
        key: &[u8],
        keys: impl ExactSizeIterator<Item = Value>,
        accumulators: impl ExactSizeIterator<Item = Accumulator>,
        origin: OriginRef,
        time: i64,
    ) -> usize {
        let group = self.groups.insert(key);
        self.widths = (keys.len(), accumulators.len());
        self.keys.extend(keys);
        self.accumulators.extend(accumulators);
        self.evidence.open(origin);
        self.latest.push(time);
        self.bytes += self.bytes_of(group, key);
        group
    }

    pub fn bytes_of(&self, group: usize, key: &[u8]) -> usize {
        let parts = self.keys(group).iter().map(Value::bytes).chain(self.totals(group).iter().map(Accumulator::bytes));
        KEY_OVERHEAD_BYTES + key.len() + MAX_EVIDENCE * size_of::<u64>() + parts.sum::<usize>()
    }

    /// The groups that `keeps` wants, given the key and the size of each.
    pub fn retain(mut self, mut keeps: impl FnMut(&[u8], usize) -> bool) -> Self {
        let mut kept = Self::default();
        let origins = self.evidence.origins();
        let groups = std::mem::take(&mut self.groups);
        for (group, key) in groups.iter().enumerate() {
            if keeps(key, self.bytes_of(group, key)) {
                let keys = self.keys(group).to_vec();
                let time = self.latest[group];
                let totals =
                    self.totals_mut(group).iter_mut().map(|total| std::mem::replace(total, Accumulator::Count(0)));
                kept.open(key, keys.into_iter(), totals, origins.get(group), time);
            }
        }
        kept
    }

    #[inline]
    pub fn keys(&self, group: usize) -> &[Value] {
        &self.keys[group * self.widths.0..][..self.widths.0]
    }

    #[inline]
    pub fn totals(&self, group: usize) -> &[Accumulator] {
        &self.accumulators[group * self.widths.1..][..self.widths.1]
    }

    #[inline]
    pub fn totals_mut(&mut self, group: usize) -> &mut [Accumulator] {
        &mut self.accumulators[group * self.widths.1..][..self.widths.1]
    }

    pub fn save(&self) -> SavedWindow<'_> {
        let origins = self.evidence.origins();
        let groups = self.groups.iter().enumerate().map(|(group, key)| {
            let (keys, accumulators) = (self.keys(group).to_vec(), self.totals(group).to_vec());
            (key, SavedGroup { keys, accumulators, origin: origins.get(group).into() })
        });
        SavedWindow(groups.collect())
    }

    pub fn restore(saved: SavedWindow) -> Self {
        let mut window = Self::default();
        for (key, SavedGroup { keys, accumulators, origin }) in saved.0 {
            window.open(key, keys.into_iter(), accumulators.into_iter(), origin.view(), i64::MIN);
        }
        window
    }
}
