//! What is left to correct for some rows that a rule has missed. No I/O.

use std::ops::RangeInclusive;

use citypro_engine::Dependence;
use serde::{Deserialize, Serialize};

/// Each run of a rule has a cost of its own, so the nearest spans are joined until there are no more than this.
const MOST_SPANS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CorrectionSpan {
    /// The event times of the rows.
    pub rows: RangeInclusive<i64>,
    /// Any of them may have been missed, and not only those that are marked late.
    pub is_lost: bool,
    /// Nothing else is wrong with their results but that the rows which are marked late had no part in them.
    pub is_only_late: bool,
    /// Results from before this time are right.
    pub corrected_before: i64,
    /// Their feed's time when late rows came, which tells news from history.
    pub came_at: Option<i64>,
}

impl CorrectionSpan {
    pub fn of_lost_rows(rows: RangeInclusive<i64>) -> Self {
        Self { rows, is_lost: true, is_only_late: false, corrected_before: i64::MIN, came_at: None }
    }

    pub fn of_late_rows(rows: RangeInclusive<i64>, came_at: i64) -> Self {
        Self { is_lost: false, is_only_late: true, came_at: Some(came_at), ..Self::of_lost_rows(rows) }
    }

    /// For results that nobody has given, though no row was missed.
    pub fn of_results(times: RangeInclusive<i64>) -> Self {
        Self { corrected_before: *times.start(), is_lost: false, ..Self::of_lost_rows(times) }
    }

    /// The times of the results that may still be wrong, among those that are the version's to give.
    pub fn results(&self, dependence: Dependence, own: &RangeInclusive<i64>) -> RangeInclusive<i64> {
        let all = dependence.results_of(&self.rows);
        self.corrected_before.max(*all.start()).max(*own.start())..=*all.end().min(own.end())
    }

    fn join(&self, other: &Self, dependence: Dependence) -> Self {
        let first_result = |span: &Self| *span.results(dependence, &(i64::MIN..=i64::MAX)).start();
        Self {
            rows: *self.rows.start().min(other.rows.start())..=*self.rows.end().max(other.rows.end()),
            is_lost: self.is_lost || other.is_lost,
            is_only_late: self.is_only_late && other.is_only_late,
            corrected_before: first_result(self).min(first_result(other)),
            came_at: self.came_at.max(other.came_at),
        }
    }
}

/// Drops the spans that are done, and joins those that would read the same rows.
pub fn coalesce(
    mut spans: Vec<CorrectionSpan>,
    dependence: Dependence,
    own: &RangeInclusive<i64>,
) -> Vec<CorrectionSpan> {
    let read = |span: &CorrectionSpan| dependence.rows_of(&span.results(dependence, own));
    let distance =
        |earlier: &CorrectionSpan, later: &CorrectionSpan| read(later).start().saturating_sub(*read(earlier).end());
    spans.retain(|span| !span.results(dependence, own).is_empty());
    spans.sort_by_key(|span| *read(span).start());

    let mut joined: Vec<CorrectionSpan> = Vec::new();
    for span in spans {
        match joined.last_mut() {
            Some(last) if distance(last, &span) <= 0 => *last = last.join(&span, dependence),
            _ => joined.push(span),
        }
    }
    while joined.len() > MOST_SPANS {
        let nearest = (1..joined.len()).min_by_key(|index| distance(&joined[index - 1], &joined[*index])).unwrap_or(1);
        let later = joined.remove(nearest);
        joined[nearest - 1] = joined[nearest - 1].join(&later, dependence);
    }
    joined
}
