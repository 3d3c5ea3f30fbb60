//! Tells whether a counter that stamps each change, such as a `rowversion`, has started again. No I/O.
//!
//! A row that changes takes a new stamp. So a stamp that is found on another row has been given out twice.

use serde::{Deserialize, Serialize};

use super::witnesses::MAX_LATEST;

/// A stamp, and a hash of all the values of the row that bore it.
pub type Stamped = (i64, u32);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    lowest: Option<Stamped>,
    /// In rising order.
    latest: Vec<Stamped>,
    /// Rows have shared a stamp, as they do one that counts seconds, or a row's values differ at each reading.
    is_shared: bool,
}

/// How far the table's stamps now reach.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    /// The least and the greatest, unless it is empty.
    pub ends: Option<(i64, i64)>,
    /// No later change will bear a lower one, if the server says so.
    pub next: Option<i64>,
}

impl Extent {
    /// Whether a later change may bear this stamp.
    pub fn is_below(self, stamp: i64) -> bool {
        self.next.map_or(self.ends.is_some_and(|(_, greatest)| greatest < stamp), |next| next <= stamp)
    }
}

impl Counter {
    pub fn is_empty(&self) -> bool {
        self.lowest.is_none()
    }

    pub fn note(&mut self, row: Stamped) {
        if self.lowest.is_none_or(|lowest| row.0 < lowest.0) {
            self.lowest = Some(row);
        }
        match self.latest.binary_search_by_key(&row.0, |known| known.0) {
            Ok(place) => self.is_shared |= self.latest[place] != row,
            Err(place) => self.latest.insert(place, row),
        }
        self.latest.drain(..self.latest.len().saturating_sub(MAX_LATEST));
    }

    /// The stamps whose rows are worth looking at.
    pub fn witnessed(&self) -> Vec<i64> {
        self.lowest.iter().chain(&self.latest).map(|known| known.0).filter(|_| !self.is_shared).collect()
    }

    /// For rows whose values cannot tell them apart.
    pub fn disregard_values(&mut self) {
        self.is_shared = true;
    }

    pub fn is_given_out_again(&self, rows: &[Stamped]) -> bool {
        let is_on_another_row = |known: &Stamped| rows.iter().any(|row| row.0 == known.0) && !rows.contains(known);
        !self.is_shared && self.lowest.iter().chain(&self.latest).any(is_on_another_row)
    }

    pub fn has_fallen(&self, extent: Extent) -> bool {
        // By the table alone, the loss of its newest few rows cannot be told from their deletion. All of them must go.
        let reached = if extent.next.is_some() { self.latest.last() } else { self.latest.first() };
        let has_new_start = self.lowest.zip(extent.ends).is_some_and(|(lowest, (least, _))| least < lowest.0);
        has_new_start || reached.is_some_and(|reached| extent.is_below(reached.0))
    }
}
