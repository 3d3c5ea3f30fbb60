//! One [`RowId`] for each row of a batch. Rows that follow one another in their feed, as most do, need no list.

use std::ops::Range;

use super::origin::RowId;

#[derive(Debug, Clone)]
pub enum RowIds {
    Consecutive { first: RowId, count: usize },
    Listed(Vec<RowId>),
}

impl Default for RowIds {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl RowIds {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Consecutive { count, .. } => *count,
            Self::Listed(ids) => ids.len(),
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> RowId {
        match self {
            Self::Consecutive { first, .. } => first.after(row),
            Self::Listed(ids) => ids[row],
        }
    }

    #[inline]
    pub fn list(&mut self) -> &mut Vec<RowId> {
        if let Self::Consecutive { first, count } = *self {
            *self = Self::Listed((0..count).map(|row| first.after(row)).collect());
        }
        match self {
            Self::Listed(ids) => ids,
            Self::Consecutive { .. } => unreachable!("it has just been listed"),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        Self::Listed(match self {
            Self::Consecutive { first, .. } => rows.iter().map(|row| first.after(*row as usize)).collect(),
            Self::Listed(ids) => rows.iter().map(|row| ids[*row as usize]).collect(),
        })
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        match self {
            Self::Consecutive { first, .. } => Self::Consecutive { first: first.after(rows.start), count: rows.len() },
            Self::Listed(ids) => Self::Listed(ids[rows].to_vec()),
        }
    }

    /// Adds those of `other` from row `from` on.
    pub fn append(&mut self, other: &Self, from: usize) {
        match self {
            _ if from == other.len() => {}
            Self::Consecutive { first, count }
                if matches!(other, Self::Consecutive { .. }) && first.after(*count) == other.get(from) =>
            {
                *count += other.len() - from;
            }
            _ => self.list().extend((from..other.len()).map(|row| other.get(row))),
        }
    }

    pub fn split_off(&mut self, at: usize) -> Self {
        match self {
            Self::Consecutive { first, count } => {
                Self::Consecutive { first: first.after(at), count: std::mem::replace(count, at) - at }
            }
            Self::Listed(ids) => Self::Listed(ids.split_off(at)),
        }
    }
}
