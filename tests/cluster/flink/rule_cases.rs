//! A folder of rules with their expected rows, which `CITYPRO_RULE_CASES` names.
//!
//! `CASE.sql` opens with lines of `-- input: FEED=FILE`, `-- contract: FILE`, `-- table: NAME=FILE` and `-- flags:`, as
//! `citypro replay` takes them, and its rows are in `CASE.expected.jsonl`. A rule that is wrong has none.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::DateTime;
use citypro_engine::Catalog;
use citypro_formats::{FileReader, KeyFilter};
use citypro_model::Contract;
use citypro_model::lateness::WatermarkGenerator;
use futures::StreamExt;
use serde_json::Value;

use super::trial::{AT_ONCE, Arrival, Flink, Verdict};

const BATCH_ROWS: usize = 200;

struct Case {
    path: PathBuf,
    sql: String,
}

impl Case {
    fn settings(&self, key: &str) -> Vec<&str> {
        self.sql.lines().filter_map(|line| line.strip_prefix(&format!("-- {key}: "))).collect()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path.with_file_name(name)
    }

    fn named_files(&self, key: &str) -> Vec<(&str, PathBuf)> {
        let pairs = self.settings(key).into_iter().filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, file)| (name, self.file(file))).collect()
    }

    async fn run(&self, flink: &Flink) -> anyhow::Result<Verdict> {
        let (mut catalog, mut contracts) = (Catalog::default(), Vec::new());
        for file in self.settings("contract") {
            contracts.push(Contract::parse(&fs::read_to_string(self.file(file))?)?);
        }
        contracts.iter().for_each(|contract| citypro_runner::catalog::add_contract(&mut catalog, contract));
        for (name, file) in self.named_files("table") {
            catalog.add_table(name, citypro_formats::read_table(&file)?);
        }
        let plan = citypro_engine::compile(&self.sql, &catalog)?;
        if let Err(reason) = flink.accept(&plan).await {
            return Ok(Verdict::Refused(reason));
        }
        let mut arrivals = Vec::new();
        for contract in &contracts {
            arrivals.extend(self.arrivals(contract)?);
        }
        arrivals.sort_by_key(|arrival| arrival.watermark);
        let verdict = flink.try_rule(&plan, &arrivals).await?;
        if let Verdict::Agreed(rows) = &verdict {
            compare(rows.clone(), &self.path.with_extension("expected.jsonl"))?;
        }
        Ok(verdict)
    }

    fn arrivals(&self, contract: &Contract) -> anyhow::Result<Vec<Arrival>> {
        let (mut keys, mut chunks) = (KeyFilter::new(contract), Vec::new());
        for (_, file) in self.named_files("input").into_iter().filter(|(feed, _)| *feed == contract.feed) {
            for chunk in FileReader::open(&file, contract)? {
                chunks.push(keys.retain_new(&chunk?.rows));
            }
        }
        let time_index = contract.time_index().context("its contract has no time")?;
        let times =
            |rows: &RecordBatch| rows.column(time_index).as_primitive::<TimestampMicrosecondType>().values().to_vec();
        let mut rows = concat_batches(&contract.schema(), &chunks)?;
        if !self.settings("flags").contains(&"--as-arrived") {
            let (times, mut order) = (times(&rows), Vec::from_iter(0..rows.num_rows() as u32));
            order.sort_by_key(|row| times[*row as usize]);
            rows = take_record_batch(&rows, &UInt32Array::from(order))?;
        }
        let mut generator = WatermarkGenerator::new(contract);
        let arrivals = (0..rows.num_rows()).step_by(BATCH_ROWS).map(|first| {
            let batch = rows.slice(first, BATCH_ROWS.min(rows.num_rows() - first));
            let timeliness = Some(times(&batch).into_iter().map(|time| generator.observe(time)).collect());
            let (feed, watermark) = (contract.feed.clone(), generator.watermark());
            Arrival { feed, edge: "file@1", first_sequence: first as u64, batch, timeliness, watermark }
        });
        Ok(arrivals.collect())
    }
}

/// In any order. A key that is absent is null.
fn compare(mut rows: Vec<Value>, expected: &Path) -> anyhow::Result<()> {
    for line in fs::read_to_string(expected)?.lines() {
        let wanted: Value = serde_json::from_str(line)?;
        let is_wanted = |row: &Value| {
            [row, &wanted]
                .iter()
                .flat_map(|row| row.as_object().unwrap().keys())
                .all(|key| is_same(&wanted[key], &row[key]))
        };
        rows.swap_remove(rows.iter().position(is_wanted).with_context(|| format!("{line} is missing"))?);
    }
    ensure!(rows.is_empty(), "{} is not expected", rows[0]);
    Ok(())
}

/// The expected rows come from other engines, whose floats and times are spelt in their own ways.
fn is_same(wanted: &Value, got: &Value) -> bool {
    let time = |value: &Value| DateTime::parse_from_rfc3339(value.as_str()?).ok();
    match (wanted.as_f64().filter(|_| wanted.is_f64()), got.as_f64()) {
        (Some(wanted), Some(got)) => (wanted - got).abs() <= 1e-9 + 1e-6 * wanted.abs(),
        _ => wanted == got || time(wanted).is_some_and(|wanted| Some(wanted) == time(got)),
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java"]
async fn every_case_that_flink_accepts_gives_its_expected_rows() {
    let folder = fs::read_dir(citypro_testing::setting("CITYPRO_RULE_CASES")).unwrap();
    let mut paths = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    paths.retain(|path| {
        path.extension().is_some_and(|end| end == "sql") && path.with_extension("expected.jsonl").exists()
    });
    paths.sort();
    let flink = &Flink::start(&[]).await;
    let trials = paths.into_iter().map(async |path| {
        let case = Case { sql: fs::read_to_string(&path).unwrap(), path };
        (case.run(flink).await, case.path)
    });
    let (mut trials, mut right, mut wrong, mut refused, mut results) =
        (futures::stream::iter(trials).buffered(AT_ONCE), 0, 0, 0, 0);
    while let Some((outcome, path)) = trials.next().await {
        let (count, remark) = match outcome {
            Ok(Verdict::Agreed(rows)) => {
                results += rows.len();
                (&mut right, format!("right    {} rows", rows.len()))
            }
            Ok(Verdict::Refused(reason)) => (&mut refused, format!("refused  {reason}")),
            Err(error) => (&mut wrong, format!("WRONG    {error:#}")),
        };
        *count += 1;
        println!("  {:30} {remark}", path.file_stem().unwrap().display());
    }
    println!("Rule cases: {right} right, with {results} rows; {wrong} wrong; {refused} refused");
    assert!(wrong == 0 && right > 0);
}
