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
use crate::limits::{CHUNK_ROWS, MAX_EVIDENCE};
use crate::plan::{Closing, Column, Grid, Group, Node};

pub struct Grouping {
    keys: Vec<usize>,
    /// The keys that tell apart the groups of one window.
    distinguishing: Vec<usize>,
    closes: Option<(usize, Closing)>,
    slicing: Option<Slicing>,
    aggregates: Vec<(Aggregate, usize)>,
    types: Vec<DataType>,
    /// Windows, or slices of them, by their ends.
    windows: BTreeMap<i64, Window>,
    /// The end of the latest window that was put together from slices.
    assembled: i64,
}

/// For hopping windows that come in slices: their grid, and the places of their bounds among the keys.
#[derive(Clone, Copy)]
struct Slicing {
    grid: Grid,
    start: Option<usize>,
    end: usize,
}

/// The groups that close at one time, in the order of their first rows.
#[derive(Default, Serialize, Deserialize)]
struct Window {
    groups: Groups,
    bytes: usize,
}

type Groups = IndexMap<Box<[u8]>, Totals, RandomState>;

#[derive(Clone, Serialize, Deserialize)]
struct Totals {
    keys: Vec<Value>,
    accumulators: Vec<Accumulator>,
    evidence: Evidence,
}

impl Grouping {
    pub fn new(group: &Group, node: &Node) -> Result<Self> {
        let (input, closing) = (&node.inputs[0].columns, group.closes.as_ref());
        let aggregates =
            group.aggregates.iter().map(|(_, (aggregate, column))| Ok((aggregate.clone(), position(input, column)?)));
        let closes = closing.map(|closing| position(input, &closing.key).map(|key| (key, closing.clone())));
        let slicing = match closing {
            Some(Closing { key, grid: Some(grid), sliced_start: Some(start), .. }) => Some(Slicing {
                grid: *grid,
                start: position(&group.keys, start).ok(),
                end: position(&group.keys, key)?,
            }),
            _ => None,
        };
        let is_bound = |key: &Column| {
            closing.is_some_and(|closing| closing.key == *key || closing.sliced_start.as_ref() == Some(key))
        };
        Ok(Self {
            keys: positions(input, &group.keys)?,
            distinguishing: positions(input, group.keys.iter().filter(|key| !is_bound(key)))?,
            closes: closes.transpose()?,
            slicing,
            aggregates: aggregates.collect::<Result<_>>()?,
            types: types(&node.produced()),
            windows: BTreeMap::new(),
            assembled: i64::MIN,
        })
    }

    /// The time and groups of the next window to end before `watermark`.
    fn close(&mut self, watermark: i64) -> Option<(i64, Groups)> {
        let earliest = self.windows.first_entry()?;
        let Some(Slicing { grid, start, end: end_key }) = self.slicing else {
            return (*earliest.key() < watermark)
                .then(|| earliest.remove_entry())
                .map(|(time, window)| (time, window.groups));
        };
        let end =
            Some(self.assembled.saturating_add(grid.slide).max(*earliest.key())).filter(|end| *end < watermark)?;
        self.assembled = end;
        let mut groups = Groups::default();
        for (slice_end, slice) in self.windows.range(..=end) {
            for (key, totals) in &slice.groups {
                let Some(whole) = groups.get_mut(key) else {
                    let evidence = Evidence::new(&totals.evidence.finish().fork(end.abs_diff(*slice_end)));
                    groups.insert(key.clone(), Totals { evidence, ..totals.clone() });
                    continue;
                };
                whole.evidence.add(&totals.evidence.finish());
                for ((aggregate, _), (whole, part)) in
                    self.aggregates.iter().zip(whole.accumulators.iter_mut().zip(&totals.accumulators))
                {
                    aggregate.merge(whole, part);
                }
            }
        }
        let began = end.saturating_sub(grid.size);
        for totals in groups.values_mut() {
            totals.keys[end_key] = Value::Int(end);
            start.inspect(|start| totals.keys[*start] = Value::Int(began));
        }
        self.windows.remove(&began.saturating_add(grid.slide));
        Some((end, groups))
    }
}

impl Operator for Grouping {
    fn push(&mut self, _: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        let (keys, mut distinguishing) = (Keys::new(&batch, &self.keys), Keys::new(&batch, &self.distinguishing));
        let closing_times = self.closes.as_ref().map(|(column, _)| batch.cells(*column));
        let arguments: Vec<_> =
            self.aggregates.iter().map(|(aggregate, column)| (aggregate, batch.cells(*column))).collect();
        for (row, origin) in batch.origins.iter().enumerate() {
            let time = closing_times.as_ref().map_or(Some(batch.times[row]), |times| times.value(row).as_int());
            let Some(time) = time else { continue };
            let Window { groups, bytes } = self.windows.entry(time).or_default();
            let key = distinguishing.of(row);
            let totals = if let Some(index) = groups.get_index_of(key) {
                groups[index].evidence.add(origin);
                &mut groups[index]
            } else {
                let accumulators = arguments.iter().map(|(aggregate, _)| aggregate.start()).collect();
                let totals = Totals { keys: keys.values(row), accumulators, evidence: Evidence::new(origin) };
                *bytes += KEY_OVERHEAD_BYTES + key.len() + totals.bytes();
                groups.entry(key.into()).or_insert(totals)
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
        let (offset, grid) = self.closes.as_ref().map_or((0, None), |(_, closing)| (closing.offset, closing.grid));
        let watermark = shift(inputs[0].time, offset);
        let mut rows = Vec::new();
        while let Some((time, groups)) = self.close(watermark) {
            for Totals { keys: mut values, accumulators, evidence } in groups.into_values() {
                let mut results =
                    self.aggregates.iter().zip(&accumulators).map(|((aggregate, _), state)| aggregate.finish(state));
                match results.try_for_each(|result| result.map(|value| values.push(value))) {
                    Ok(()) => rows.push(Row { time, origin: evidence.finish(), values }),
                    Err(overflow) => context.health.fault(overflow),
                }
            }
            if rows.len() >= CHUNK_ROWS {
                emit(context, Batch::from_rows(&self.types, std::mem::take(&mut rows)));
            }
        }
        if !rows.is_empty() {
            emit(context, Batch::from_rows(&self.types, rows));
        }
        // Nothing can come before the next end of a window, which lets windows over these results close on time.
        let time = grid
            .filter(|_| ![i64::MIN, i64::MAX].contains(&watermark))
            .map_or(watermark, |grid| grid.next_end(watermark));
        Ok(Progress { time, earliest: inputs[0].earliest.min(watermark) })
    }

    fn state_bytes(&self) -> usize {
        self.windows.values().map(|window| window.bytes).sum()
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&(&self.windows, self.assembled))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| (self.windows, self.assembled) = state)
    }
}

impl Totals {
    fn bytes(&self) -> usize {
        let parts = self.keys.iter().map(Value::bytes).chain(self.accumulators.iter().map(Accumulator::bytes));
        size_of::<Self>() + MAX_EVIDENCE * size_of::<u64>() + parts.sum::<usize>()
    }
}
