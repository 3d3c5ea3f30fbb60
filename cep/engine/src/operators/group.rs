//! `GROUP BY`, where one key is a time. A group is final once no later row can have that time.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::keyed::KEY_OVERHEAD_BYTES;
use super::{Context, Emit, Operator, Progress, position, positions, shift, types};
use crate::data::{Batch, Evidence, Keys, Row, Value};
use crate::functions::{Accumulator, Aggregate};
use crate::limits::MAX_EVIDENCE;
use crate::plan::{Closing, Group, Node};

pub struct Grouping {
    keys: Vec<usize>,
    closes: Option<(usize, Closing)>,
    aggregates: Vec<(Aggregate, usize)>,
    types: Vec<DataType>,
    windows: BTreeMap<i64, Window>,
}

/// The groups that close at one time, in the order of their first rows.
#[derive(Default, Serialize, Deserialize)]
struct Window {
    groups: IndexMap<Box<[u8]>, Totals, RandomState>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    keys: Vec<Value>,
    accumulators: Vec<Accumulator>,
    evidence: Evidence,
}

impl Grouping {
    pub fn new(group: &Group, node: &Node) -> Result<Self> {
        let input = &node.inputs[0].columns;
        let aggregates =
            group.aggregates.iter().map(|(_, (aggregate, column))| Ok((aggregate.clone(), position(input, column)?)));
        let closes = group.closes.clone().map(|closing| position(input, &closing.key).map(|key| (key, closing)));
        Ok(Self {
            keys: positions(input, &group.keys)?,
            closes: closes.transpose()?,
            aggregates: aggregates.collect::<Result<_>>()?,
            types: types(&node.produced()),
            windows: BTreeMap::new(),
        })
    }
}

impl Operator for Grouping {
    fn push(&mut self, _: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        let mut keys = Keys::new(&batch, &self.keys);
        let closing_times = self.closes.as_ref().map(|(column, _)| batch.cells(*column));
        let arguments: Vec<_> =
            self.aggregates.iter().map(|(aggregate, column)| (aggregate, batch.cells(*column))).collect();
        for (row, origin) in batch.origins.iter().enumerate() {
            let time = closing_times.as_ref().map_or(Some(batch.times[row]), |times| times.value(row).as_int());
            let Some(time) = time else { continue };
            let Window { groups, bytes } = self.windows.entry(time).or_default();
            let key = keys.of(row);
            let totals = if let Some(index) = groups.get_index_of(key) {
                groups[index].evidence.add(origin);
                &mut groups[index]
            } else {
                let key = Box::<[u8]>::from(key);
                let accumulators: Vec<_> = arguments.iter().map(|(aggregate, _)| aggregate.start()).collect();
                let totals = Totals { keys: keys.values(row), accumulators, evidence: Evidence::new(origin) };
                *bytes += KEY_OVERHEAD_BYTES + key.len() + totals.bytes();
                groups.entry(key).or_insert(totals)
            };
            for ((aggregate, cells), accumulator) in arguments.iter().zip(&mut totals.accumulators) {
                *bytes -= accumulator.bytes();
                aggregate.add_cell(accumulator, cells, row);
                *bytes += accumulator.bytes();
            }
        }
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let closing = self.closes.as_ref().map(|(_, closing)| closing);
        let watermark = shift(inputs[0].time, closing.map_or(0, |closing| closing.offset));
        let mut rows = Vec::new();
        while let Some(window) = self.windows.first_entry().filter(|window| *window.key() < watermark) {
            let (time, window) = window.remove_entry();
            for Totals { keys: mut values, accumulators, evidence } in window.groups.into_values() {
                let mut results =
                    self.aggregates.iter().zip(&accumulators).map(|((aggregate, _), state)| aggregate.finish(state));
                match results.try_for_each(|result| result.map(|value| values.push(value))) {
                    Ok(()) => rows.push(Row { time, origin: evidence.finish(), values }),
                    Err(overflow) => context.health.fault(overflow),
                }
            }
        }
        if !rows.is_empty() {
            emit(context, Batch::from_rows(&self.types, rows));
        }
        // Nothing can come before the next end of a window, which lets windows over these results close on time.
        let grid = closing.and_then(|closing| closing.grid).filter(|_| ![i64::MIN, i64::MAX].contains(&watermark));
        let time = grid.map_or(watermark, |grid| grid.next_end(watermark));
        Ok(Progress { time, earliest: inputs[0].earliest.min(watermark) })
    }

    fn state_bytes(&self) -> usize {
        self.windows.values().map(|window| window.bytes).sum()
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&self.windows)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|windows| self.windows = windows)
    }
}

impl Totals {
    fn bytes(&self) -> usize {
        let parts = self.keys.iter().map(Value::bytes).chain(self.accumulators.iter().map(Accumulator::bytes));
        size_of::<Self>() + MAX_EVIDENCE * size_of::<u64>() + parts.sum::<usize>()
    }
}
