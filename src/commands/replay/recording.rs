//! One feed's files, played to the engine a batch at a time.

use std::collections::VecDeque;
use std::path::PathBuf;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use citypro_engine::{Engine, Output, Rows, Timeliness};
use citypro_formats::KeyFilter;
use citypro_model::Contract;
use citypro_model::tally::Tally;
use citypro_model::timekeeper::Timekeeper;

use crate::commands::Failure;
use crate::commands::input::{Account, RowOptions, read_file};

const BATCH_ROWS: usize = 4_096;

pub struct Recording {
    feed: String,
    time_column: usize,
    /// In file order.
    batches: VecDeque<RecordBatch>,
    order: Order,
    watermark: i64,
    tally: Tally,
    accounts: Vec<Account>,
}

enum Order {
    AsArrived(Timekeeper),
    AlreadySorted,
    /// The batch and row of each row to come, the last first. Sorting these leaves the rows themselves in place.
    Sorted(Vec<(u32, u32)>),
}

impl Recording {
    pub fn read(contract: &Contract, files: &[&PathBuf], as_arrived: bool) -> Result<Self, Failure> {
        let (mut keys, mut batches, mut accounts) = (KeyFilter::new(contract), VecDeque::new(), Vec::new());
        for path in files {
            accounts.push(read_file(path, contract, &mut keys, |rows| {
                let starts = (0..rows.num_rows()).step_by(BATCH_ROWS);
                batches.extend(starts.map(|start| rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start))));
                Ok(())
            })?);
        }
        let time_column = contract.time_index().unwrap_or_default();
        let times: Vec<&[i64]> = batches.iter().map(|batch| times(batch, time_column)).collect();
        let order = if as_arrived {
            Order::AsArrived(Timekeeper::new(contract))
        } else if times.iter().copied().flatten().is_sorted() {
            Order::AlreadySorted
        } else {
            let rows =
                times.iter().zip(0..).flat_map(|(times, batch)| (0..times.len() as u32).map(move |row| (batch, row)));
            let mut rows: Vec<(u32, u32)> = rows.collect();
            rows.sort_by_key(|(batch, row)| times[*batch as usize][*row as usize]);
            rows.reverse();
            Order::Sorted(rows)
        };
        Ok(Self {
            feed: contract.feed.clone(),
            time_column,
            batches,
            order,
            watermark: i64::MIN,
            tally: Tally::default(),
            accounts,
        })
    }

    pub fn watermark(&self) -> i64 {
        self.watermark
    }

    pub fn has_ended(&self) -> bool {
        self.watermark == i64::MAX
    }

    /// Plays the next batch, or else ends the feed.
    pub fn play(&mut self, engine: &mut Engine) -> Result<Vec<Output>, Failure> {
        let Some(batch) = self.next_batch()? else {
            self.watermark = i64::MAX;
            return Ok(engine.advance(&self.feed, self.watermark));
        };
        let times = times(&batch, self.time_column);
        let mut timeliness = Vec::new();
        if let Order::AsArrived(timekeeper) = &mut self.order {
            timeliness.extend(times.iter().map(|time| timekeeper.observe(*time)));
            self.watermark = timekeeper.watermark();
        } else {
            self.watermark = times.last().copied().unwrap_or(self.watermark);
        }
        let marks = (!timeliness.is_empty()).then_some(&timeliness[..]);
        let mut outputs = engine.push(
            &self.feed,
            Rows { edge: "replay", first_sequence: self.tally.accepted, batch: &batch, timeliness: marks },
        );
        outputs.extend(engine.advance(&self.feed, self.watermark));

        let count = |wanted| timeliness.iter().filter(|mark| **mark == wanted).count() as u64;
        let within_horizon = count(Timeliness::WithinHorizon);
        let late = within_horizon + count(Timeliness::Late);
        self.tally += Tally { accepted: times.len() as u64, late, within_horizon, ..Tally::default() };
        Ok(outputs)
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, Failure> {
        let Order::Sorted(rows) = &mut self.order else { return Ok(self.batches.pop_front()) };
        let next = rows.drain(rows.len().saturating_sub(BATCH_ROWS)..).rev();
        let next: Vec<_> = next.map(|(batch, row)| (batch as usize, row as usize)).collect();
        if next.is_empty() {
            return Ok(None);
        }
        Ok(Some(interleave_record_batch(&self.batches.iter().collect::<Vec<_>>(), &next)?))
    }

    /// Prints what became of the rows, and gives each file's outcome.
    pub fn conclude(&self, options: &RowOptions) -> Vec<Result<(), Failure>> {
        let outcomes = self.accounts.iter().map(|account| account.conclude(options)).collect();
        let Tally { late, within_horizon, .. } = self.tally;
        if late > 0 {
            eprintln!("late rows of `{}`: {late}, of which {within_horizon} were within `late_horizon`", self.feed);
        }
        self.tally.advice().inspect(|advice| eprintln!("  {advice}"));
        outcomes
    }
}

fn times(batch: &RecordBatch, column: usize) -> &[i64] {
    batch.column(column).as_primitive::<TimestampMicrosecondType>().values()
}
