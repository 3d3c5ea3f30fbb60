//! Where a row came from. That is a result's evidence, and it also orders rows of equal time and tells equal results
//! apart, so it never depends on how rows were batched or interleaved.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::limits::MAX_EVIDENCE;

/// A row of a feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowId {
    /// An index into [`Sources`].
    pub source: u32,
    pub sequence: u64,
}

impl RowId {
    /// A tick, or a row of a reference table.
    pub fn unsourced(sequence: u64) -> Self {
        Self { source: u32::MAX, sequence }
    }

    /// The row that comes this many after it from the same source.
    #[inline]
    pub fn after(self, rows: usize) -> Self {
        Self { sequence: self.sequence.wrapping_add(rows as u64), ..self }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct OriginRef<'a> {
    pub first: RowId,
    pub others: &'a [RowId],
    /// Tells apart rows that the same rows gave rise to.
    pub branch: u64,
}

impl<'a> OriginRef<'a> {
    #[inline]
    pub fn rows(self) -> impl Iterator<Item = RowId> + 'a {
        std::iter::once(self.first).chain(self.others.iter().copied())
    }

    /// The origin of the `index`th copy of a row.
    pub fn fork(self, index: u64) -> Self {
        Self { branch: forked(self.branch, index), ..self }
    }
}

pub(super) fn forked(branch: u64, index: u64) -> u64 {
    const SPREAD: u64 = 1_000_003;
    branch.wrapping_mul(SPREAD).wrapping_add(index).wrapping_add(1)
}

/// The origin of a row that an operator holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    first: RowId,
    others: Option<Box<[RowId]>>,
    branch: u64,
}

impl Origin {
    /// Cites the first of these that are rows of feeds, as far as there is room.
    pub fn citing(rows: impl IntoIterator<Item = RowId>) -> Self {
        let none = RowId::unsourced(0);
        let mut rows = rows.into_iter().filter(|row| row.source != none.source).take(MAX_EVIDENCE);
        let first = rows.next().unwrap_or(none);
        Self { first, others: Some(Box::from_iter(rows)).filter(|others| !others.is_empty()), branch: 0 }
    }

    #[inline]
    pub fn view(&self) -> OriginRef<'_> {
        OriginRef { first: self.first, others: self.others.as_deref().unwrap_or_default(), branch: self.branch }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(self.view().others)
    }
}

impl From<OriginRef<'_>> for Origin {
    #[inline]
    fn from(OriginRef { first, others, branch }: OriginRef) -> Self {
        Self { first, others: (!others.is_empty()).then(|| others.into()), branch }
    }
}

/// The (feed, edge) pairs that a rule has had rows from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sources(Arc<Known>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Known {
    names: Vec<(String, String)>,
    #[serde(skip)]
    ranks: OnceLock<Vec<u32>>,
}

impl Sources {
    pub fn intern(&mut self, feed: &str, edge: &str) -> u32 {
        let source = self.0.names.iter().rposition(|source| source.0 == feed && source.1 == edge);
        source.unwrap_or_else(|| {
            let known = Arc::make_mut(&mut self.0);
            known.names.push((feed.to_owned(), edge.to_owned()));
            known.ranks.take();
            known.names.len() - 1
        }) as u32
    }

    pub fn get(&self, row: RowId) -> Option<&(String, String)> {
        self.0.names.get(row.source as usize)
    }

    /// Each source's place in the order of [`Self::compare`], from 1, since unsourced rows come first.
    pub fn ranks(&self) -> &[u32] {
        let Known { names, ranks } = &*self.0;
        ranks.get_or_init(|| {
            let mut by_name = Vec::from_iter(0..names.len());
            by_name.sort_unstable_by_key(|source| &names[*source]);
            let mut ranks = vec![0; names.len()];
            by_name.into_iter().zip(1..).for_each(|(source, rank)| ranks[source] = rank);
            ranks
        })
    }

    /// By feed name, then edge, then arrival.
    #[inline]
    pub fn compare(&self, a: OriginRef, b: OriginRef) -> Ordering {
        let compare_rows = |a: RowId, b: RowId| {
            let by_source = if a.source == b.source { Ordering::Equal } else { self.get(a).cmp(&self.get(b)) };
            by_source.then(a.sequence.cmp(&b.sequence))
        };
        compare_rows(a.first, b.first).then_with(|| {
            let difference = a.rows().zip(b.rows()).map(|(a, b)| compare_rows(a, b)).find(|order| order.is_ne());
            difference.unwrap_or_else(|| (a.others.len(), a.branch).cmp(&(b.others.len(), b.branch)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Sources;

    #[test]
    fn ranks_follow_a_new_source_and_are_not_saved() {
        let mut sources = Sources::default();
        sources.intern("calls", "north");
        assert_eq!(sources.ranks(), [1]);
        sources.intern("calls", "east");
        assert_eq!(sources.ranks(), [2, 1]);

        let saved = postcard::to_stdvec(&sources).unwrap();
        assert_eq!(saved, postcard::to_stdvec(&vec![("calls", "north"), ("calls", "east")]).unwrap());
        assert_eq!(postcard::from_bytes::<Sources>(&saved).unwrap().ranks(), [2, 1]);
    }
}
