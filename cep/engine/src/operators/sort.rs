//! Puts rows in the order of the law: by event time, then feed, edge and arrival.
//!
//! Every operator that depends on order reads from one of these. That includes aggregates, whose float sums and
//! evidence would otherwise vary with how feeds were interleaved.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::{Context, Emit, Operator, Progress, position, types};
use crate::data::{Batch, Row, Sources, Value};
use crate::plan::{Column, SortKey};

pub struct Sort {
    types: Vec<DataType>,
    then_by: Vec<(usize, SortKey)>,
    /// Each is in order of time, so that releasing rows cuts off its front. Each is held with its size, under its first
    /// time and a number of its own.
    runs: BTreeMap<(i64, u64), (Batch, usize)>,
    runs_kept: u64,
    bytes: usize,
}

impl Sort {
    pub fn new(then_by: &[SortKey], input: &[Column]) -> Result<Self> {
        let then_by = then_by.iter().map(|key| Ok((position(input, &key.column)?, key.clone())));
        Ok(Self {
            types: types(input),
            then_by: then_by.collect::<Result<_>>()?,
            runs: BTreeMap::new(),
            runs_kept: 0,
            bytes: 0,
        })
    }

    pub fn hold(&mut self, mut batch: Batch) -> Result<()> {
        if !batch.times.is_sorted() {
            let mut order: Vec<u32> = (0..batch.len() as u32).collect();
            order.sort_by_key(|row| batch.times[*row as usize]);
            batch = batch.take(&order)?;
        }
        self.keep(batch);
        Ok(())
    }

    fn keep(&mut self, run: Batch) {
        if !run.is_empty() {
            let bytes = run.bytes();
            self.bytes += bytes;
            self.runs_kept += 1;
            self.runs.insert((run.times[0], self.runs_kept), (run, bytes));
        }
    }

    /// All the rows that are earlier than `watermark`, as one batch.
    pub fn release(&mut self, watermark: i64, sources: &Sources) -> Result<Option<Batch>> {
        let mut fronts = Vec::new();
        while let Some(due) = self.runs.first_entry().filter(|run| run.key().0 < watermark) {
            let (mut run, bytes) = due.remove();
            self.bytes -= bytes;
            let cut = run.times.partition_point(|time| *time < watermark);
            if cut < run.len() {
                self.keep(run.split_off(cut));
            }
            fronts.push(run);
        }
        if fronts.is_empty() {
            return Ok(None);
        }
        let batch = Batch::concat(fronts)?;
        if batch.times.is_sorted_by(|a, b| a < b) {
            return Ok(Some(batch));
        }

        let values = |column: usize| {
            let cells = batch.cells(column);
            (0..batch.len()).map(|row| cells.value(row)).collect::<Vec<_>>()
        };
        let keys: Vec<_> = self.then_by.iter().map(|(column, key)| (values(*column), key)).collect();
        let compare = |a: usize, b: usize| {
            batch.times[a].cmp(&batch.times[b]).then_with(|| {
                let by_keys = keys
                    .iter()
                    .map(|(values, key)| compare_by(key, &values[a], &values[b]))
                    .find(|order| order.is_ne());
                by_keys.unwrap_or_else(|| sources.compare(batch.origins.get(a), batch.origins.get(b)))
            })
        };
        if (1..batch.len()).all(|row| compare(row - 1, row).is_le()) {
            return Ok(Some(batch));
        }
        let mut order: Vec<u32> = (0..batch.len() as u32).collect();
        order.sort_by(|a, b| compare(*a as usize, *b as usize));
        Ok(Some(batch.take(&order)?))
    }
}

fn compare_by(key: &SortKey, a: &Value, b: &Value) -> Ordering {
    let is_reversed = if a.is_null() || b.is_null() { !key.nulls_first } else { key.is_descending };
    if is_reversed { b.cmp(a) } else { a.cmp(b) }
}

impl Operator for Sort {
    fn push(&mut self, _: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        self.hold(batch)
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        if let Some(batch) = self.release(inputs[0].time, context.sources)? {
            emit(context, batch);
        }
        Ok(Progress::at(inputs[0].time))
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        let mut rows: Vec<Row> = Vec::new();
        for (run, _) in self.runs.values() {
            let reader = run.reader();
            rows.extend((0..run.len()).map(|row| reader.row(row)));
        }
        rows.sort_by_key(|row| row.time);
        postcard::to_stdvec(&rows)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|rows| self.keep(Batch::from_rows(&self.types, rows)))
    }
}
