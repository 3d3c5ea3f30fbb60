//! The columns by which state is kept, as one string of bytes for each row, and an index of such strings.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use arrow::buffer::NullBuffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Batch, Cells};

/// Keys, end to end.
pub struct Keys {
    bytes: Vec<u8>,
    /// One more than there are keys.
    offsets: Vec<usize>,
    nulls: Option<NullBuffer>,
}

impl Default for Keys {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0], nulls: None }
    }
}

impl Keys {
    pub fn new(batch: &Batch, columns: &[usize]) -> Self {
        Self::of_cells(&columns.iter().map(|column| batch.cells(*column)).collect::<Vec<_>>(), batch.len())
    }

    pub fn of_cells(columns: &[Cells], rows: usize) -> Self {
        let nulls = columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
        let (bytes, offsets) = match columns {
            [] => (Vec::new(), vec![0; rows + 1]),
            [column] if let Some(keys) = column.keys() => keys,
            _ => {
                let mut bytes = Vec::new();
                let ends = (0..rows).map(|row| {
                    columns.iter().for_each(|column| column.write_key(row, &mut bytes));
                    bytes.len()
                });
                let offsets = std::iter::once(0).chain(ends).collect();
                (bytes, offsets)
            }
        };
        Self { bytes, offsets, nulls }
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Nulls are equal to one another, as in `GROUP BY`.
    #[inline]
    pub fn of(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row]..self.offsets[row + 1]]
    }

    /// A null is equal to nothing, as in a join.
    #[inline]
    pub fn unless_null(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.of(row))
    }

    /// Cuts `rows` wherever the key changes.
    pub fn runs(&self, mut rows: Range<usize>) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        std::iter::from_fn(move || {
            let (start, key) = rows.next().map(|row| (row, self.of(row)))?;
            rows.start = rows.clone().find(|row| !same_key(self.of(*row), key)).unwrap_or(rows.end);
            Some((key, start..rows.start))
        })
    }

    pub(super) fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.offsets.push(self.bytes.len());
    }
}

/// Compares short keys without a call, as two loads that may overlap.
#[inline]
pub fn same_key(a: &[u8], b: &[u8]) -> bool {
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            0 => true,
            4..8 => same_ends::<4>(a, b),
            8..=16 => same_ends::<8>(a, b),
            _ => a == b,
        }
}

/// Finds the number under which a key is held elsewhere. It is small enough to stay in cache when the state is not.
#[derive(Default)]
pub struct KeyIndex {
    entries: HashTable<(KeyHash, u32)>,
    hasher: RandomState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyHash(u32);

impl KeyHash {
    /// The table looks at both ends of a hash.
    #[inline]
    fn wide(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

impl KeyIndex {
    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        let hash = hasher.finish();
        KeyHash((hash >> 32 ^ hash) as u32)
    }

    #[inline]
    pub fn find(&self, hash: KeyHash, is_key: impl Fn(usize) -> bool) -> Option<usize> {
        let entry = self.entries.find(hash.wide(), |(own, number)| *own == hash && is_key(*number as usize));
        entry.map(|(_, number)| *number as usize)
    }

    #[inline]
    pub fn insert(&mut self, hash: KeyHash, number: usize) {
        self.entries.insert_unique(hash.wide(), (hash, number as u32), |(hash, _)| hash.wide());
    }

    #[inline]
    pub fn remove(&mut self, hash: KeyHash, number: usize) {
        if let Ok(entry) = self.entries.find_entry(hash.wide(), |(_, own)| *own as usize == number) {
            entry.remove();
        }
    }
}
