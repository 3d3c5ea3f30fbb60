//! State by key, with its size and its deadlines.

mod timers;

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::timers::Timers;
use crate::data::{KeyHash, KeyIndex, same_key};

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

/// States lie in numbered slots, and a new key takes the slot that was last freed, which is likely to be in cache.
#[derive(Default)]
pub struct Keyed<S> {
    index: KeyIndex,
    slots: Vec<Slot<S>>,
    free: Vec<usize>,
    /// A deadline that moves later leaves its timer alone, so most rows never touch these.
    timers: Timers,
    bytes: usize,
}

struct Slot<S> {
    key: SmallVec<[u8; 16]>,
    hash: KeyHash,
    /// 0 while the slot is free.
    bytes: usize,
    state: S,
}

/// The saved form. Only the entries' keys and states are read back.
#[derive(Serialize, Deserialize)]
struct Saved<'a, T> {
    #[serde(borrow)]
    entries: Vec<(&'a [u8], SavedEntry<'a, T>)>,
    timers: Vec<(i64, &'a [u8])>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct SavedEntry<'a, T> {
    key: &'a [u8],
    state: T,
    timer: Option<i64>,
    bytes: usize,
}

impl<S: KeyState> Keyed<S> {
    pub fn states(&self) -> impl Iterator<Item = &S> {
        self.live_slots().map(|slot| &slot.state)
    }

    fn live_slots(&self) -> impl Iterator<Item = &Slot<S>> {
        self.slots.iter().filter(|slot| slot.bytes > 0)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn update(&mut self, key: &[u8], change: impl FnOnce(&mut S)) {
        self.update_if(key, true, change);
    }

    /// Does nothing for a key that has no state, unless it `may_begin` one.
    #[inline]
    pub fn update_if(&mut self, key: &[u8], may_begin: bool, change: impl FnOnce(&mut S)) {
        let hash = self.index.hash(key);
        let slot = match self.index.find(hash, |slot| same_key(&self.slots[slot].key, key)) {
            Some(slot) => slot,
            None if may_begin => self.occupy(key, hash),
            None => return,
        };
        change(&mut self.slots[slot].state);
        self.account_for(slot);
    }

    fn occupy(&mut self, key: &[u8], hash: KeyHash) -> usize {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { key: SmallVec::new(), hash, bytes: 0, state: S::default() });
            self.slots.len() - 1
        });
        (self.slots[slot].key, self.slots[slot].hash) = (SmallVec::from_slice(key), hash);
        self.index.insert(hash, slot);
        slot
    }

    /// Brings a slot's timer and size up to date, or frees it.
    #[inline]
    fn account_for(&mut self, number: usize) {
        let slot = &mut self.slots[number];
        self.bytes -= std::mem::take(&mut slot.bytes);
        if slot.state.is_empty() {
            slot.state = S::default();
            self.index.remove(slot.hash, number);
            self.timers.set(number, None);
            return self.free.push(number);
        }
        slot.bytes = KEY_OVERHEAD_BYTES + slot.key.len() + size_of::<S>() + slot.state.bytes();
        self.bytes += slot.bytes;
        let deadline = slot.state.deadline();
        if deadline.is_some_and(|deadline| self.timers.get(number).is_none_or(|timer| deadline < timer)) {
            self.timers.set(number, deadline);
        }
    }

    /// Visits each state whose deadline `watermark` has passed, or all of them once the input has ended. `expire` must
    /// leave no deadline that has passed.
    pub fn expire(&mut self, watermark: i64, mut expire: impl FnMut(&mut S)) {
        if watermark == i64::MAX {
            let mut slots = std::mem::take(self).slots;
            let mut live: Vec<_> = slots.iter_mut().filter(|slot| slot.bytes > 0).collect();
            live.sort_unstable_by(|a, b| a.key.cmp(&b.key));
            return live.into_iter().for_each(|slot| expire(&mut slot.state));
        }
        while let Some(slot) = self.timers.pop(watermark) {
            let state = &mut self.slots[slot].state;
            if state.deadline().is_some_and(|deadline| deadline < watermark) {
                expire(state);
            }
            self.account_for(slot);
        }
        self.timers.tidy();
        if is_oversized(self.slots.len(), self.slots.len() - self.free.len()) {
            let live = std::mem::take(self).slots.into_iter().filter(|slot| slot.bytes > 0);
            live.for_each(|slot| self.update(&slot.key, |state| *state = slot.state));
        }
    }

    pub fn save<'a, T: Serialize>(&'a self, saved_form: impl Fn(&'a S) -> T) -> postcard::Result<Vec<u8>> {
        let entries = self.live_slots().map(|Slot { key, bytes, state, .. }| {
            (&key[..], SavedEntry { key, state: saved_form(state), timer: state.deadline(), bytes: *bytes })
        });
        let timers = self.live_slots().filter_map(|slot| Some((slot.state.deadline()?, &slot.key[..])));
        postcard::to_stdvec(&Saved { entries: entries.collect(), timers: timers.collect(), bytes: self.bytes })
    }

    pub fn restore<T: DeserializeOwned>(&mut self, saved: &[u8], state_of: impl Fn(T) -> S) -> postcard::Result<()> {
        let saved: Saved<T> = postcard::from_bytes(saved)?;
        saved.entries.into_iter().for_each(|(key, entry)| self.update(key, |state| *state = state_of(entry.state)));
        Ok(())
    }
}

/// Gives memory back after a burst of keys.
pub fn shrink<T>(map: &mut KeyMap<T>) {
    if is_oversized(map.capacity(), map.len()) {
        map.shrink_to(2 * map.len());
    }
}

fn is_oversized(room: usize, keys: usize) -> bool {
    const SLACK: usize = 8;
    room > SLACK * (keys + 128)
}
