//! The running form of a plan: a tree of operators that batches and watermarks are pushed through.
//!
//! Every operator's output depends only on the rows and never on how they were batched. Data never fails one: a
//! value that cannot be computed is null, and is counted as a fault.

mod as_of;
mod condition;
mod evaluate;
mod eviction;
mod group;
mod join;
mod keyed;
mod lead;
mod lookup;
mod over;
mod pairs;
mod pattern;
mod scan;
mod sessions;
mod sort;
mod stateless;
mod tables;
mod ticks;
mod tree;

use std::collections::BTreeMap;
use std::fmt::Display;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use citypro_model::time::Watermark;
use datafusion::common::{Result, internal_datafusion_err};

pub use self::evaluate::Expression;
pub use self::eviction::{Eviction, Holding};
pub use self::tables::{Replacements, TableTimes, Tables};
pub use self::tree::OperatorTree;
use crate::data::{Batch, Selection, Sources, Value};
use crate::plan::Column;

/// Takes an operator's output.
pub type Emit<'a> = &'a mut dyn FnMut(&mut Context, Batch);

trait Operator: Send {
    /// For an operator with no inputs: gives the rows of the context's event that are its own.
    fn read(&mut self, _: &mut Context, _: Emit) -> Result<()> {
        Ok(())
    }

    fn push(&mut self, _input: usize, _: Batch, _: &mut Context, _: Emit) -> Result<()> {
        Ok(())
    }

    /// Gives whatever the inputs' progress has made final, and says how far its own output has come.
    fn advance(&mut self, inputs: &[Progress], _: &mut Context, _: Emit) -> Result<Progress> {
        Ok(inputs.iter().copied().fold(Progress::at(Watermark::END), Progress::min))
    }

    fn state_bytes(&self) -> usize {
        0
    }

    /// Lists the parts of its state that it could evict. One that has `state_bytes` needs this and `evict`.
    fn holdings(&self, _: &mut Vec<Holding>) {}

    /// Drops those of them that `eviction` takes.
    fn evict(&mut self, _: &mut Eviction) {}

    fn save(&self) -> postcard::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// The same for two operators that hold the same, in whatever order.
    fn state_digest(&self) -> postcard::Result<u128> {
        self.save().map(|saved| digest(&saved))
    }

    fn restore(&mut self, _saved: &[u8]) -> postcard::Result<()> {
        Ok(())
    }
}

/// A promise about the rows still to come.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// None has an earlier event time.
    pub time: Watermark,
    /// None is made from a row that is earlier than this.
    pub earliest: Watermark,
}

impl Progress {
    pub fn at(time: Watermark) -> Self {
        Self { time, earliest: time }
    }

    fn min(self, other: Self) -> Self {
        Self { time: self.time.min(other.time), earliest: self.earliest.min(other.earliest) }
    }
}

/// Moves a row's time as a watermark at that time would move, so that the row stays on time.
fn shift(time: i64, by: i64) -> i64 {
    Watermark::at(time).shifted(by).micros()
}

/// What a rule's operators share while they handle one event.
pub struct Context<'a> {
    pub event: Event<'a>,
    pub watermarks: &'a BTreeMap<String, Watermark>,
    pub sources: &'a Sources,
    pub tables: &'a Tables<'a>,
    pub health: &'a mut Health,
}

impl Context<'_> {
    fn watermark(&self, feed: &str) -> Watermark {
        self.watermarks.get(feed).copied().unwrap_or(Watermark::NONE)
    }
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Rows(Arrival<'a>),
    /// A watermark has moved.
    Progress,
    /// A condition is to hold from this time, with or without rows.
    Begin {
        time: i64,
    },
    /// Reference tables are to give the rows that they hold at this time.
    Tables {
        time: i64,
    },
}

#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub feed: &'a str,
    pub batch: &'a RecordBatch,
    pub source: u32,
    pub first_sequence: u64,
    /// Each row's own number, if they do not follow from the first.
    pub sequences: Option<&'a [u64]>,
    /// The rows that the rule is to see, if not all.
    pub selection: Option<Selection<'a>>,
}

#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Health {
    pub faults: u64,
    pub last_fault: Option<String>,
    pub degraded: Option<String>,
}

impl Health {
    pub fn fault(&mut self, cause: impl Display) {
        self.faults += 1;
        self.last_fault = Some(format!("{:.300}", cause.to_string()));
    }

    pub fn null_if_fault(&mut self, value: Result<Value, impl Display>) -> Value {
        value.map_err(|cause| self.fault(cause)).unwrap_or_default()
    }
}

/// Digests of the parts of a state are added up, so that their order does not count.
fn digest(bytes: &[u8]) -> u128 {
    let hash = blake3::hash(bytes);
    u128::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

fn digest_of_parts<T: serde::Serialize>(mut parts: impl Iterator<Item = T>) -> postcard::Result<u128> {
    parts.try_fold(0, |sum: u128, part| Ok(sum.wrapping_add(digest(&postcard::to_stdvec(&part)?))))
}

fn position(columns: &[Column], wanted: &Column) -> Result<usize> {
    let position = columns.iter().position(|column| column == wanted);
    position.ok_or_else(|| internal_datafusion_err!("the plan has lost {wanted:?}"))
}

fn positions<'a>(columns: &[Column], wanted: impl IntoIterator<Item = &'a Column>) -> Result<Vec<usize>> {
    wanted.into_iter().map(|column| position(columns, column)).collect()
}

fn types(columns: &[Column]) -> Vec<DataType> {
    columns.iter().map(|column| column.data_type.clone()).collect()
}
