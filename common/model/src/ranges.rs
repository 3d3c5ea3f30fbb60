//! Arithmetic on runs of sequence numbers.

use std::ops::Range;

/// What both have, if anything.
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

/// What is left of `range` without any of `others`, in order.
pub fn subtract<'a>(range: Range<u64>, others: impl IntoIterator<Item = &'a Range<u64>>) -> Vec<Range<u64>> {
    let mut left = Vec::from_iter(Some(range).filter(|range| !range.is_empty()));
    for other in others.into_iter().filter(|other| !other.is_empty()) {
        let around = |own: Range<u64>| [own.start..own.end.min(other.start), own.start.max(other.end)..own.end];
        left = left.into_iter().flat_map(around).filter(|piece| !piece.is_empty()).collect();
    }
    left
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}
