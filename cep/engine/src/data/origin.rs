//! Where a row came from. That is a result's evidence, and it also orders rows of equal time and tells equal results
//! apart, so it never depends on how rows were batched or interleaved.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_EVIDENCE;

/// A row of a feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    first: RowId,
    others: Option<Arc<[RowId]>>,
    /// Tells apart rows that the same rows gave rise to.
    branch: u64,
}

impl Origin {
    #[inline]
    pub fn of(row: RowId) -> Self {
        Self { first: row, others: None, branch: 0 }
    }

    pub fn first(&self) -> RowId {
        self.first
    }

    pub fn branch(&self) -> u64 {
        self.branch
    }

    pub fn rows(&self) -> impl Iterator<Item = RowId> + '_ {
        std::iter::once(self.first).chain(self.others.iter().flat_map(|others| others.iter().copied()))
    }

    /// The origin of the `index`th copy of a row.
    pub fn fork(&self, index: u64) -> Self {
        const SPREAD: u64 = 1_000_003;
        Self { branch: self.branch.wrapping_mul(SPREAD).wrapping_add(index).wrapping_add(1), ..self.clone() }
    }

    /// Also cites `rows`, as far as there is room.
    pub fn citing(&self, rows: impl Iterator<Item = RowId>) -> Self {
        let others: Vec<RowId> = self.rows().skip(1).chain(rows).take(MAX_EVIDENCE - 1).collect();
        Self { first: self.first, others: (!others.is_empty()).then(|| others.into()), branch: self.branch }
    }

    /// The origin of a pair of rows. Each side keeps at least half of the room.
    pub fn join(&self, right: &Self) -> Self {
        let room_on_left = MAX_EVIDENCE - right.rows().count().min(MAX_EVIDENCE / 2);
        let others = self.rows().take(room_on_left).chain(right.rows()).take(MAX_EVIDENCE).skip(1);
        let pair = Self { first: self.first, others: Some(others.collect()), branch: self.branch };
        pair.fork(right.first.sequence).fork(right.branch)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.others.as_deref().map_or(0, size_of_val)
    }
}

/// Gathers the origin of a result that many rows make.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Evidence {
    first: Origin,
    others: Vec<RowId>,
}

impl Evidence {
    pub fn new(first: &Origin) -> Self {
        Self { first: first.clone(), others: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, origin: &Origin) {
        if self.others.len() < MAX_EVIDENCE - 1 {
            self.others.extend(origin.rows().take(MAX_EVIDENCE - 1 - self.others.len()));
        }
    }

    pub fn finish(&self) -> Origin {
        self.first.citing(self.others.iter().copied())
    }
}

/// The (feed, edge) pairs that a rule has had rows from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sources(Arc<Vec<(String, String)>>);

impl Sources {
    pub fn intern(&mut self, feed: &str, edge: &str) -> u32 {
        let known = self.0.iter().rposition(|source| source.0 == feed && source.1 == edge);
        known.unwrap_or_else(|| {
            Arc::make_mut(&mut self.0).push((feed.to_owned(), edge.to_owned()));
            self.0.len() - 1
        }) as u32
    }

    pub fn get(&self, row: RowId) -> Option<&(String, String)> {
        self.0.get(row.source as usize)
    }

    /// By feed name, then edge, then arrival.
    #[inline]
    pub fn compare(&self, a: &Origin, b: &Origin) -> Ordering {
        let compare_rows = |a: RowId, b: RowId| {
            let by_source = if a.source == b.source { Ordering::Equal } else { self.get(a).cmp(&self.get(b)) };
            by_source.then(a.sequence.cmp(&b.sequence))
        };
        compare_rows(a.first, b.first).then_with(|| {
            let difference = a.rows().zip(b.rows()).map(|(a, b)| compare_rows(a, b)).find(|order| order.is_ne());
            difference.unwrap_or_else(|| (a.rows().count(), a.branch).cmp(&(b.rows().count(), b.branch)))
        })
    }
}
