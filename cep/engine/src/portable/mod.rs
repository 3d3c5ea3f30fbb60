//! Plans and rows in a form that another engine can take.
//!
//! A portable plan has few steps and few operators, each with one exact meaning, which `docs/engines.md` states. An
//! engine that keeps to it gives results that are equal to this one's in values, evidence and digest. These types are
//! part of a wire format, so a change to one raises that protocol's version.

mod exclusion;
mod export;
mod expression;
mod pattern;
mod reach;
mod rows;

use serde::Serialize;

pub use self::expression::{Expression, Operator};
pub use self::pattern::{Measure, Pattern, Pick, Skip, Term};
pub use self::reach::Reach;
pub use self::rows::{Cell, Row};

/// Why a rule cannot leave this engine.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("only the native engine has {0}")]
pub struct NotPortable(String);

type Result<T> = std::result::Result<T, NotPortable>;

fn lacks<T>(what: impl Into<String>) -> Result<T> {
    Err(NotPortable(what.into()))
}

/// A whole rule.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PortablePlan {
    /// What it reads.
    pub feeds: Vec<Feed>,
    /// Its last step.
    pub root: Node,
    /// The columns of `root` that make a result, in order.
    pub results: Vec<Column>,
}

/// A feed, with only the fields that the rule reads.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Feed {
    /// As batches name it.
    pub name: String,
    /// In the order of a row's values.
    pub fields: Vec<Column>,
    #[serde(skip)]
    time_field: String,
    #[serde(skip)]
    late_horizon: Option<i64>,
}

/// A name, which is unique in its plan, and a type.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
}

/// Any value may be null.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    /// Of 64 bits. A timestamp is one too: its microseconds since 1970.
    Int,
    Float,
    Text,
    Point,
}

/// A step, over its inputs. Every row also has an event time and an origin.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Node {
    #[serde(flatten)]
    pub step: PortableStep,
    pub inputs: Vec<Node>,
}

/// Lengths of time are microseconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum PortableStep {
    /// Each column's expression is one of the feed's fields.
    Scan {
        feed: String,
        columns: Vec<Definition>,
    },
    Filter {
        condition: Expression,
    },
    /// Adds columns.
    Extend {
        columns: Vec<Definition>,
    },
    /// Has a list of the same columns for each input.
    Union {
        columns: Vec<Vec<Definition>>,
    },
    /// Makes `column`, which is from `least` to `greatest` after the event time, the event time.
    Retime {
        column: String,
        least: i64,
        greatest: i64,
    },
    Window {
        shape: Shape,
        start: String,
        end: String,
        keys: Vec<Column>,
        totals: Vec<Total>,
    },
    /// The right row's time is from `least` to `greatest` after the left row's.
    Join {
        kind: JoinKind,
        keys: Vec<[Column; 2]>,
        condition: Expression,
        least: i64,
        greatest: i64,
    },
    Pattern(Pattern),
}

/// A column, and what it holds.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Definition {
    pub name: String,
    pub value: Expression,
}

/// Where windows lie.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Shape {
    /// `slide` divides `size`.
    Fixed {
        size: i64,
        slide: i64,
        offset: i64,
    },
    Session {
        gap: i64,
    },
}

/// One aggregate of one column.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Total {
    pub name: String,
    pub function: Function,
    pub of: Column,
}

/// Nulls are passed over, except by `First` and `Last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Function {
    Count,
    CountDistinct,
    Sum,
    Mean,
    Min,
    Max,
    VarSamp,
    VarPop,
    StddevSamp,
    StddevPop,
    First,
    Last,
    FirstNotNull,
    LastNotNull,
}

/// `Anti` gives the left rows that have no match.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum JoinKind {
    Inner,
    Left,
    Anti,
}
