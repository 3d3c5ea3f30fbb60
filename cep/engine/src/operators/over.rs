//! Functions `OVER` a partition's rows so far: sliding aggregates, `LAG`, ranks and early warning.

use std::collections::VecDeque;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::keyed::{KeyState, Keyed};
use super::{Context, Emit, Eviction, Holding, Operator, Progress, positions};
use crate::data::{Batch, Cells, Keys, OriginRef, Origins, RowId, Value, same_key, to_array};
use crate::functions::{Baseline, Overflow, Sliding};
use crate::limits::MAX_EVIDENCE;
use crate::plan::{Column, Frame, Over, OverFunction};

pub struct OverWindow {
    keys: Vec<usize>,
    order: Vec<usize>,
    calls: Vec<Call>,
    retention: Option<i64>,
    reach: Reach,
    partitions: Keyed<Partition>,
}

struct Call {
    function: OverFunction,
    arguments: Vec<usize>,
    data_type: DataType,
}

/// How far back the frames go, and so which rows a result cites.
#[derive(Default, Clone, Copy)]
struct Reach {
    rows: i64,
    micros: Option<i64>,
}

impl Reach {
    fn is_some(self) -> bool {
        self.rows != 0 || self.micros.is_some()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Partition {
    rows: i64,
    rank: i64,
    dense_rank: i64,
    /// The time and ordering values of the latest row.
    peers: (i64, Vec<u8>),
    deadline: Option<i64>,
    memories: Vec<Memory>,
    /// The latest last.
    recent: VecDeque<(i64, RowId)>,
}

#[derive(Serialize, Deserialize)]
enum Memory {
    Nothing,
    Lag { values: VecDeque<Value>, bytes: usize },
    Frame(Sliding),
    Baseline(Box<Baseline>),
}

impl OverWindow {
    pub fn new(over: &Over, input: &[Column]) -> Result<Self> {
        let (mut calls, mut reach) = (Vec::new(), Reach::default());
        for (column, call) in &over.calls {
            match call.function {
                _ if !over.cites_frames => {}
                OverFunction::Lag { rows, .. } => reach.rows = reach.rows.max(rows as i64),
                OverFunction::Aggregate(_, Frame { far: None, .. }) => reach.rows = i64::MAX,
                OverFunction::Aggregate(_, Frame { far: Some(far), counts_rows: true, .. }) => {
                    reach.rows = reach.rows.max(far)
                }
                OverFunction::Aggregate(_, Frame { far, .. }) => reach.micros = reach.micros.max(far),
                _ => {}
            }
            let arguments = positions(input, &call.arguments)?;
            calls.push(Call { function: call.function.clone(), arguments, data_type: column.data_type.clone() });
        }
        let (keys, order) =
            (positions(input, &over.keys)?, positions(input, over.order.iter().map(|key| &key.column))?);
        Ok(Self { keys, order, calls, retention: over.retention, reach, partitions: Keyed::default() })
    }
}

impl Operator for OverWindow {
    fn push(&mut self, _: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let (keys, order) = (Keys::new(&batch, &self.keys), Keys::new(&batch, &self.order));
        let cells = |call: &Call| call.arguments.iter().map(|column| batch.cells(*column)).collect::<Vec<_>>();
        let arguments: Vec<_> = self.calls.iter().map(cells).collect();
        let mut results: Vec<_> = self.calls.iter().map(|_| Vec::with_capacity(batch.len())).collect();
        let mut origins = self.reach.is_some().then(|| Origins::with_capacity(batch.len(), MAX_EVIDENCE - 1));
        let has_range = self.calls.iter().any(Call::includes_peers);
        let are_peers = |a: usize, b: usize| batch.times[a] == batch.times[b] && same_key(order.of(a), order.of(b));

        let mut start = 0;
        while start < batch.len() {
            // Either one set of peers, or rows that have none that matter.
            let has_next_peer = |row: usize| has_range && row + 1 < batch.len() && are_peers(row, row + 1);
            let is_tied = has_next_peer(start);
            let change = (start..batch.len()).find(|row| has_next_peer(*row) != is_tied);
            let rows = start..change.map_or(batch.len(), |row| row + usize::from(is_tied));
            for (key, rows) in keys.runs(rows.clone()) {
                self.partitions.update(key, |partition| {
                    for row in rows {
                        partition.enter(&self.calls, batch.times[row], order.of(row));
                        partition.deadline = self.retention.map(|retention| batch.times[row].saturating_add(retention));
                        for (index, call) in self.calls.iter().enumerate() {
                            results[index].push(partition.add(index, call, &arguments[index], row));
                        }
                        if let Some(origins) = &mut origins {
                            partition.cite(batch.origins.get(row), self.reach, origins);
                        }
                    }
                });
            }
            // A frame by time takes in all of a row's peers, so those before the last are answered again.
            for (key, rows) in keys.runs(start..if is_tied { rows.end - 1 } else { start }) {
                self.partitions.update(key, |partition| {
                    for (index, call) in self.calls.iter().enumerate().filter(|(_, call)| call.includes_peers()) {
                        if let (OverFunction::Aggregate(aggregate, _), Memory::Frame(frame)) =
                            (&call.function, &partition.memories[index])
                        {
                            results[index][rows.clone()].fill(frame.finish(aggregate));
                        }
                    }
                });
            }
            start = rows.end;
        }

        results.iter().flatten().filter(|value| value.is_err()).for_each(|_| context.health.fault(Overflow));
        for (call, values) in self.calls.iter().zip(&results) {
            let values = values.iter().map(|value| value.as_ref().unwrap_or(&Value::Null));
            batch.columns.push(to_array(&call.data_type, values));
        }
        batch.origins = origins.unwrap_or(batch.origins);
        emit(context, batch);
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], _: &mut Context, _: Emit) -> Result<Progress> {
        self.partitions.expire(inputs[0].time, |partition| *partition = Partition::default());
        Ok(inputs[0])
    }

    fn state_bytes(&self) -> usize {
        self.partitions.bytes()
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        self.partitions.holdings(holdings);
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        let first = |latest: i64| self.retention.map_or(i64::MIN, |retention| latest.saturating_sub(retention));
        self.partitions.evict(eviction, |partition| first(partition.peers.0)..=partition.peers.0);
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        self.partitions.save(|partition| partition)
    }

    fn state_digest(&self) -> postcard::Result<u128> {
        self.partitions.digest(|partition| partition)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        self.partitions.restore(saved, |partition| partition)
    }
}

impl Call {
    fn includes_peers(&self) -> bool {
        matches!(self.function, OverFunction::Aggregate(_, Frame { counts_rows: false, .. }))
    }

    fn start(&self) -> Memory {
        match &self.function {
            OverFunction::RowNumber | OverFunction::Rank | OverFunction::DenseRank => Memory::Nothing,
            OverFunction::Lag { .. } => Memory::Lag { values: VecDeque::new(), bytes: 0 },
            OverFunction::Aggregate(aggregate, _) => Memory::Frame(Sliding::new(aggregate)),
            OverFunction::Outlook(_) => Memory::Baseline(Box::default()),
        }
    }
}

impl Partition {
    fn enter(&mut self, calls: &[Call], time: i64, ordering: &[u8]) {
        if self.rows == 0 {
            self.memories = calls.iter().map(Call::start).collect();
        }
        self.rows += 1;
        if self.rows == 1 || self.peers.0 != time || !same_key(&self.peers.1, ordering) {
            (self.rank, self.dense_rank, self.peers.0) = (self.rows, self.dense_rank + 1, time);
            if !ordering.is_empty() {
                ordering.clone_into(&mut self.peers.1);
            }
        }
    }

    fn add(&mut self, index: usize, call: &Call, arguments: &[Cells], row: usize) -> Result<Value, Overflow> {
        let argument = |index: usize| arguments.get(index).map_or(Value::Null, |cells| cells.value(row));
        let time = self.peers.0;
        Ok(match (&call.function, &mut self.memories[index]) {
            (OverFunction::Rank, _) => Value::Int(self.rank),
            (OverFunction::DenseRank, _) => Value::Int(self.dense_rank),
            (OverFunction::Lag { rows: 0, .. }, _) => argument(0),
            (OverFunction::Lag { rows, ignores_nulls }, Memory::Lag { values, bytes }) => {
                let earlier = values.front().filter(|_| values.len() == *rows).cloned().unwrap_or_else(|| argument(1));
                let value = argument(0);
                if !(*ignores_nulls && value.is_null()) {
                    *bytes += value.bytes();
                    values.push_back(value);
                }
                if values.len() > *rows {
                    *bytes -= values.pop_front().map_or(0, |value| value.bytes());
                }
                earlier
            }
            (OverFunction::Aggregate(aggregate, frame), Memory::Frame(sliding)) => {
                sliding.push(aggregate, *frame, if frame.counts_rows { self.rows } else { time }, argument(0));
                sliding.finish(aggregate)?
            }
            (OverFunction::Outlook(outlook), Memory::Baseline(baseline)) => {
                let count = argument(0).as_float().filter(|count| count.is_finite() && *count >= 0.0);
                count.and_then(|count| baseline.observe(outlook, time, count)).map_or(Value::Null, Value::Float)
            }
            _ => Value::Int(self.rows),
        })
    }

    fn cite(&mut self, origin: OriginRef, reach: Reach, origins: &mut Origins) {
        let time = self.peers.0;
        let is_in_reach = |earlier: i64| reach.micros.is_some_and(|micros| earlier >= time.saturating_sub(micros));
        while self.recent.len() >= MAX_EVIDENCE
            || self.recent.len() as i64 > reach.rows && self.recent.front().is_some_and(|(time, _)| !is_in_reach(*time))
        {
            self.recent.pop_front();
        }
        origins.push_citing(origin, self.recent.iter().rev().map(|(_, row)| *row));
        self.recent.push_back((time, origin.first));
    }
}

impl KeyState for Partition {
    fn bytes(&self) -> usize {
        let memories = self.memories.iter().map(|memory| match memory {
            Memory::Nothing => 0,
            Memory::Lag { bytes, .. } => *bytes,
            Memory::Frame(sliding) => sliding.bytes(),
            Memory::Baseline(baseline) => baseline.bytes(),
        });
        size_of_val(&self.memories[..]) + memories.sum::<usize>() + self.recent.len() * size_of::<(i64, RowId)>()
    }

    fn deadline(&self) -> Option<i64> {
        self.deadline
    }

    fn last_active(&self) -> i64 {
        self.peers.0
    }

    fn is_empty(&self) -> bool {
        self.rows == 0
    }
}
