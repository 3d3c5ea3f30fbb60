//! Top-N. Every row of a partition is kept in order, since any may come to the top, and only the top is given.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::View;
use super::change::{Change, ENTRY_BYTES, Record, Values, Weighed, difference, instants};
use crate::data::Value;
use crate::operators::{Context, position, positions};
use crate::plan::{Column, Over, OverFunction, Scalar, SortKey};

pub struct Ranking {
    keys: Vec<usize>,
    order: Vec<(usize, SortKey)>,
    /// Each with the greatest answer that the filters above let through.
    calls: Vec<(OverFunction, i64)>,
    partitions: HashMap<Values, Partition>,
    bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Partition {
    /// Rows that tie are in the order of their values, so that their numbers do not depend on how they came.
    rows: BTreeMap<(Vec<Ordered>, Record), i64>,
    given: Vec<Record>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Ordered {
    NullFirst,
    Rising(Value),
    Falling(Reverse<Value>),
    NullLast,
}

impl Ordered {
    fn new(value: &Value, key: &SortKey) -> Self {
        match value {
            Value::Null if key.nulls_first => Self::NullFirst,
            Value::Null => Self::NullLast,
            _ if key.is_descending => Self::Falling(Reverse(value.clone())),
            _ => Self::Rising(value.clone()),
        }
    }
}

impl Ranking {
    pub fn new(over: &Over, input: &[Column], filters: &[&Scalar]) -> Result<Self> {
        let order = over.order.iter().map(|key| Ok((position(input, &key.column)?, key.clone())));
        let greatest =
            |rank: &Column| filters.iter().filter_map(|filter| ceiling(filter, rank)).fold(i64::MAX, i64::min);
        Ok(Self {
            keys: positions(input, &over.keys)?,
            order: order.collect::<Result<_>>()?,
            calls: over.calls.iter().map(|(rank, call)| (call.function.clone(), greatest(rank))).collect(),
            partitions: HashMap::default(),
            bytes: 0,
        })
    }

    fn add(&mut self, key: Values, Change { weight, record, .. }: &Change) {
        let place = self.order.iter().map(|(column, key)| Ordered::new(&record.values[*column], key)).collect();
        let bytes = record.bytes() + self.order.len() * size_of::<Ordered>() + 2 * ENTRY_BYTES;
        match self.partitions.entry(key).or_default().rows.entry((place, record.clone())) {
            Entry::Vacant(entry) => {
                self.bytes += bytes;
                entry.insert(*weight);
            }
            Entry::Occupied(entry) if *entry.get() == -weight => {
                self.bytes -= bytes;
                entry.remove();
            }
            Entry::Occupied(mut entry) => *entry.get_mut() += weight,
        }
    }

    fn settle(&mut self, key: &Values, time: i64, changes: &mut Vec<Change>) {
        let Some(partition) = self.partitions.get_mut(key) else { return };
        let rows = partition.rows.iter().flat_map(|(row, copies)| (0..*copies).map(move |_| row));
        let (mut top, mut rank, mut dense_rank, mut previous) = (Vec::new(), 0, 0, None);
        for ((place, record), number) in rows.zip(1..) {
            if previous.replace(place) != Some(place) {
                (rank, dense_rank) = (number, dense_rank + 1);
            }
            let answer = |function: &OverFunction| match function {
                OverFunction::Rank => rank,
                OverFunction::DenseRank => dense_rank,
                _ => number,
            };
            if self.calls.iter().any(|(function, greatest)| answer(function) > *greatest) {
                break;
            }
            top.push(record.extended(self.calls.iter().map(|(function, _)| Value::Int(answer(function)))));
        }
        difference(&partition.given, &top, time, changes);
        self.bytes += top.iter().map(Weighed::bytes).sum::<usize>();
        self.bytes -= std::mem::replace(&mut partition.given, top).iter().map(Weighed::bytes).sum::<usize>();
        if partition.rows.is_empty() {
            self.partitions.remove(key);
        }
    }
}

/// The greatest value of `rank` that `filter` lets through, if it plainly says so.
fn ceiling(filter: &Scalar, rank: &Column) -> Option<i64> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &filter.expr else { return None };
    let ScalarValue::Int64(Some(limit)) = right.as_literal().filter(|_| filter.column(left) == Some(rank))? else {
        return None;
    };
    match op {
        Operator::Eq | Operator::LtEq => Some(*limit),
        Operator::Lt => Some(limit.saturating_sub(1)),
        _ => None,
    }
}

impl View for Ranking {
    fn apply(&mut self, inputs: Vec<Vec<Change>>, _: &Range<i64>, _: &mut Context) -> Result<Vec<Change>> {
        let (mut changes, mut touched) = (Vec::new(), IndexSet::<Values, RandomState>::default());
        for instant in instants(&inputs[0]) {
            for change in instant {
                let key = change.record.pick(&self.keys);
                self.add(key.clone(), change);
                touched.insert(key);
            }
            touched.drain(..).for_each(|key| self.settle(&key, instant[0].time, &mut changes));
        }
        Ok(changes)
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&(&self.partitions, self.bytes))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| (self.partitions, self.bytes) = state)
    }
}
