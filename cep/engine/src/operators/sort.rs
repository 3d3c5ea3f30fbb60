//! Puts rows in the order of the law: by event time, then feed, edge and arrival.
//!
//! Every operator that depends on order reads from one of these. That includes aggregates, whose float sums and
//! evidence would otherwise vary with how feeds were interleaved.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::from_fn;
use std::mem;

use arrow::datatypes::DataType;
use citypro_model::time::Watermark;
use datafusion::common::Result;
use serde::{Serialize, Serializer};

use super::{Context, Emit, Eviction, Holding, Operator, Progress, position, types};
use crate::data::{Batch, Sources, Value};
use crate::plan::{Column, SortKey};

/// When a slow edge catches up, millions of rows may be due. Pieces of this size are merged within the processor's cache.
const PIECE_ROWS: usize = 32_768;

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
    pub fn release(&mut self, watermark: Watermark, sources: &Sources) -> Result<Option<Batch>> {
        let fronts = self.cut_fronts(watermark);
        if fronts.is_empty() { Ok(None) } else { self.merge(fronts, sources).map(Some) }
    }

    /// The part of each run that is earlier than `watermark`, in order of their first times.
    fn cut_fronts(&mut self, watermark: Watermark) -> Vec<Batch> {
        let mut fronts = Vec::new();
        while let Some(due) = self.runs.first_entry().filter(|run| watermark.has_passed(run.key().0)) {
            let (mut run, bytes) = due.remove();
            self.bytes -= bytes;
            let cut = run.times.partition_point(|time| watermark.has_passed(*time));
            if cut < run.len() {
                self.keep(run.split_off(cut));
            }
            fronts.push(run);
        }
        fronts
    }

    fn merge(&self, runs: Vec<Batch>, sources: &Sources) -> Result<Batch> {
        let batch = Batch::concat(runs)?;
        if batch.times.is_sorted_by(|a, b| a < b) {
            return Ok(batch);
        }

        let values = |column: usize| {
            let cells = batch.cells(column);
            (0..batch.len()).map(|row| cells.value(row)).collect::<Vec<_>>()
        };
        let keys: Vec<_> = self.then_by.iter().map(|(column, key)| (values(*column), key)).collect();
        let break_tie = |a: usize, b: usize| {
            let by_keys =
                keys.iter().map(|(values, key)| compare_by(key, &values[a], &values[b])).find(|order| order.is_ne());
            by_keys.unwrap_or_else(|| sources.compare(batch.origins.get(a), batch.origins.get(b)))
        };
        if (1..batch.len())
            .all(|row| batch.times[row - 1].cmp(&batch.times[row]).then_with(|| break_tie(row - 1, row)).is_le())
        {
            return Ok(batch);
        }
        // Most ties are between sources, and their ranks settle those without a look at their names.
        let ranks = if keys.is_empty() { sources.ranks() } else { &[] };
        let rank = |row: usize| ranks.get(batch.origins.get(row).first.source as usize).copied().unwrap_or(0);
        let mut order = Vec::from_iter((0..batch.len()).map(|row| ((batch.times[row], rank(row)), row as u32)));
        order.sort_by(|(a_key, a), (b_key, b)| a_key.cmp(b_key).then_with(|| break_tie(*a as usize, *b as usize)));
        Ok(batch.take(&Vec::from_iter(order.into_iter().map(|(_, row)| row)))?)
    }
}

/// Parts `runs` by time, into pieces of about [`PIECE_ROWS`]. They must come in order of their first times.
fn pieces(runs: Vec<Batch>) -> impl Iterator<Item = Vec<Batch>> {
    const SAMPLED_ONE_IN: usize = 256;
    let mut sample = Vec::from_iter(runs.iter().flat_map(|run| &run.times).step_by(SAMPLED_ONE_IN).copied());
    sample.sort_unstable();
    let ends = sample.into_iter().step_by(PIECE_ROWS / SAMPLED_ONE_IN).skip(1).chain([i64::MAX]);

    // A run that has begun is kept with how many of its rows have gone.
    let (mut waiting, mut begun) = (runs.into_iter().peekable(), Vec::new());
    let piece = move |end: i64| {
        let (mut parts, beginning) = (Vec::new(), from_fn(|| waiting.next_if(|run| run.times[0] < end)));
        for (run, gone) in mem::take(&mut begun).into_iter().chain(beginning.map(|run| (run, 0))) {
            let cut = run.times.partition_point(|time| *time < end);
            if cut - gone == run.len() {
                parts.push(run);
                continue;
            }
            parts.extend((cut > gone).then(|| run.slice(gone..cut)));
            begun.extend((cut < run.len()).then_some((run, cut)));
        }
        parts
    };
    ends.map(piece).filter(|parts| !parts.is_empty())
}

fn compare_by(key: &SortKey, a: &Value, b: &Value) -> Ordering {
    let is_reversed = if a.is_null() || b.is_null() { !key.nulls_first } else { key.is_descending };
    if is_reversed { b.cmp(a) } else { a.cmp(b) }
}

/// Is saved as a list of rows in order of time, with only one of them built at once.
struct HeldRows<'a>(&'a Sort);

impl Serialize for HeldRows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut readers, mut order) = (Vec::new(), Vec::new());
        for ((run, _), number) in self.0.runs.values().zip(0_u32..) {
            readers.push(run.reader());
            order.extend(run.times.iter().zip(0_u32..).map(|(time, row)| (*time, number, row)));
        }
        order.sort_by_key(|(time, ..)| *time);
        serializer.collect_seq(order.into_iter().map(|(_, run, row)| readers[run as usize].row(row as usize)))
    }
}

impl Operator for Sort {
    fn push(&mut self, _: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        self.hold(batch)
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        for parts in pieces(self.cut_fronts(inputs[0].time)) {
            emit(context, self.merge(parts, context.sources)?);
        }
        Ok(Progress::at(inputs[0].time))
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        for (run, bytes) in self.runs.values() {
            holdings.extend(run.times.iter().map(|time| Holding::new(*time, bytes / run.len())));
        }
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        self.bytes = 0;
        for (run, bytes) in mem::take(&mut self.runs).into_values() {
            let goes = |time: &&i64| eviction.takes(Holding::new(**time, bytes / run.len()), **time..=**time);
            let gone = run.times.iter().take_while(goes).count();
            if gone == 0 {
                self.keep(run);
                continue;
            }
            // A slice would keep the memory of the rows that went.
            let rest = run.take(&Vec::from_iter(gone as u32..run.len() as u32));
            self.keep(rest.unwrap_or_else(|_| run.slice(gone..run.len())));
        }
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&HeldRows(self))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|rows| self.keep(Batch::from_rows(&self.types, rows)))
    }
}
