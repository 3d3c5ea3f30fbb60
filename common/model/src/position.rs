//! How far a consumer has read a feed. This is what makes processing exactly-once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::Watermark;

/// An edge numbers its generations from here. Lower ones are from releases whose core remembered only the latest.
pub const FIRST_GENERATION: u64 = 1 << 52;

/// What an envelope says of itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub edge: String,
    /// Rises at each start of the edge, and when another machine has used its name. A cache that is new, copied or
    /// restored uses sequence numbers again, and this keeps its rows from being taken for repeats.
    pub generation: u64,
    pub first_sequence: u64,
    /// Holds once this envelope's rows have been taken.
    pub watermark: Watermark,
    /// The edge's clock, held from going back. No later row was received before this.
    pub clock: Watermark,
}

impl Stamp {
    /// With a sequence number, this names one row of a feed for good.
    pub fn origin(&self) -> String {
        origin(&self.edge, self.generation)
    }
}

pub fn origin(edge: &str, generation: u64) -> String {
    format!("{edge}@{generation}")
}

/// The edge and the generation in what [`Stamp::origin`] gave.
pub fn split_origin(origin: &str) -> Option<(&str, u64)> {
    let (edge, generation) = origin.rsplit_once('@')?;
    Some((edge, generation.parse().ok()?))
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedPosition {
    /// The next offset to read in the feed's topic.
    pub offset: u64,
    pub edges: BTreeMap<String, EdgePosition>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct EdgePosition {
    pub generation: u64,
    pub next_sequence: u64,
    pub watermark: Watermark,
    pub clock: Watermark,
}

/// Which of an envelope's rows are new to a consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Admission {
    /// Leading rows that it has already taken.
    pub repeated: usize,
    /// Rows before this envelope that never came. If the edge sends them again, only the repository takes them.
    pub missing: u64,
}

impl FeedPosition {
    /// Moves past an envelope of `rows` rows.
    pub fn admit(&mut self, stamp: &Stamp, rows: usize) -> Admission {
        let start = EdgePosition {
            generation: stamp.generation,
            next_sequence: 0,
            watermark: Watermark::NONE,
            clock: Watermark::NONE,
        };
        let edge = self.edges.entry(stamp.edge.clone()).or_insert(start);
        if stamp.generation < edge.generation {
            return Admission { repeated: rows, missing: 0 };
        }
        if stamp.generation > edge.generation {
            (edge.generation, edge.next_sequence) = (stamp.generation, edge.next_sequence.min(stamp.first_sequence));
        }
        let overlap = edge.next_sequence.saturating_sub(stamp.first_sequence);
        let admission = Admission {
            repeated: usize::try_from(overlap).map_or(rows, |overlap| overlap.min(rows)),
            missing: stamp.first_sequence.saturating_sub(edge.next_sequence),
        };
        edge.next_sequence = edge.next_sequence.max(stamp.first_sequence.saturating_add(rows as u64));
        edge.watermark = edge.watermark.max(stamp.watermark);
        edge.clock = edge.clock.max(stamp.clock);
        admission
    }

    /// Whether a consumer here has read this row.
    pub fn has_passed(&self, edge: &str, generation: u64, sequence: u64) -> bool {
        self.edges.get(edge).is_some_and(|own| (generation, sequence) < (own.generation, own.next_sequence))
    }

    /// The edges of which a consumer here has yet to read rows that one at `other` has read.
    pub fn edges_behind<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let lacks_rows = |(edge, theirs): &(&String, &EdgePosition)| {
            let own = self.edges.get(*edge).map_or((0, 0), |own| (own.generation, own.next_sequence));
            // A start raises the generation, whether or not any row follows.
            own < (theirs.generation, theirs.next_sequence) && own.1 != theirs.next_sequence
        };
        other.edges.iter().filter(lacks_rows).map(|(edge, _)| edge.as_str())
    }

    /// The watermark of the slowest of `edges`. One that has not been heard from holds the feed back.
    pub fn watermark(&self, edges: &[String]) -> Watermark {
        self.slowest(edges, |edge| edge.watermark)
    }

    /// The watermark of the feed's revisions, which are timed by when they came.
    pub fn clock(&self, edges: &[String]) -> Watermark {
        self.slowest(edges, |edge| edge.clock)
    }

    fn slowest(&self, edges: &[String], time: fn(&EdgePosition) -> Watermark) -> Watermark {
        edges.iter().map(|name| self.edges.get(name).map_or(Watermark::NONE, time)).min().unwrap_or(Watermark::NONE)
    }
}
