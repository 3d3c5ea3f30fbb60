//! `LEAD`. A row waits for the later rows of its partition that it reads, or for the partition's end.
//!
//! Silence ends no wait, since a batch would still find the next row, however long after it came.

use std::collections::VecDeque;

use citypro_model::time::Watermark;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::keyed::{KeyState, Keyed};
use super::{Context, Emit, Eviction, Holding, Operator, Progress, positions, types};
use crate::data::{Batch, BatchBuilder, Keys, Row, RowId, Value};
use crate::plan::{Lead, Node};

pub struct LeadWindow {
    keys: Vec<usize>,
    calls: Vec<Call>,
    ends_within: Option<i64>,
    is_watched: bool,
    partitions: Keyed<Partition>,
    results: BatchBuilder,
}

struct Call {
    rows: usize,
    ignores_nulls: bool,
    value: usize,
    default: Option<usize>,
}

#[derive(Default, Serialize, Deserialize)]
struct Partition {
    /// The latest last. No row has more to wait for than one after it.
    waiting: VecDeque<Waiting>,
    /// The time of its latest row.
    latest: i64,
    deadline: Option<i64>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    row: Row,
    answers: Vec<Answer>,
    /// The rows that gave those.
    cited: Vec<RowId>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    rows_to_come: usize,
    /// The default, until they have come.
    value: Value,
}

impl LeadWindow {
    pub fn new(lead: &Lead, node: &Node, is_watched: bool) -> Result<Self> {
        let input = &node.inputs[0].columns;
        let calls = lead.calls.iter().map(|(_, call)| {
            let arguments = positions(input, &call.arguments)?;
            let (value, default) = (arguments[0], arguments.get(1).copied());
            Ok(Call { rows: call.rows, ignores_nulls: call.ignores_nulls, value, default })
        });
        Ok(Self {
            keys: positions(input, &lead.keys)?,
            calls: calls.collect::<Result<_>>()?,
            ends_within: lead.ends_within,
            is_watched,
            partitions: Keyed::default(),
            results: BatchBuilder::new(&types(&node.produced())),
        })
    }
}

impl Operator for LeadWindow {
    fn push(&mut self, _: usize, batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let (keys, reader) = (Keys::new(&batch, &self.keys), batch.reader());
        for index in 0..batch.len() {
            self.partitions.update(keys.of(index), |partition| {
                partition.add(reader.row(index), &self.calls);
                partition.deadline = self.ends_within.map(|span| partition.latest.saturating_add(span));
                while let Some(answered) = partition.waiting.pop_front_if(|first| first.is_answered()) {
                    partition.bytes -= answered.bytes();
                    answered.give(partition.latest, &mut self.results);
                }
            });
        }
        self.results.take().into_iter().for_each(|batch| emit(context, batch));
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let watermark = inputs[0].time;
        self.partitions.expire(watermark, |partition| {
            let Partition { waiting, latest, deadline, .. } = std::mem::take(partition);
            waiting.into_iter().for_each(|row| row.give(deadline.unwrap_or(latest), &mut self.results));
        });
        self.results.take().into_iter().for_each(|batch| emit(context, batch));
        let held = self.partitions.states().map(Partition::earliest);
        Ok(Progress::at(if self.is_watched {
            held.map(Watermark::at).fold(watermark, Watermark::min)
        } else {
            Watermark::NONE
        }))
    }

    fn state_bytes(&self) -> usize {
        self.partitions.bytes()
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        self.partitions.holdings(holdings);
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        self.partitions.evict(eviction, |partition| partition.earliest()..=partition.latest);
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

impl Partition {
    fn earliest(&self) -> i64 {
        self.waiting.front().map_or(self.latest, |first| first.row.time)
    }

    fn add(&mut self, row: Row, calls: &[Call]) {
        let id = row.origin.view().first;
        for (index, call) in calls.iter().enumerate() {
            let value = &row.values[call.value];
            if call.ignores_nulls && value.is_null() {
                continue;
            }
            for earlier in self.waiting.iter_mut().rev().take_while(|earlier| earlier.answers[index].rows_to_come > 0) {
                earlier.answers[index].rows_to_come -= 1;
                if earlier.answers[index].rows_to_come == 0 {
                    self.bytes -= earlier.bytes();
                    earlier.answers[index].value = value.clone();
                    earlier.cited.extend((earlier.cited.last() != Some(&id)).then_some(id));
                    self.bytes += earlier.bytes();
                }
            }
        }
        let answers = calls.iter().map(|call| {
            let column = if call.rows == 0 { Some(call.value) } else { call.default };
            Answer { rows_to_come: call.rows, value: column.map_or(Value::Null, |column| row.values[column].clone()) }
        });
        let waiting = Waiting { answers: answers.collect(), row, cited: Vec::new() };
        self.latest = waiting.row.time;
        self.bytes += waiting.bytes();
        self.waiting.push_back(waiting);
    }
}

impl Waiting {
    fn is_answered(&self) -> bool {
        self.answers.iter().all(|answer| answer.rows_to_come == 0)
    }

    fn bytes(&self) -> usize {
        let answers = self.answers.iter().map(|answer| size_of::<usize>() + answer.value.bytes());
        self.row.bytes() + answers.sum::<usize>() + size_of_val(&self.cited[..])
    }

    fn give(self, time: i64, results: &mut BatchBuilder) {
        let values = self.row.values.iter().chain(self.answers.iter().map(|answer| &answer.value));
        results.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
        results.times.push(time);
        results.origins.push_citing(self.row.origin.view(), self.cited.into_iter());
    }
}

impl KeyState for Partition {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn deadline(&self) -> Option<i64> {
        self.deadline
    }

    fn last_active(&self) -> i64 {
        self.latest
    }

    fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
