//! Tells whether a table that is polled by id is still the one that was read. No I/O.
//!
//! Ids are given out again after `TRUNCATE ... RESTART IDENTITY`, or a restore from a backup. So a few rows are
//! remembered. A row with a known id is the same row if it has the same event time. Its other values may be edited.

use serde::{Deserialize, Serialize};

pub const MAX_LATEST: usize = 16;

/// A row, by hashes of its event time and of all its values.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub id: i64,
    pub time: u32,
    pub values: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Witnesses {
    lowest: Option<Witness>,
    /// The rows with the highest ids, in rising order.
    latest: Vec<Witness>,
    /// The table has been seen empty since the last of those was read.
    was_emptied: bool,
    /// Ids up to this one had been read before the cursor was moved back.
    rewound_from: Option<i64>,
}

/// What the table now has at or below the cursor: its first row, its last few, and those with the witnesses' ids.
pub struct Evidence {
    pub rows: Vec<Witness>,
    /// The event time is one that differs at each reading, such as `now()`.
    pub is_time_volatile: bool,
}

impl Witnesses {
    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.lowest.iter().chain(&self.latest).map(|witness| witness.id)
    }

    /// Whether this is the last row that was read.
    pub fn ends_with(&self, row: Witness, is_time_volatile: bool) -> bool {
        let is_alike = |last: &Witness| if self.was_emptied { *last == row } else { last.time == row.time };
        self.latest.last().is_some_and(|last| last.id == row.id && (is_time_volatile || is_alike(last)))
    }

    pub fn has_another_time_for(&self, row: &Witness) -> bool {
        self.lowest.iter().chain(&self.latest).any(|known| known.id == row.id && known.time != row.time)
    }

    /// Whether a new row has an id that was in use before.
    pub fn is_reused(&self, id: i64) -> bool {
        self.rewound_from.is_some_and(|from| id <= from)
    }

    pub fn note(&mut self, row: Witness) {
        if self.lowest.is_none_or(|lowest| row.id < lowest.id) {
            self.lowest = Some(row);
        }
        if let Err(place) = self.latest.binary_search_by_key(&row.id, |witness| witness.id) {
            self.latest.insert(place, row);
        }
        self.was_emptied &= self.latest.last().is_some_and(|last| last.id > row.id);
        self.latest.drain(..self.latest.len().saturating_sub(MAX_LATEST));
        self.rewound_from.take_if(|from| row.id > *from);
    }

    /// For when the row at `highest` is not the one that was read. Gives the id up to which the table has been read.
    pub fn reconcile(&mut self, highest: i64, evidence: &Evidence) -> Option<i64> {
        let Evidence { rows, is_time_volatile } = evidence;
        let with_id = |id: i64| rows.iter().filter(move |row| row.id == id);
        let stands = |known: &Witness| with_id(known.id).any(|row| row.time == known.time || *is_time_volatile);
        let is_replaced = |known: &Witness| with_id(known.id).next().is_some() && !stands(known);
        let is_edited = |known: &Witness| !is_time_volatile && with_id(known.id).any(|row| row.values != known.values);
        let has_new_start = self.lowest.is_some_and(|lowest| {
            is_replaced(&lowest) || rows.iter().any(|row| row.id < lowest.id) || self.was_emptied && is_edited(&lowest)
        });
        let has_new_end = self.latest.iter().any(is_replaced);

        // A table that is being filled again with the same rows must not be read twice.
        self.was_emptied |= rows.is_empty();
        if self.was_emptied && !has_new_start && !has_new_end {
            return Some(highest);
        }
        let read_to = match self.latest.iter().rfind(|known| stands(known)) {
            _ if self.was_emptied && has_new_start => None,
            Some(link_state) if self.latest.iter().any(|known| known.id > link_state.id && is_replaced(known)) => {
                Some(link_state.id)
            }
            None if has_new_start || has_new_end => None,
            _ => rows.iter().map(|row| row.id).max(),
        };
        let is_kept = |row: &&Witness| Some(row.id) <= read_to;
        // That the newest row alone was deleted or edited is no news.
        let is_news = self.latest.iter().filter(|known| !is_kept(known)).count() > 1 || read_to.is_none();
        let rewound_from = self.rewound_from.max(is_news.then_some(highest));
        let kept: Vec<_> = rows.iter().filter(is_kept).copied().collect();
        *self = Self::default();
        kept.into_iter().for_each(|row| self.note(row));
        self.rewound_from = rewound_from;
        read_to
    }
}
