//! Distinct keys, numbered in the order in which they came.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Keys, same_key};

/// A number, or a text of nine bytes, makes a key no longer than this.
const SHORT: usize = 11;

#[derive(Default)]
pub struct KeySet {
    keys: Keys,
    entries: HashTable<Entry>,
    hasher: RandomState,
}

/// It holds all of a short key, which is thus found without a look at any other memory.
struct Entry {
    front: u64,
    back: u32,
    number: u32,
}

impl KeySet {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.keys.len()).map(|number| self.keys.of(number))
    }

    #[inline(always)]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let (front, back) = self.outline(key);
        let is_key = |entry: &Entry| {
            (entry.front, entry.back) == (front, back)
                && (key.len() <= SHORT || same_key(self.keys.of(entry.number as usize), key))
        };
        self.entries.find(self.hasher.hash_one((front, back)), is_key).map(|entry| entry.number as usize)
    }

    /// Adds a key that is not yet here, and gives its number.
    pub fn insert(&mut self, key: &[u8]) -> usize {
        let ((front, back), number) = (self.outline(key), self.keys.len());
        let hash = |entry: &Entry| self.hasher.hash_one((entry.front, entry.back));
        let entry = Entry { front, back, number: number as u32 };
        self.entries.insert_unique(hash(&entry), entry, hash);
        self.keys.push(key);
        number
    }

    /// The key's length, and then its bytes, or their hash if they do not fit.
    #[inline(always)]
    fn outline(&self, key: &[u8]) -> (u64, u32) {
        let back = key.last_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
        let front = match (key.first_chunk(), key.first_chunk()) {
            _ if key.len() > SHORT => self.hasher.hash_one(key),
            (Some(eight), _) => u64::from_le_bytes(*eight),
            (None, Some(four)) => u32::from_le_bytes(*four).into(),
            (None, None) => key.iter().fold(0, |front, byte| front << 8 | u64::from(*byte)),
        };
        (front << 8 | key.len().min(SHORT + 1) as u64, back)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_one_byte_or_in_length_are_told_apart() {
        let with_one = |length| (0..=length).map(move |at| Vec::from_iter((0..length).map(|it| u8::from(it == at))));
        let (keys, mut set) = (Vec::from_iter((0..20).flat_map(with_one)), KeySet::default());
        for key in &keys {
            assert_eq!(set.find(key), None);
            set.insert(key);
        }
        assert!(keys.iter().map(|key| set.find(key)).eq((0..keys.len()).map(Some)));
    }
}
