//! What each operator is to do. Lengths of time are microseconds.
//!
//! [`fingerprint`](super::fingerprint) hashes these types as postcard writes them, and their expressions apart. So names
//! are free to change, but a new variant goes last, and a new field restarts the rules that keep state in its step.

use chrono_tz::Tz;
use serde::Serialize;

use super::{Column, Program, Scalar};
use crate::functions::{Aggregate, Outlook};
use crate::syntax::{RowsPerMatch, Skip};

#[derive(Debug, Clone, Serialize)]
pub enum Step {
    Scan {
        feed: String,
        time_field: String,
        fields: Vec<(Column, String)>,
    },
    Table {
        name: String,
        fields: Vec<(Column, String)>,
    },
    Filter(#[serde(skip)] Vec<Scalar>),
    Extend(#[serde(skip)] Vec<(Column, Scalar)>),
    /// Each column, with its source in each input.
    Union(Vec<(Column, Vec<Column>)>),
    /// Makes a column the rows' event time.
    Retime {
        column: Column,
        clock: Clock,
    },
    /// Holds rows until the watermark has passed them, and gives them by time, then these keys, then origin.
    Sort(Vec<SortKey>),
    Windows(Windows),
    Sessions(Sessions),
    Ticks {
        period: i64,
        tick: Column,
    },
    Group(Group),
    Over(Over),
    Join(Join),
    /// A join whose second input is made of reference tables.
    Lookup(Matching),
    AsOf {
        keys: Vec<(Column, Column)>,
        is_strict: bool,
    },
    Recognize(Box<Recognize>),
    Lead(Lead),
    /// The root of a condition, below which rows are also taken back. Its joins, groups and ranks have no end in time.
    Changes,
    Standing(Standing),
    Passed(Passed),
}

/// Makes a feed's events the rows of a condition.
#[derive(Debug, Clone, Serialize)]
pub struct Standing {
    /// A row stands until the next with the same values in these. With none, it stands for ever.
    pub keys: Option<Vec<Column>>,
    /// How long a key that has no row is remembered, to turn older rows away.
    pub forgets_after: Option<i64>,
    /// A row that fails these is never held.
    #[serde(skip)]
    pub conditions: Vec<Scalar>,
}

/// `flag` says whether the current instant has reached `threshold` plus `offset`.
#[derive(Debug, Clone, Serialize)]
pub struct Passed {
    #[serde(skip)]
    pub threshold: Scalar,
    pub offset: i64,
    pub flag: Column,
}

/// What is known of a time column, from which its own watermark follows. At least one part is present.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Clock {
    /// The least and greatest that the column can be, less the row's event time.
    pub offsets: Option<(i64, i64)>,
    /// The least that it can be, less the time of the earliest row that is still held upstream.
    pub after_earliest: Option<i64>,
}

impl Clock {
    /// The event time itself.
    pub const EXACT: Self = Self::between(0, 0);

    pub const fn between(least: i64, greatest: i64) -> Self {
        Self { offsets: Some((least, greatest)), after_earliest: None }
    }

    /// The clock of a column that lies between `least` and `greatest` after this one.
    pub fn plus(self, least: i64, greatest: i64) -> Self {
        Self {
            offsets: self.offsets.map(|(low, high)| (low.saturating_add(least), high.saturating_add(greatest))),
            after_earliest: self.after_earliest.map(|low| low.saturating_add(least)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SortKey {
    pub column: Column,
    pub is_descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Windows {
    pub start: Column,
    pub end: Column,
    pub grid: Grid,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Grid {
    pub size: i64,
    pub slide: i64,
    pub offset: i64,
    /// Windows follow this zone's wall clock.
    pub zone: Option<Tz>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Sessions {
    pub start: Column,
    pub end: Column,
    pub keys: Vec<Column>,
    pub gap: i64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Group {
    pub keys: Vec<Column>,
    /// The key whose passing makes a group final. Groups of a reference table have none.
    pub closes: Option<Closing>,
    pub aggregates: Vec<(Column, (Aggregate, Column))>,
}

#[derive(Clone, Serialize)]
pub struct Closing {
    pub key: Column,
    /// The least that the key can be, less the row's event time.
    pub offset: i64,
    /// And the greatest.
    #[serde(skip)]
    pub greatest_offset: i64,
    /// The grid whose windows end at the key, if there is one.
    pub grid: Option<Grid>,
    /// The column for the start of those windows.
    pub start: Option<Column>,
    /// The input has each row once, in a slice as long as the grid's slide, and each window is put together from its
    /// slices.
    pub is_sliced: bool,
}

/// `greatest_offset` follows from the rest of the plan, and is left out of its fingerprints.
impl std::fmt::Debug for Closing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { key, offset, greatest_offset: _, grid, start, is_sliced } = self;
        let mut fields = f.debug_struct("Closing");
        fields.field("key", key).field("offset", offset).field("grid", grid).field("start", start);
        fields.field("is_sliced", is_sliced).finish()
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Over {
    pub keys: Vec<Column>,
    /// Rows that are equal in time and in these are peers.
    pub order: Vec<SortKey>,
    pub calls: Vec<(Column, OverCall)>,
    /// How long a silent partition matters. Counting rows needs it for ever.
    pub retention: Option<i64>,
    /// Whether a row's evidence takes in the rows of its frames.
    pub cites_frames: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct OverCall {
    pub function: OverFunction,
    pub arguments: Vec<Column>,
}

#[derive(Debug, Clone, Serialize)]
pub enum OverFunction {
    RowNumber,
    Rank,
    DenseRank,
    /// A second argument is the default.
    Lag {
        rows: usize,
        ignores_nulls: bool,
    },
    Aggregate(Aggregate, Frame),
    Outlook(Outlook),
}

/// Holds each row until the rows that it reads have come. It then takes the time of the last of them.
#[derive(Debug, Clone, Serialize)]
pub struct Lead {
    pub keys: Vec<Column>,
    pub calls: Vec<(Column, LeadCall)>,
    /// A partition that has a time among its keys has ended this long after any of its rows.
    pub ends_within: Option<i64>,
}

#[derive(Debug, Clone, Serialize)]
pub struct LeadCall {
    pub rows: usize,
    pub ignores_nulls: bool,
    /// A second is the default.
    pub arguments: Vec<Column>,
}

/// From `far` before the current row to `near` before it.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Frame {
    pub counts_rows: bool,
    pub far: Option<i64>,
    pub near: i64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Join {
    pub matching: Matching,
    /// The least and greatest that the right row's time can be, less the left row's.
    pub bounds: (i64, i64),
}

#[derive(Debug, Clone, Serialize)]
pub struct Matching {
    pub kind: JoinKind,
    pub keys: Vec<(Column, Column)>,
    /// Only narrows the candidates: the condition that it came from is still among `conditions`.
    pub near: Option<Near>,
    #[serde(skip)]
    pub conditions: Vec<Scalar>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum JoinKind {
    Inner,
    Left,
    /// The left rows that have no match.
    Anti,
    /// Each left row once, with whether it has a match.
    Mark(Column),
}

#[derive(Debug, Clone, Serialize)]
pub struct Near {
    pub left: Column,
    pub right: Column,
    pub metres: f64,
}

/// A set of pattern variables, with a bit for each.
pub type Variables = u64;

#[derive(Debug, Clone, Serialize)]
pub struct Recognize {
    pub keys: Vec<Column>,
    pub program: Program,
    pub variables: Vec<Variable>,
    /// What the variables' conditions read from other rows of the match.
    pub registers: Vec<(Column, Navigation)>,
    pub measures: Vec<(Column, Navigation)>,
    pub rows: RowsPerMatch,
    pub skip: Skip<Variables>,
    pub within: Option<i64>,
}

impl Recognize {
    /// The columns that are read from a row while it is held.
    pub fn reads_later(&self) -> impl Iterator<Item = &Column> {
        let compared =
            self.variables.iter().flat_map(|variable| &variable.comparisons).flat_map(|scalar| &scalar.columns);
        let navigated = self.navigations().flat_map(|navigation| match &navigation.reading {
            Reading::Column { column, .. } => std::slice::from_ref(column),
            Reading::Computed(computed) => &computed.scalar.columns[..],
            Reading::Classifier | Reading::MatchNumber => &[],
        });
        compared.chain(navigated)
    }

    pub fn navigations(&self) -> impl Iterator<Item = &Navigation> {
        self.registers.iter().chain(&self.measures).map(|(_, navigation)| navigation)
    }

    pub fn numbers_matches(&self) -> bool {
        self.navigations().any(|navigation| match &navigation.reading {
            Reading::Computed(computed) => computed.scalar.columns.contains(&computed.match_number),
            other => *other == Reading::MatchNumber,
        })
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Variable {
    pub name: String,
    /// The part of its condition that depends on one row, already evaluated by the column.
    pub flag: Option<Column>,
    /// The rest.
    #[serde(skip)]
    pub comparisons: Vec<Scalar>,
}

/// A value drawn from the rows that a match gives to some variables.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Navigation {
    pub variables: Variables,
    pub reading: Reading,
    pub pick: Pick,
    /// Covers the whole match, and not only the rows so far.
    pub is_final: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Reading {
    /// A column of the row that is `ahead` further on in the partition.
    Column {
        column: Column,
        ahead: usize,
    },
    Classifier,
    MatchNumber,
    Computed(Box<Computed>),
}

/// An expression over one row that reads `CLASSIFIER` or `MATCH_NUMBER`, and so has no value until the row is in a match.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Computed {
    /// Stands for its values.
    pub column: Column,
    #[serde(skip)]
    pub scalar: Scalar,
    /// What it reads those two as.
    pub classifier: Column,
    pub match_number: Column,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Pick {
    First(usize),
    Last(usize),
    Aggregate(Aggregate),
}
