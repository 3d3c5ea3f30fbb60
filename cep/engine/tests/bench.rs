//! An engine with edges' timekeeping in front of it, fed CSV and read as CSV.

use std::collections::BTreeMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_engine::{Catalog, Engine, Feed, Output, Rows, compile};
use citypro_formats::{OutputFormat, Refusal, RowWriter, read_bytes};
use citypro_model::Contract;
use citypro_model::lateness::WatermarkGenerator;
use citypro_model::time::Watermark;

/// The day on which a bare time of day falls.
const DAY: &str = "2025-03-04T";

#[derive(Default)]
pub struct Bench {
    pub catalog: Catalog,
    pub engine: Engine,
    pub refused: Vec<Refusal>,
    /// Each with its watermark, and the number of its next row.
    feeds: BTreeMap<String, (Contract, WatermarkGenerator, u64)>,
}

/// `fields` is like `ts:timestamp, speed:int`. Rows give them in that order, with no header.
pub fn contract(feed: &str, fields: &str, settings: &str) -> Contract {
    let fields = fields.split(", ").zip(1..).map(|(field, position)| {
        let (name, kind) = field.split_once(':').unwrap();
        format!("{{ name = '{name}', type = '{kind}', from = {position} }}")
    });
    let fields = fields.collect::<Vec<_>>().join(", ");
    Contract::parse(&format!("feed = '{feed}'\nheader = false\n{settings}\nfields = [{fields}]")).unwrap()
}

/// Rows are separated by `|`, and may start with a bare time of day.
fn document(rows: &str) -> String {
    let is_bare_time = |row: &str| row.as_bytes().get(2) == Some(&b':');
    rows.split('|').map(str::trim).map(|row| format!("{}{row}\n", if is_bare_time(row) { DAY } else { "" })).collect()
}

pub fn table(fields: &str, rows: &str) -> RecordBatch {
    read_bytes("table", document(rows).as_bytes(), &contract("table", fields, ""), None).unwrap().remove(0).rows
}

pub fn at(time_of_day: &str) -> i64 {
    chrono::DateTime::parse_from_rfc3339(&format!("{DAY}{time_of_day}Z")).unwrap().timestamp_micros()
}

/// The results as lines of CSV in sorted order, with the usual day left out of times.
pub fn lines(outputs: &[Output]) -> Vec<String> {
    let mut lines: Vec<String> = outputs.iter().flat_map(|output| csv(&output.rows).split_off(1)).collect();
    for line in lines.iter_mut().filter(|line| line.contains(DAY)) {
        let cells = line.split(',').map(|cell| cell.strip_prefix(DAY).map_or(cell, |time| time.trim_end_matches('Z')));
        *line = cells.collect::<Vec<_>>().join(",");
    }
    lines.sort();
    lines
}

pub fn csv(rows: &RecordBatch) -> Vec<String> {
    let mut text = Vec::new();
    let mut writer = RowWriter::new(&mut text, OutputFormat::Csv);
    writer.write(rows).unwrap();
    writer.finish().unwrap();
    String::from_utf8(text).unwrap().lines().map(String::from).collect()
}

impl Bench {
    /// A feed whose first field is its time, `ts`.
    pub fn feed(self, name: &str, fields: &str, settings: &str) -> Self {
        self.contract(contract(name, &format!("ts:timestamp, {fields}"), &format!("time = 'ts'\n{settings}")))
    }

    pub fn contract(mut self, contract: Contract) -> Self {
        let (name, time_column) = (contract.feed.clone(), contract.time.clone().unwrap());
        let late_horizon = contract.late_horizon.map(|span| span.micros());
        self.catalog.add_feed(Feed { name: name.clone(), schema: contract.schema(), time_column, late_horizon });
        let generator = WatermarkGenerator::new(&contract);
        self.feeds.insert(name, (contract, generator, 0));
        self
    }

    pub fn table(mut self, name: &str, rows: RecordBatch) -> Self {
        self.catalog.add_table(name, rows);
        self
    }

    pub fn rule(mut self, name: &str, sql: &str) -> Self {
        let plan = compile(sql, &self.catalog).unwrap_or_else(|error| panic!("{error}\n{sql}"));
        self.engine.add_rule(name, plan, None).unwrap();
        self.catalog.add_rule(name, sql);
        self
    }

    pub fn send(&mut self, feed: &str, rows: &str) -> Vec<Output> {
        self.send_document(feed, document(rows).as_bytes())
    }

    pub fn send_document(&mut self, feed: &str, bytes: &[u8]) -> Vec<Output> {
        let mut outputs = Vec::new();
        for chunk in read_bytes(feed, bytes, &self.feeds[feed].0, None).unwrap() {
            outputs.extend(self.send_batch(feed, &chunk.rows));
            self.refused.extend(chunk.refused);
        }
        outputs
    }

    pub fn send_batch(&mut self, feed: &str, batch: &RecordBatch) -> Vec<Output> {
        let (contract, generator, sequence) = self.feeds.get_mut(feed).unwrap();
        let times = batch.column(contract.time_index().unwrap()).as_primitive::<TimestampMicrosecondType>();
        let marks: Vec<_> = times.values().iter().map(|time| generator.observe(*time)).collect();
        let first_sequence = std::mem::replace(sequence, *sequence + batch.num_rows() as u64);
        let mut outputs =
            self.engine.push(feed, Rows { edge: "edge", first_sequence, batch, timeliness: Some(&marks) });
        outputs.extend(self.engine.advance(feed, generator.watermark()));
        outputs
    }

    /// The edge's clock reads this, and the feed has no rows.
    pub fn heartbeat(&mut self, feed: &str, time_of_day: &str) -> Vec<Output> {
        let generator = &mut self.feeds.get_mut(feed).unwrap().1;
        generator.follow(at(time_of_day));
        self.engine.advance(feed, generator.watermark())
    }

    pub fn end(&mut self) -> Vec<Output> {
        self.feeds.keys().flat_map(|feed| self.engine.advance(feed, Watermark::END)).collect()
    }

    /// All the results of these feeds' rows.
    pub fn run(&mut self, inputs: &[(&str, &str)]) -> Vec<String> {
        let mut outputs: Vec<Output> = inputs.iter().flat_map(|(feed, rows)| self.send(feed, rows)).collect();
        outputs.extend(self.end());
        assert_eq!(self.refused.len(), 0, "{:?}", self.refused);
        lines(&outputs)
    }
}
