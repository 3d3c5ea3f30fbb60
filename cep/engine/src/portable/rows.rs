//! Rows on their way to another engine, and its results on their way back.
//!
//! An origin is text: `FEED EDGE SEQUENCE ` for each row that it cites, and then `#BRANCH`, with both numbers in
//! sixteen hexadecimal digits. Origins of equal time then sort as text in the order of the law.

use std::fmt::Write;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::error::ArrowError;
use citypro_model::schema::timestamp_type;
use citypro_model::time::Watermark;
use serde::{Deserialize, Serialize};

use super::{Feed, PortablePlan, Type};
use crate::data::{self, Batch, Cells, Origin, OriginRef, RowId, Sources, Value, conform};
use crate::limits::MAX_EVIDENCE;
use crate::{Output, Plan, Rows, Timeliness};

/// A row's event time, its origin and its values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row(pub i64, pub String, pub Vec<Cell>);

/// A value, as JSON has it. A float that is not finite is the text `NaN`, `Infinity` or `-Infinity`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Cell {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// Longitude and latitude.
    Point(Box<[Cell; 2]>),
}

impl From<Value> for Cell {
    fn from(value: Value) -> Self {
        match value {
            // No portable type is wide or ranked.
            Value::Null | Value::Wide(..) | Value::Ranked(_) => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Int(value) => Self::Int(value),
            Value::Float(value) if value.is_finite() => Self::Float(value),
            Value::Float(value) => Self::Text(value.to_string().replace("inf", "Infinity")),
            Value::Text(text) => Self::Text(text.to_string()),
            Value::Point(lon, lat) => Self::Point(Box::new([lon, lat].map(|axis| Value::Float(axis).into()))),
        }
    }
}

impl Cell {
    pub(super) fn into_value(self, kind: Type) -> Option<Value> {
        Some(match (self, kind) {
            (Self::Null, _) => Value::Null,
            (Self::Bool(value), Type::Bool) => Value::Bool(value),
            (Self::Int(value), Type::Int) => Value::Int(value),
            (Self::Int(value), Type::Float) => Value::Float(value as f64),
            (Self::Float(value), Type::Float) => Value::Float(value),
            (Self::Text(text), Type::Float) => Value::Float(text.parse().ok()?),
            (Self::Text(text), Type::Text) => Value::Text(text.into()),
            (Self::Point(axes), Type::Point) => {
                let [lon, lat] = (*axes).map(|axis| axis.into_value(Type::Float)?.as_float());
                Value::Point(lon?, lat?)
            }
            _ => return None,
        })
    }
}

impl Feed {
    /// What the rule is told when the feed's own watermark is this. One that takes late rows is told less.
    pub fn watermark(&self, of_feed: Watermark) -> Watermark {
        of_feed.shifted(self.late_horizon.unwrap_or(0).saturating_neg())
    }

    /// Those of `rows` that the rule is to see, given the last watermark that it was told.
    pub fn rows(&self, rows: Rows, told: Watermark) -> Result<Vec<Row>, ArrowError> {
        let times = rows.batch.column_by_name(&self.time_field);
        let times = times.ok_or_else(|| ArrowError::SchemaError(format!("`{}` came without its time", self.name)))?;
        let times = Cells::new(&conform(times, &timestamp_type())?);
        let fields = self.fields.iter().map(|field| rows.batch.column_by_name(&field.name).map(Cells::new));
        let fields = Vec::from_iter(fields);
        let is_seen = |row: &usize| match rows.timeliness.and_then(|marks| marks.get(*row)) {
            Some(Timeliness::Late) => false,
            Some(Timeliness::WithinHorizon) => self.late_horizon.is_some(),
            Some(Timeliness::OnTime) | None => true,
        };
        let seen = (0..rows.batch.num_rows()).filter(is_seen).filter_map(|row| {
            let time =
                times.value(row).as_int().filter(|time| (told.micros()..Watermark::END.micros()).contains(time))?;
            let cited = (self.name.as_str(), rows.edge, rows.first_sequence.wrapping_add(row as u64));
            let values = fields.iter().map(|cells| cells.as_ref().map_or(Cell::Null, |cells| cells.value(row).into()));
            Some(Row(time, write_origin([cited].into_iter(), 0), values.collect()))
        });
        Ok(seen.collect())
    }
}

impl PortablePlan {
    /// Another engine's results, as this one would have given them for `plan`.
    pub fn output(&self, plan: &Plan, rule: &str, results: Vec<Row>) -> Result<Output, ArrowError> {
        let (mut sources, mut rows) = (Sources::default(), Vec::new());
        let malformed = |what: &str| ArrowError::ParseError(format!("a result's {what}"));
        for Row(time, origin, cells) in results {
            let origin = read_origin(&origin, &mut sources).ok_or_else(|| malformed("origin is malformed"))?;
            let values = (cells.len() == self.results.len()).then(|| cells.into_iter().zip(&self.results));
            let values = values.and_then(|pairs| pairs.map(|(cell, column)| cell.into_value(column.kind)).collect());
            rows.push(data::Row {
                time,
                origin,
                values: values.ok_or_else(|| malformed("values do not fit its rule"))?,
            });
        }
        let schema = plan.schema();
        let batch =
            Batch::from_rows(&Vec::from_iter(schema.fields().iter().map(|field| field.data_type().clone())), rows);
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
        let rows = RecordBatch::try_new_with_options(schema, batch.columns.clone(), &options)?;
        Ok(Output { is_of_condition: false, rule: rule.into(), rows, batch: batch.into(), start: 0, sources })
    }
}

impl Output {
    /// These results as another engine must give them. The rule's plan must be portable.
    pub fn portable_rows(&self) -> Vec<Row> {
        let reader = self.batch.reader();
        let rows = (0..self.rows.num_rows()).map(|row| reader.row(self.start + row)).map(|row| {
            let cited =
                row.origin.view().rows().filter_map(|id| {
                    self.sources.get(id).map(|(feed, edge)| (feed.as_str(), edge.as_str(), id.sequence))
                });
            Row(
                row.time,
                write_origin(cited, row.origin.view().branch),
                row.values.into_iter().map(Cell::from).collect(),
            )
        });
        rows.collect()
    }
}

fn write_origin<'a>(cited: impl Iterator<Item = (&'a str, &'a str, u64)>, branch: u64) -> String {
    let mut text = String::new();
    for (feed, edge, sequence) in cited {
        write!(text, "{feed} {edge} {sequence:016x} ").ok();
    }
    write!(text, "#{branch:016x}").ok();
    text
}

fn read_origin(text: &str, sources: &mut Sources) -> Option<Origin> {
    let (cited, branch) = text.rsplit_once(" #")?;
    let words = Vec::from_iter(cited.split(' '));
    let (cited @ [_, ..], []) = words.as_chunks() else { return None };
    let ids = cited.iter().take(MAX_EVIDENCE).map(|[feed, edge, sequence]| {
        Some(RowId { source: sources.intern(feed, edge), sequence: u64::from_str_radix(sequence, 16).ok()? })
    });
    let (ids, branch): (Vec<_>, _) = (ids.collect::<Option<_>>()?, u64::from_str_radix(branch, 16).ok()?);
    Some(OriginRef { first: ids[0], others: &ids[1..], branch }.into())
}
