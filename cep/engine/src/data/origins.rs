//! The origins of a batch's rows, in three lists, so that no row needs an allocation of its own.

use std::ops::Range;

use super::origin::{OriginRef, RowId, forked};
use super::row_ids::RowIds;
use crate::limits::MAX_EVIDENCE;

#[derive(Debug, Clone, Default)]
pub struct Origins {
    firsts: RowIds,
    /// Rows beyond its end are as a feed gave them, which most are.
    details: Vec<Detail>,
    cited: Vec<RowId>,
}

#[derive(Debug, Clone, Default)]
struct Detail {
    branch: u64,
    /// A part of [`Origins::cited`].
    others: Range<u32>,
}

impl Origins {
    /// Of rows that cite no others.
    pub fn of(rows: impl Iterator<Item = RowId>) -> Self {
        Self { firsts: RowIds::Listed(rows.collect()), ..Self::default() }
    }

    /// Of rows as a feed or a table gives them.
    pub fn consecutive(first: RowId, count: usize) -> Self {
        Self { firsts: RowIds::Consecutive { first, count }, ..Self::default() }
    }

    /// With room for this many rows, which each cite this many others.
    pub fn with_capacity(rows: usize, others: usize) -> Self {
        let (firsts, details) = (RowIds::Listed(Vec::with_capacity(rows)), Vec::with_capacity(rows));
        Self { firsts, details, cited: Vec::with_capacity(rows * others) }
    }

    #[inline]
    pub fn get(&self, row: usize) -> OriginRef<'_> {
        let first = self.firsts.get(row);
        self.details.get(row).map_or(OriginRef { first, others: &[], branch: 0 }, |Detail { branch, others }| {
            OriginRef { first, others: &self.cited[others.start as usize..others.end as usize], branch: *branch }
        })
    }

    #[inline]
    pub fn push(&mut self, origin: OriginRef) {
        self.push_with(origin, |_| {});
    }

    /// Adds an origin that also cites `rows`, as far as there is room.
    #[inline]
    pub fn push_citing(&mut self, origin: OriginRef, rows: impl Iterator<Item = RowId>) {
        let room = (MAX_EVIDENCE - 1).saturating_sub(origin.others.len());
        self.push_with(origin, |cited| cited.extend(rows.take(room)));
    }

    /// Adds the origin of a pair of rows. Each side keeps at least half of the room.
    pub fn push_pair(&mut self, left: OriginRef, right: OriginRef) {
        let room_on_left = MAX_EVIDENCE - 1 - (1 + right.others.len()).min(MAX_EVIDENCE / 2);
        let left = OriginRef { others: &left.others[..left.others.len().min(room_on_left)], ..left };
        self.push_citing(left.fork(right.first.sequence).fork(right.branch), right.rows());
    }

    #[inline]
    fn push_with(&mut self, origin: OriginRef, cite_more: impl FnOnce(&mut Vec<RowId>)) {
        let start = self.cited.len() as u32;
        if !origin.others.is_empty() {
            self.cited.extend_from_slice(origin.others);
        }
        cite_more(&mut self.cited);
        let others = start..self.cited.len() as u32;
        if origin.branch != 0 || !others.is_empty() {
            if self.details.len() < self.firsts.len() {
                self.details.resize(self.firsts.len(), Detail::default());
            }
            self.details.push(Detail { branch: origin.branch, others });
        }
        self.firsts.list().push(origin.first);
    }

    /// Makes each row the copy of itself that has its index.
    pub fn fork(&mut self, indexes: impl Iterator<Item = u64>) {
        self.details.resize(self.firsts.len(), Detail::default());
        self.details.iter_mut().zip(indexes).for_each(|(detail, index)| detail.branch = forked(detail.branch, index));
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        if self.details.is_empty() {
            return Self { firsts: self.firsts.take(rows), ..Self::default() };
        }
        rows.iter().map(|row| self.get(*row as usize)).collect()
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        if self.details.len() <= rows.start {
            return Self { firsts: self.firsts.slice(rows), ..Self::default() };
        }
        rows.map(|row| self.get(row)).collect()
    }

    pub fn append(&mut self, other: &Self) {
        (0..other.details.len()).for_each(|row| self.push(other.get(row)));
        self.firsts.append(&other.firsts, other.details.len());
    }

    pub fn split_off(&mut self, at: usize) -> Self {
        if self.details.len() <= at {
            return Self { firsts: self.firsts.split_off(at), ..Self::default() };
        }
        let rest = (at..self.firsts.len()).map(|row| self.get(row)).collect();
        self.firsts.list().truncate(at);
        self.details.truncate(at);
        rest
    }

    pub fn bytes(&self) -> usize {
        self.firsts.len() * size_of::<RowId>() + size_of_val(&self.details[..]) + size_of_val(&self.cited[..])
    }
}

impl<'a> FromIterator<OriginRef<'a>> for Origins {
    fn from_iter<I: IntoIterator<Item = OriginRef<'a>>>(origins: I) -> Self {
        let origins = origins.into_iter();
        let mut all = Self::with_capacity(origins.size_hint().0, 0);
        origins.for_each(|origin| all.push(origin));
        all
    }
}

/// Gathers the origins of results that many rows make. Rows are only noted as they come, and sorted out at the end.
#[derive(Default)]
pub struct Evidence {
    /// Each result's first row and branch.
    firsts: Vec<(RowId, u64)>,
    counts: Vec<u8>,
    citations: Vec<Citation>,
}

/// A [`RowId`], with the result that cites it in what would be its padding.
struct Citation {
    result: u32,
    source: u32,
    sequence: u64,
}

impl Evidence {
    /// Begins the next result.
    #[inline]
    pub fn open(&mut self, first: OriginRef) {
        self.firsts.push((first.first, first.branch));
        self.counts.push(0);
        first.others.iter().for_each(|row| self.cite(self.counts.len() - 1, *row));
    }

    #[inline]
    pub fn add(&mut self, result: usize, origin: OriginRef) {
        self.cite(result, origin.first);
        origin.others.iter().for_each(|row| self.cite(result, *row));
    }

    #[inline]
    fn cite(&mut self, result: usize, RowId { source, sequence }: RowId) {
        if usize::from(self.counts[result]) < MAX_EVIDENCE - 1 {
            self.counts[result] += 1;
            self.citations.push(Citation { result: result as u32, source, sequence });
        }
    }

    /// One for each result.
    pub fn origins(&self) -> Origins {
        let mut start = 0;
        let empty_detail = |((_, branch), count): (&(RowId, u64), &u8)| {
            let detail = Detail { branch: *branch, others: start..start };
            start += u32::from(*count);
            detail
        };
        let mut details: Vec<Detail> = self.firsts.iter().zip(&self.counts).map(empty_detail).collect();
        let mut cited = vec![RowId::unsourced(0); self.citations.len()];
        for &Citation { result, source, sequence } in &self.citations {
            let end = &mut details[result as usize].others.end;
            cited[*end as usize] = RowId { source, sequence };
            *end += 1;
        }
        Origins { firsts: RowIds::Listed(self.firsts.iter().map(|(first, _)| *first).collect()), details, cited }
    }
}
