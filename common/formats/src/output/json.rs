//! Arrow values as JSON: times in RFC 3339 and UTC, places as GeoJSON, and numbers with every digit.

use std::fmt::Write;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, LargeStringArray, RecordBatch, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, SecondsFormat};
use chrono_tz::Tz;
use citypro_model::RawJson;
use serde_json::value::RawValue;

use crate::error::FormatError;

/// A small scale is someone's choice, as in `12.50`. A large one is room to spare, and its zeros say nothing.
const MOST_PADDED_PLACES: i8 = 6;

/// Each row as a JSON object.
pub fn json_rows(batch: &RecordBatch) -> Result<Vec<Box<RawValue>>, FormatError> {
    let row = Speller::of_members(batch.schema_ref().fields(), batch.columns())?;
    raw_values(&row, batch.num_rows())
}

/// Each value as a result shows it.
pub fn cell_texts(column: &ArrayRef) -> Result<StringArray, FormatError> {
    if let Some(texts) = column.as_string_opt::<i32>() {
        return Ok(texts.clone());
    }
    let values = raw_values(&Speller::new(column)?, column.len())?.into_iter();
    Ok(values.map(|value| Some(RawJson(value).display()).filter(|text| !text.is_empty())).collect())
}

/// Each row as a JSON array, in the order of the columns.
pub fn json_arrays(batch: &RecordBatch) -> Result<Vec<Box<RawValue>>, FormatError> {
    let columns = batch.columns().iter().map(Speller::new).collect::<Result<_, _>>()?;
    raw_values(&Speller { nulls: None, kind: Kind::Tuple(columns) }, batch.num_rows())
}

fn raw_values(speller: &Speller, rows: usize) -> Result<Vec<Box<RawValue>>, FormatError> {
    let row_as_json = |row| {
        let mut json = String::new();
        speller.write_json(row, &mut json);
        RawValue::from_string(json).map_err(|error| FormatError::new(format!("a result is not valid JSON: {error}")))
    };
    (0..rows).map(row_as_json).collect()
}

/// Spells the values of one column. Its type is looked at once, not once a row.
pub(super) struct Speller {
    nulls: Option<NullBuffer>,
    kind: Kind,
}

enum Kind {
    Text(LargeStringArray),
    /// Numbers and booleans, whose text is already JSON.
    Literal(LargeStringArray),
    Float(Float64Array),
    Time {
        counts: Int64Array,
        per_second: i64,
        /// For people, since JSON gives an instant in UTC. `None` for a clock's reading, as `AT TIME ZONE` gives.
        zone: Option<Tz>,
    },
    Point {
        lon: Box<Speller>,
        lat: Box<Speller>,
    },
    Shape(LargeStringArray),
    Object(Vec<(String, Speller)>),
    Tuple(Vec<Speller>),
    List {
        offsets: OffsetBuffer<i64>,
        elements: Box<Speller>,
    },
}

impl Speller {
    pub fn new(column: &ArrayRef) -> Result<Self, FormatError> {
        let kind = match column.data_type() {
            DataType::Dictionary(_, values) => return Self::new(&cast(column, values)?),
            DataType::RunEndEncoded(_, values) => return Self::new(&cast(column, values.data_type())?),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Kind::Text(as_text(column)?),
            DataType::Float64 => Kind::Float(column.as_primitive::<Float64Type>().clone()),
            // Through text, so that 0.1 does not widen to 0.10000000149.
            DataType::Float16 | DataType::Float32 => return Self::new(&cast(&as_text(column)?, &DataType::Float64)?),
            DataType::Decimal128(_, scale) if *scale > MOST_PADDED_PLACES => {
                let texts = as_text(column)?;
                let trimmed =
                    texts.iter().map(|text| text.map(|text| text.trim_end_matches('0').trim_end_matches('.')));
                Kind::Literal(trimmed.collect())
            }
            kind if kind.is_numeric() || *kind == DataType::Boolean => Kind::Literal(as_text(column)?),
            DataType::Timestamp(unit, zone) => Kind::Time {
                zone: zone.as_ref().map(|name| name.parse().unwrap_or(Tz::UTC)),
                counts: cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
                per_second: match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                },
            },
            DataType::Struct(_) => Self::kind_of_struct(column.as_struct())?,
            DataType::Map(..) => {
                let map = column.as_map();
                let offsets = OffsetBuffer::new(map.offsets().iter().map(|&at| i64::from(at)).collect());
                Kind::List {
                    offsets,
                    elements: Self::of_members(map.entries().fields(), map.entries().columns())?.into(),
                }
            }
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::ListView(element)
            | DataType::LargeListView(element)
            | DataType::FixedSizeList(element, _) => {
                let list = cast(column, &DataType::LargeList(element.clone()))?;
                let list = list.as_list::<i64>();
                Kind::List { offsets: list.offsets().clone(), elements: Self::new(list.values())?.into() }
            }
            _ => Kind::Text(as_displayed(column)?),
        };
        Ok(Self { nulls: column.logical_nulls(), kind })
    }

    pub fn of_members(fields: &Fields, columns: &[ArrayRef]) -> Result<Self, FormatError> {
        let mut members = Vec::new();
        for (field, column) in fields.iter().zip(columns) {
            let mut key = String::new();
            write_json_string(field.name(), &mut key);
            members.push((key, Self::new(column)?));
        }
        Ok(Self { nulls: None, kind: Kind::Object(members) })
    }

    fn kind_of_struct(column: &StructArray) -> Result<Kind, FormatError> {
        Ok(match (&column.column_names()[..], column.columns()) {
            (["lon", "lat"], [lon, lat]) => Kind::Point { lon: Self::new(lon)?.into(), lat: Self::new(lat)?.into() },
            (["geojson"], [geojson]) => Kind::Shape(as_text(geojson)?),
            _ => Self::of_members(column.fields(), column.columns())?.kind,
        })
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind, Kind::Text(_))
    }

    pub fn is_number(&self) -> bool {
        matches!(self.kind, Kind::Literal(_) | Kind::Float(_))
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
            || match &self.kind {
                Kind::Float(numbers) => !numbers.value(row).is_finite(),
                Kind::Point { lon, lat } => lon.is_null(row) || lat.is_null(row),
                _ => false,
            }
    }

    pub fn write_json(&self, row: usize, out: &mut String) {
        if self.is_null(row) {
            return out.push_str("null");
        }
        match &self.kind {
            Kind::Text(texts) => write_json_string(texts.value(row), out),
            Kind::Literal(_) | Kind::Float(_) => self.write_plain(row, out),
            Kind::Time { counts, per_second, zone } => {
                out.push('"');
                write_time(counts.value(row), *per_second, zone.and(Some(Tz::UTC)), out);
                out.push('"');
            }
            Kind::Point { lon, lat } => {
                out.push_str(r#"{"type":"Point","coordinates":"#);
                write_joined(['[', ']'], [lon, lat], out, |coordinate, out| coordinate.write_json(row, out));
                out.push('}');
            }
            // Parsed again, so that the provider's line breaks cannot split a line of output.
            Kind::Shape(shapes) => match serde_json::from_str::<serde_json::Value>(shapes.value(row)) {
                Ok(shape) => out.push_str(&shape.to_string()),
                Err(_) => write_json_string(shapes.value(row), out),
            },
            Kind::Object(members) => write_joined(['{', '}'], members, out, |(key, member), out| {
                out.push_str(key);
                out.push(':');
                member.write_json(row, out);
            }),
            Kind::Tuple(members) => write_joined(['[', ']'], members, out, |member, out| member.write_json(row, out)),
            Kind::List { offsets, elements } => {
                let span = offsets[row] as usize..offsets[row + 1] as usize;
                write_joined(['[', ']'], span, out, |element, out| elements.write_json(element, out));
            }
        }
    }

    /// The value as a cell of a table: no quotes, nothing for null, and a point as WKT.
    pub fn write_plain(&self, row: usize, out: &mut String) {
        if self.is_null(row) {
            return;
        }
        match &self.kind {
            Kind::Text(texts) | Kind::Literal(texts) => out.push_str(texts.value(row)),
            Kind::Float(numbers) => {
                let _ = write!(out, "{:?}", numbers.value(row));
            }
            Kind::Time { counts, per_second, zone } => write_time(counts.value(row), *per_second, *zone, out),
            Kind::Point { lon, lat } => {
                out.push_str("POINT (");
                lon.write_plain(row, out);
                out.push(' ');
                lat.write_plain(row, out);
                out.push(')');
            }
            Kind::Shape(_) | Kind::Object(_) | Kind::Tuple(_) | Kind::List { .. } => self.write_json(row, out),
        }
    }
}

fn write_time(count: i64, per_second: i64, zone: Option<Tz>, out: &mut String) {
    let nanos = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
    match DateTime::from_timestamp(count.div_euclid(per_second), nanos as u32) {
        Some(time) => {
            let text = time.with_timezone(&zone.unwrap_or(Tz::UTC)).to_rfc3339_opts(SecondsFormat::AutoSi, true);
            out.push_str(if zone.is_some() { &text } else { text.trim_end_matches('Z') });
        }
        None => out.push_str(if count < 0 { "-infinity" } else { "infinity" }),
    }
}

fn as_text(column: &ArrayRef) -> Result<LargeStringArray, FormatError> {
    Ok(cast(column, &DataType::LargeUtf8)?.as_string().clone())
}

/// Dates, clock times, intervals and bytes, as Arrow shows them.
fn as_displayed(column: &ArrayRef) -> Result<LargeStringArray, FormatError> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
    Ok((0..column.len()).map(|row| Some(formatter.value(row).to_string())).collect())
}

fn write_joined<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(item, out);
    }
    out.push(close);
}

fn write_json_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}
