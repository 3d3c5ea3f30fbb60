//! The rows that one side of a join is holding, by time and by key.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::data::Row;
use crate::operators::keyed::{KEY_OVERHEAD_BYTES, Key, KeyMap, shrink};
use crate::operators::{Eviction, Holding};

/// A row's time, and a number that tells it from others of that time.
pub type Handle = (i64, u64);

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub row: Row,
    pub has_matched: bool,
    /// A row with a null in its key can match nothing, and is held only to be reported at its deadline.
    key: Option<Key>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Side {
    rows: BTreeMap<Handle, Held>,
    by_key: KeyMap<VecDeque<Handle>>,
    inserted: u64,
    bytes: usize,
}

impl Side {
    pub fn insert(&mut self, row: Row, key: Option<&[u8]>, has_matched: bool) {
        let handle = (row.time, self.inserted);
        self.inserted += 1;
        let key = key.map(|key| self.by_key.get_key_value(key).map_or_else(|| Key::from(key), |(key, _)| key.clone()));
        if let Some(key) = &key {
            let handles = self.by_key.entry(key.clone()).or_default();
            handles.insert(handles.partition_point(|earlier| *earlier < handle), handle);
        }
        let held = Held { row, has_matched, key };
        self.bytes += held.bytes();
        self.rows.insert(handle, held);
    }

    /// Leaves out the handles, which count every row that has ever been held.
    pub fn digest(&self) -> postcard::Result<u128> {
        crate::operators::digest_of_parts(self.rows.values())
    }

    pub fn remove(&mut self, handle: Handle) -> Option<Held> {
        let held = self.rows.remove(&handle)?;
        self.bytes -= held.bytes();
        if let Some(key) = &held.key
            && let Some(handles) = self.by_key.get_mut(key)
        {
            handles.remove(handles.partition_point(|earlier| *earlier < handle));
            if handles.is_empty() {
                self.by_key.remove(key);
            }
        }
        Some(held)
    }

    pub fn find(&self, key: &[u8], times: &RangeInclusive<i64>, mut found: impl FnMut(Handle)) {
        let Some(handles) = self.by_key.get(key) else { return };
        let from = handles.partition_point(|(time, _)| time < times.start());
        handles.range(from..).take_while(|(time, _)| time <= times.end()).for_each(|handle| found(*handle));
    }

    pub fn row(&self, handle: Handle) -> &Row {
        &self.rows[&handle].row
    }

    pub fn set_matched(&mut self, handle: Handle) {
        self.rows.entry(handle).and_modify(|held| held.has_matched = true);
    }

    /// Takes out the rows that are earlier than `time`, oldest first.
    pub fn expire(&mut self, time: i64, mut expired: impl FnMut(Held)) {
        while let Some(held) = self.earliest().filter(|handle| handle.0 < time).and_then(|handle| self.remove(handle)) {
            expired(held);
        }
        shrink(&mut self.by_key);
    }

    /// Oldest first. A row is as active as the latest of its key.
    pub fn holdings(&self) -> impl Iterator<Item = (Handle, Holding)> {
        self.rows.iter().map(|(handle, held)| {
            let latest = held.key.as_ref().and_then(|key| self.by_key.get(key)?.back()).unwrap_or(handle);
            (*handle, Holding::new(latest.0, held.bytes()))
        })
    }

    pub fn evict(&mut self, eviction: &mut Eviction) {
        let taken = self.holdings().filter(|((time, _), holding)| eviction.takes(*holding, *time..=*time));
        for handle in Vec::from_iter(taken.map(|(handle, _)| handle)) {
            self.remove(handle);
        }
    }

    pub fn earliest(&self) -> Option<Handle> {
        self.rows.first_key_value().map(|(handle, _)| *handle)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Held {
    fn bytes(&self) -> usize {
        self.row.bytes() + KEY_OVERHEAD_BYTES + self.key.as_ref().map_or(0, |key| key.len())
    }
}
