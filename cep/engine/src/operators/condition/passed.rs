//! `CURRENT_TIMESTAMP`, as a timer for each row. A row is held only until its time has come.

use std::collections::BTreeMap;
use std::ops::Range;

use datafusion::common::Result;

use super::View;
use super::change::{Bag, Change, Record};
use super::rowwise::Formula;
use crate::data::Value;
use crate::operators::Context;
use crate::plan::{Column, Passed};

pub struct Deadlines {
    threshold: Formula,
    offset: i64,
    waiting: BTreeMap<i64, Bag<Record>>,
    bytes: usize,
}

impl Deadlines {
    pub fn new(passed: &Passed, input: &[Column]) -> Result<Self> {
        let threshold = Formula::new(&passed.threshold, input)?;
        Ok(Self { threshold, offset: passed.offset, waiting: BTreeMap::new(), bytes: 0 })
    }

    fn fire_before(&mut self, end: i64, changes: &mut Vec<Change>) {
        while let Some(entry) = self.waiting.first_entry().filter(|entry| *entry.key() < end) {
            let (due, rows) = entry.remove_entry();
            self.bytes -= rows.bytes();
            for (record, copies) in rows.iter() {
                changes.push(record.extended([Value::Bool(false)]).at(due, -copies));
                changes.push(record.extended([Value::Bool(true)]).at(due, copies));
            }
        }
    }
}

impl View for Deadlines {
    fn apply(&mut self, mut inputs: Vec<Vec<Change>>, span: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        let (thresholds, mut changes) = (self.threshold.values(&inputs[0], context.health)?, Vec::new());
        for (index, Change { time, weight, record }) in inputs.swap_remove(0).into_iter().enumerate() {
            self.fire_before(time.saturating_add(1), &mut changes);
            let threshold = thresholds.as_ref().and_then(|thresholds| thresholds.value(index).as_int());
            let due = threshold.map(|threshold| threshold.saturating_add(self.offset));
            changes.push(record.extended([due.map_or(Value::Null, |due| Value::Bool(due <= time))]).at(time, weight));
            if let Some(due) = due.filter(|due| *due > time) {
                let rows = self.waiting.entry(due).or_default();
                rows.add(record, weight, &mut self.bytes);
                if rows.is_empty() {
                    self.waiting.remove(&due);
                }
            }
        }
        self.fire_before(span.end, &mut changes);
        Ok(changes)
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&(&self.waiting, self.bytes))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| (self.waiting, self.bytes) = state)
    }
}
