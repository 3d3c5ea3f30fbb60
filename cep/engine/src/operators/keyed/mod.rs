//! State by key, with its size and its deadlines.

mod prefetch;
mod timers;

use std::collections::HashMap;
use std::hint::black_box;
use std::ops::RangeInclusive;
use std::sync::Arc;

use citypro_model::time::Watermark;
use foldhash::fast::RandomState;
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

pub use self::prefetch::prefetch;
use self::timers::Timers;
use super::{Eviction, Holding};
use crate::data::{KeyHash, KeyIndex, Keys, same_key};

pub type Key = Arc<[u8]>;
pub type KeyMap<T> = HashMap<Key, T, RandomState>;

/// What a map and a timer spend on each key, beyond its bytes.
pub const KEY_OVERHEAD_BYTES: usize = 96;

/// States are fetched from memory this many at a time, and then all stay in the nearest cache until their turns.
const FETCHED_AT_ONCE: usize = 32;

/// A time that no watermark passes.
pub const NEVER: i64 = Watermark::END.micros();

pub trait KeyState: Default {
    /// Must take constant time.
    fn bytes(&self) -> usize;
    /// The state needs attention once the watermark is past this.
    fn deadline(&self) -> Option<i64>;
    /// The event time of its latest row.
    fn last_active(&self) -> i64;
    /// Whether it is as good as a new one, and so can be dropped.
    fn is_empty(&self) -> bool;
    /// Asks for the memory that it points to, which it is about to need.
    fn prefetch(&self) {}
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
    /// The time of the one of its timers that counts, or [`NEVER`].
    timer: i64,
    state: S,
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
        self.update_if(key, self.index.hash(key), true, change);
    }

    /// Takes each row in turn to its key's state. A row whose key has none is passed over, unless it `may_begin` one.
    #[inline]
    pub fn update_each(
        &mut self,
        keys: &Keys,
        may_begin: impl Fn(usize) -> bool,
        mut change: impl FnMut(usize, &mut S),
    ) {
        let hashes = Vec::from_iter((0..keys.len()).map(|row| self.index.hash(keys.of(row))));
        let mut likely = Vec::with_capacity(FETCHED_AT_ONCE);
        for (hashes, first) in hashes.chunks(FETCHED_AT_ONCE).zip((0..).step_by(FETCHED_AT_ONCE)) {
            likely.clear();
            likely.extend(hashes.iter().filter_map(|hash| self.index.find(*hash, |_| true)));
            self.free.iter().rev().take(FETCHED_AT_ONCE / 2).for_each(|slot| prefetch(&self.slots[*slot]));
            self.fetch(likely.iter().copied());
            for (hash, row) in hashes.iter().zip(first..) {
                self.update_if(keys.of(row), *hash, may_begin(row), |state| change(row, state));
            }
        }
    }

    /// In short loops, the processor waits for the memory of all of them at once.
    #[inline]
    fn fetch(&self, slots: impl Iterator<Item = usize> + Clone) {
        slots.clone().for_each(|slot| prefetch(&self.slots[slot]));
        slots.for_each(|slot| self.slots[slot].state.prefetch());
    }

    #[inline]
    fn update_if(&mut self, key: &[u8], hash: KeyHash, may_begin: bool, change: impl FnOnce(&mut S)) {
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
            self.slots.push(Slot { key: SmallVec::new(), hash, bytes: 0, timer: NEVER, state: S::default() });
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
            slot.timer = NEVER;
            return self.free.push(number);
        }
        slot.bytes = KEY_OVERHEAD_BYTES + slot.key.len() + size_of::<S>() + slot.state.bytes();
        self.bytes += slot.bytes;
        if let Some(deadline) = slot.state.deadline().filter(|deadline| *deadline < slot.timer) {
            slot.timer = deadline;
            self.timers.push((deadline, number as u32));
        }
    }

    /// Visits each state whose deadline `watermark` has passed, or all of them once the input has ended. `expire` must
    /// leave no deadline that has passed.
    pub fn expire(&mut self, watermark: Watermark, mut expire: impl FnMut(&mut S)) {
        if watermark.has_ended() {
            let mut slots = std::mem::take(self).slots;
            let mut live: Vec<_> = slots.iter_mut().filter(|slot| slot.bytes > 0).collect();
            live.sort_unstable_by(|a, b| a.key.cmp(&b.key));
            return live.into_iter().for_each(|slot| expire(&mut slot.state));
        }
        let mut due = Vec::new();
        loop {
            due.extend(std::iter::from_fn(|| self.timers.pop(watermark.micros())).take(FETCHED_AT_ONCE));
            if due.is_empty() {
                break;
            }
            let slots = due.iter().map(|(_, slot)| *slot as usize);
            self.fetch(slots.clone());
            // Most are about to leave the index.
            slots.for_each(|slot| _ = black_box(self.index.find(self.slots[slot].hash, |_| true)));
            for (time, number) in due.drain(..) {
                let slot = &mut self.slots[number as usize];
                if slot.timer == time {
                    slot.timer = NEVER;
                    if slot.state.deadline().is_some_and(|deadline| watermark.has_passed(deadline)) {
                        expire(&mut slot.state);
                    }
                    self.account_for(number as usize);
                }
            }
        }
        // Distant deadlines could otherwise pile up timers that no longer count.
        if is_oversized(self.timers.len(), self.slots.len()) {
            let timers = self.slots.iter().map(|slot| slot.timer).zip(0..);
            self.timers = timers.filter(|(time, _)| *time < NEVER).collect();
        }
        if is_oversized(self.slots.len(), self.slots.len() - self.free.len()) {
            let live = std::mem::take(self).slots.into_iter().filter(|slot| slot.bytes > 0);
            live.for_each(|slot| self.update(&slot.key, |state| *state = slot.state));
        }
    }

    pub fn holdings(&self, holdings: &mut Vec<Holding>) {
        holdings.extend(self.live_slots().map(|slot| Holding::new(slot.state.last_active(), slot.bytes)));
    }

    /// `rows` gives the times of the rows that a state was made from.
    pub fn evict(&mut self, eviction: &mut Eviction, rows: impl Fn(&S) -> RangeInclusive<i64>) {
        for number in 0..self.slots.len() {
            let slot = &mut self.slots[number];
            if slot.bytes > 0 && eviction.takes(Holding::new(slot.state.last_active(), slot.bytes), rows(&slot.state)) {
                slot.state = S::default();
                self.account_for(number);
            }
        }
    }

    pub fn save<'a, T: Serialize>(&'a self, saved_form: impl Fn(&'a S) -> T) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&Vec::from_iter(self.live_slots().map(|slot| (&slot.key[..], saved_form(&slot.state)))))
    }

    pub fn digest<'a, T: Serialize>(&'a self, saved_form: impl Fn(&'a S) -> T) -> postcard::Result<u128> {
        super::digest_of_parts(self.live_slots().map(|slot| (&slot.key[..], saved_form(&slot.state))))
    }

    pub fn restore<T: DeserializeOwned>(&mut self, saved: &[u8], state_of: impl Fn(T) -> S) -> postcard::Result<()> {
        let entries: Vec<(&[u8], T)> = postcard::from_bytes(saved)?;
        entries.into_iter().for_each(|(key, saved)| self.update(key, |state| *state = state_of(saved)));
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
