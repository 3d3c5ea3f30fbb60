//! State by key, with its size and its deadlines.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

pub type Key = Arc<[u8]>;
pub type KeyMap<T> = HashMap<Key, T, RandomState>;

/// What a map and a timer spend on each key, beyond its bytes.
pub const KEY_OVERHEAD_BYTES: usize = 96;

pub trait KeyState: Default {
    /// Must take constant time.
    fn bytes(&self) -> usize;
    /// The state needs attention once the watermark is past this.
    fn deadline(&self) -> Option<i64>;
    /// Whether it is as good as a new one, and so can be dropped.
    fn is_empty(&self) -> bool;
}

#[derive(Default, Serialize, Deserialize)]
pub struct Keyed<S> {
    entries: KeyMap<Entry<S>>,
    /// A deadline that moves later leaves its timer alone, so most rows never touch this.
    timers: BTreeSet<(i64, Key)>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Entry<S> {
    key: Key,
    state: S,
    timer: Option<i64>,
    bytes: usize,
}

impl<S: KeyState> Keyed<S> {
    pub fn contains(&self, key: &[u8]) -> bool {
        self.entries.contains_key(key)
    }

    pub fn states(&self) -> impl Iterator<Item = &S> {
        self.entries.values().map(|entry| &entry.state)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn update(&mut self, key: &[u8], change: impl FnOnce(&mut S)) {
        let entry = match self.entries.get_mut(key) {
            Some(entry) => entry,
            None => {
                let key = Key::from(key);
                self.entries.entry(key.clone()).or_insert(Entry { key, state: S::default(), timer: None, bytes: 0 })
            }
        };
        change(&mut entry.state);
        let is_empty = entry.state.is_empty();
        let deadline = entry.state.deadline().filter(|_| !is_empty);
        if is_empty || deadline.is_some_and(|deadline| entry.timer.is_none_or(|timer| deadline < timer)) {
            if let Some(timer) = std::mem::replace(&mut entry.timer, deadline) {
                self.timers.remove(&(timer, entry.key.clone()));
            }
            self.timers.extend(deadline.map(|deadline| (deadline, entry.key.clone())));
        }
        let bytes = if is_empty { 0 } else { KEY_OVERHEAD_BYTES + key.len() + size_of::<S>() + entry.state.bytes() };
        self.bytes = self.bytes + bytes - std::mem::replace(&mut entry.bytes, bytes);
        if is_empty {
            self.entries.remove(key);
        }
    }

    /// Visits each state whose deadline `watermark` has passed, or all of them once the input has ended. `expire` must
    /// leave no deadline that has passed.
    pub fn expire(&mut self, watermark: i64, mut expire: impl FnMut(&mut S)) {
        if watermark == i64::MAX {
            let mut entries: Vec<_> = std::mem::take(self).entries.into_values().collect();
            entries.sort_by(|a, b| a.key.cmp(&b.key));
            return entries.iter_mut().for_each(|entry| expire(&mut entry.state));
        }
        while self.timers.first().is_some_and(|(timer, _)| *timer < watermark)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.entries.entry(key.clone()).and_modify(|entry| entry.timer = None);
            self.update(&key, |state| {
                if state.deadline().is_some_and(|deadline| deadline < watermark) {
                    expire(state);
                }
            });
        }
        shrink(&mut self.entries);
    }
}

/// Gives memory back after a burst of keys.
pub fn shrink<T>(map: &mut KeyMap<T>) {
    const SLACK: usize = 8;
    if map.capacity() > SLACK * (map.len() + 128) {
        map.shrink_to(2 * map.len());
    }
}
