//! Runs the engine on this thread, over batches that are already in memory.

use std::hint::black_box;
use std::path::Path;

use anyhow::{Context, ensure};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_engine::{Catalog, Engine, Output, Plan, Rows, compile};
use citypro_formats::FileReader;
use citypro_model::Contract;
use citypro_model::time::Watermark;
use rustix::time::{ClockId, clock_gettime};

use super::Run;
use super::trades::{Trades, contract_file};

/// A feed's rows, in order of time, in batches as the reader gives them.
pub struct Recording {
    contract: Contract,
    pub batches: Vec<RecordBatch>,
}

impl Recording {
    pub fn read(contract: &Path, rows: &Path) -> anyhow::Result<Self> {
        let (contract, mut batches) = (Contract::parse(&std::fs::read_to_string(contract)?)?, Vec::new());
        for chunk in FileReader::open(rows, &contract)? {
            let chunk = chunk?;
            ensure!(chunk.refused.is_empty(), "a row was refused: {:?}", chunk.refused[0]);
            batches.extend(Some(chunk.rows).filter(|rows| rows.num_rows() > 0));
        }
        Ok(Self { contract, batches })
    }

    pub fn of_trades(trades: Trades) -> anyhow::Result<Self> {
        Self::read(&contract_file(), trades.write()?.path())
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Each batch, with the watermark that follows it and the number of its first row.
    fn arrivals(&self) -> impl Iterator<Item = (i64, &str, Rows<'_>)> {
        let (time_column, mut sequence) = (self.contract.time_index().unwrap_or_default(), 0);
        self.batches.iter().map(move |batch| {
            let latest =
                batch.column(time_column).as_primitive::<TimestampMicrosecondType>().value(batch.num_rows() - 1);
            let rows = Rows { edge: "bench", first_sequence: sequence, batch, timeliness: None };
            sequence += batch.num_rows() as u64;
            (latest - self.contract.lateness().micros(), self.contract.feed.as_str(), rows)
        })
    }
}

pub fn catalog(feeds: &[&Recording]) -> Catalog {
    let mut catalog = Catalog::default();
    feeds.iter().for_each(|feed| citypro_runner::catalog::add_contract(&mut catalog, &feed.contract));
    catalog
}

pub fn plans(rules: &[String], catalog: &Catalog) -> anyhow::Result<Vec<Plan>> {
    rules.iter().map(|rule| compile(rule, catalog).with_context(|| rule.clone())).collect()
}

pub fn play(plans: &[Plan], feeds: &[&Recording]) -> anyhow::Result<Run> {
    let mut engine = Engine::new();
    for (number, plan) in plans.iter().enumerate() {
        engine.add_rule(&number.to_string(), plan.clone(), None)?;
    }
    let mut arrivals: Vec<_> = feeds.iter().flat_map(|feed| feed.arrivals()).collect();
    arrivals.sort_by_key(|(watermark, ..)| *watermark);
    let count = |outputs: Vec<Output>| black_box(outputs).iter().map(|output| output.rows.num_rows()).sum::<usize>();
    let run = timed(|| {
        let mut results = 0;
        for (watermark, feed, rows) in arrivals {
            results += count(engine.push(feed, rows)) + count(engine.advance(feed, Watermark::at(watermark)));
        }
        results + feeds.iter().map(|feed| count(engine.advance(&feed.contract.feed, Watermark::END))).sum::<usize>()
    });
    for status in (0..plans.len()).filter_map(|number| engine.status(&number.to_string())) {
        ensure!(status.faults == 0 && status.degraded.is_none(), "a rule lost rows: {status:?}");
    }
    Ok(run)
}

/// `work` gives its number of results.
pub fn timed(work: impl FnOnce() -> usize) -> Run {
    let now = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let (start, results) = (now(), work() as u64);
    Run { results, cpu_seconds: now() - start }
}
