//! A rule's results.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use citypro_model::schema::point_type;

use crate::data::{Batch, Cells, Sources};

/// Some results of one rule. Its methods take a row of `rows`, and panic beyond the last.
#[derive(Debug, Clone)]
pub struct Output {
    /// The name that the rule was added under.
    pub rule: Arc<str>,
    /// In the plan's [`schema`](crate::Plan::schema).
    pub rows: RecordBatch,
    /// The same rows, as operators hold them, from `start` on. Other rules' results may lie around them.
    pub(crate) batch: Arc<Batch>,
    pub(crate) start: usize,
    pub(crate) sources: Sources,
    pub(crate) is_of_condition: bool,
}

/// What has become of a condition's result. One whose values change leaves, and enters with the new ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Movement {
    /// It holds from this instant.
    Enter,
    /// It holds no longer.
    Leave,
}

impl Movement {
    /// The branch of the origin of this move of a result, which has `copy` equal ones before it.
    pub(crate) fn branch(self, copy: u64) -> u64 {
        copy << 1 | u64::from(self == Self::Leave)
    }
}

/// A row of a feed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowRef {
    /// The feed's name.
    pub feed: String,
    /// The edge that it came from.
    pub edge: String,
    /// Its number among that edge's rows.
    pub sequence: u64,
}

impl Output {
    /// When it happened: a row's time, a pair's later time, a window's end, an absence's deadline, or the time of a
    /// match's last row.
    pub fn time(&self, row: usize) -> i64 {
        self.batch.times[self.place_in_batch(row)]
    }

    /// Nothing, unless its rule is a condition. Its [`time`](Self::time) is then the instant of the move.
    pub fn movement(&self, row: usize) -> Option<Movement> {
        let branch = self.batch.origins.get(self.place_in_batch(row)).branch;
        self.is_of_condition.then_some(if branch & 1 == 0 { Movement::Enter } else { Movement::Leave })
    }

    /// The longitude and latitude of its first point that is not null, or else of its columns `lon` and `lat`.
    pub fn place(&self, row: usize) -> Option<(f64, f64)> {
        let mut points = self.rows.columns().iter().filter(|column| *column.data_type() == point_type());
        let number = |name| {
            let column = self.rows.column_by_name(name)?.as_primitive_opt::<Float64Type>()?;
            column.is_valid(row).then(|| column.value(row))
        };
        points.find_map(|column| Cells::new(column).value(row).as_point()).or_else(|| number("lon").zip(number("lat")))
    }

    /// Up to [`MAX_EVIDENCE`](crate::limits::MAX_EVIDENCE) of the rows that caused it.
    pub fn evidence(&self, row: usize) -> Vec<RowRef> {
        let mut evidence = Vec::new();
        for id in self.batch.origins.get(self.place_in_batch(row)).rows() {
            let Some((feed, edge)) = self.sources.get(id).cloned() else { continue };
            let row = RowRef { feed, edge, sequence: id.sequence };
            if !evidence.contains(&row) {
                evidence.push(row);
            }
        }
        evidence
    }

    /// Identifies the result, the same under any batching, interleaving or restore. Results that are equal in time and
    /// values are told apart by the rows that caused them, which needs no state.
    pub fn digest(&self, row: usize) -> [u8; 16] {
        let origin = self.batch.origins.get(self.place_in_batch(row));
        let mut bytes = [self.time(row).to_le_bytes(), origin.branch.to_le_bytes()].concat();
        self.batch.columns.iter().for_each(|column| Cells::new(column).write_key(self.start + row, &mut bytes));
        // A condition numbers its equal results itself.
        for id in origin.rows().filter(|_| !self.is_of_condition) {
            bytes.extend(id.sequence.to_le_bytes());
            for name in self.sources.get(id).into_iter().flat_map(|(feed, edge)| [feed, edge]) {
                bytes.extend(name.bytes().chain([0xff]));
            }
        }
        let hash = blake3::hash(&bytes);
        std::array::from_fn(|index| hash.as_bytes()[index])
    }

    fn place_in_batch(&self, row: usize) -> usize {
        assert!(row < self.rows.num_rows(), "row {row} is beyond the last");
        self.start + row
    }

    /// The sequence number of the first row that a result cites, if there is such a result.
    pub(crate) fn first_cited(&self, row: usize) -> Option<u64> {
        (row < self.rows.num_rows()).then(|| self.batch.origins.get(self.start + row).first.sequence)
    }

    /// Some of its rows, as another rule's.
    pub(crate) fn slice_for(&self, rule: &Arc<str>, rows: Range<usize>) -> Self {
        let (batch, sources, start) = (self.batch.clone(), self.sources.clone(), self.start + rows.start);
        Self { rule: rule.clone(), rows: self.rows.slice(rows.start, rows.len()), batch, start, sources, ..*self }
    }
}
