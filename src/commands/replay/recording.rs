//! One feed's files, played to the engine a batch at a time.

use std::collections::VecDeque;
use std::path::PathBuf;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use citypro_engine::{Engine, Output, Rows, Timeliness};
use citypro_formats::KeyFilter;
use citypro_model::Contract;
use citypro_model::lateness::WatermarkGenerator;
use citypro_model::tally::Tally;
use citypro_model::time::Watermark;

use crate::commands::Failure;
use crate::commands::input::{AcceptedRows, Account, RowOptions, require_file};

const BATCH_ROWS: usize = 8_192;

pub struct Recording {
    feed: String,
    time_column: usize,
    files: Files,
    order: Order,
    watermark: Watermark,
    tally: Tally,
}

enum Order {
    /// The files are read as they are played, so that none is ever held whole.
    AsArrived(WatermarkGenerator),
    AlreadySorted(VecDeque<RecordBatch>),
    /// With the batch and row of each row to come, the last first. Sorting these leaves the rows themselves in place.
    Sorted(Vec<RecordBatch>, Vec<(u32, u32)>),
}

/// A feed's files, one after another.
struct Files {
    contract: Contract,
    keys: KeyFilter,
    unopened: VecDeque<PathBuf>,
    open: Option<AcceptedRows>,
    accounts: Vec<Account>,
}

impl Files {
    fn next(&mut self) -> Result<Option<RecordBatch>, Failure> {
        loop {
            if let Some(rows) = self.open.as_mut().map_or(Ok(None), |file| file.next(&mut self.keys))? {
                return Ok(Some(rows));
            }
            self.accounts.extend(self.open.take().map(|file| file.account));
            let Some(path) = self.unopened.pop_front() else { return Ok(None) };
            self.open = Some(AcceptedRows::open(&path, &self.contract)?);
        }
    }

    /// Reads all that is left, and puts it in order of time.
    fn sort(&mut self, time_column: usize) -> Result<Order, Failure> {
        let batches = std::iter::from_fn(|| self.next().transpose()).collect::<Result<Vec<_>, _>>()?;
        let times: Vec<&[i64]> = batches.iter().map(|batch| times(batch, time_column)).collect();
        if times.iter().copied().flatten().is_sorted() {
            return Ok(Order::AlreadySorted(batches.into()));
        }
        let rows =
            times.iter().zip(0..).flat_map(|(times, batch)| (0..times.len() as u32).map(move |row| (batch, row)));
        let mut rows: Vec<(u32, u32)> = rows.collect();
        rows.sort_by_key(|(batch, row)| times[*batch as usize][*row as usize]);
        rows.reverse();
        Ok(Order::Sorted(batches, rows))
    }
}

impl Recording {
    pub fn open(contract: &Contract, paths: &[&PathBuf], as_arrived: bool) -> Result<Self, Failure> {
        paths.iter().try_for_each(|path| require_file(path))?;
        let (keys, unopened) = (KeyFilter::new(contract), paths.iter().copied().cloned().collect());
        let mut files = Files { contract: contract.clone(), keys, unopened, open: None, accounts: Vec::new() };
        let time_column = contract.time_index().unwrap_or_default();
        let order =
            if as_arrived { Order::AsArrived(WatermarkGenerator::new(contract)) } else { files.sort(time_column)? };
        Ok(Self {
            feed: contract.feed.clone(),
            time_column,
            files,
            order,
            watermark: Watermark::NONE,
            tally: Tally::default(),
        })
    }

    pub fn watermark(&self) -> Watermark {
        self.watermark
    }

    pub fn has_ended(&self) -> bool {
        self.watermark.has_ended()
    }

    /// Plays the next batch, or else ends the feed.
    pub fn play(&mut self, engine: &mut Engine) -> Result<Vec<Output>, Failure> {
        let Some(batch) = self.next_batch()? else {
            self.watermark = Watermark::END;
            return Ok(engine.advance(&self.feed, self.watermark));
        };
        let times = times(&batch, self.time_column);
        crate::progress::add_rows_replayed(times.len());
        let mut timeliness = None;
        if let Order::AsArrived(generator) = &mut self.order {
            timeliness = judge(generator, times);
            self.watermark = generator.watermark();
        } else {
            self.watermark = times.last().copied().map_or(self.watermark, Watermark::at);
        }
        let marks = timeliness.as_deref();
        let mut outputs = engine.push(
            &self.feed,
            Rows { edge: "replay", first_sequence: self.tally.accepted, batch: &batch, timeliness: marks },
        );
        outputs.extend(engine.advance(&self.feed, self.watermark));

        let count = |wanted| marks.unwrap_or_default().iter().filter(|mark| **mark == wanted).count() as u64;
        let within_horizon = count(Timeliness::WithinHorizon);
        let late = within_horizon + count(Timeliness::Late);
        self.tally += Tally { accepted: times.len() as u64, late, within_horizon, ..Tally::default() };
        Ok(outputs)
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, Failure> {
        let (batches, rows) = match &mut self.order {
            Order::AsArrived(_) => return self.files.next(),
            Order::AlreadySorted(batches) => return Ok(batches.pop_front()),
            Order::Sorted(batches, rows) => (batches, rows),
        };
        let next = rows.drain(rows.len().saturating_sub(BATCH_ROWS)..).rev();
        let next: Vec<_> = next.map(|(batch, row)| (batch as usize, row as usize)).collect();
        if next.is_empty() {
            return Ok(None);
        }
        Ok(Some(interleave_record_batch(&batches.iter().collect::<Vec<_>>(), &next)?))
    }

    /// Prints what became of the rows, and gives each file's outcome.
    pub fn conclude(&self, options: &RowOptions) -> Vec<Result<(), Failure>> {
        let outcomes = self.files.accounts.iter().map(|account| account.conclude(options)).collect();
        let Tally { late, within_horizon, .. } = self.tally;
        if late > 0 {
            eprintln!("late rows of `{}`: {late}, of which {within_horizon} were within `late_horizon`", self.feed);
        }
        if within_horizon > 0 {
            eprintln!("  Rules that need order left those out. On a live feed, they would then correct the results.");
        }
        self.tally.advice().inspect(|advice| eprintln!("  {advice}"));
        outcomes
    }
}

/// `None` says that all are on time, which is usual, and spares a mark for each.
fn judge(generator: &mut WatermarkGenerator, times: &[i64]) -> Option<Vec<Timeliness>> {
    let mut trial = *generator;
    if times.iter().all(|time| trial.observe(*time) == Timeliness::OnTime) {
        *generator = trial;
        return None;
    }
    Some(times.iter().map(|time| generator.observe(*time)).collect())
}

fn times(batch: &RecordBatch, column: usize) -> &[i64] {
    batch.column(column).as_primitive::<TimestampMicrosecondType>().values()
}
