//! The logical types of Kafka Connect and Debezium, whose times are counts and whose decimals are bytes.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use chrono::{DateTime, NaiveTime, TimeDelta};
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value as Json, json};

use super::wkb;

/// An object's members, unparsed so that its numbers keep their digits.
pub type Members = IndexMap<String, Box<RawValue>>;

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// Each time holds the nanoseconds in its unit.
#[derive(Debug, Clone, Copy)]
enum Logical {
    Date,
    TimeOfDay(i128),
    /// What a clock showed, counted as if it were in UTC.
    LocalTime(i128),
    /// Connect's own, in milliseconds. Debezium uses it for local times, and other connectors for instants.
    Timestamp,
    Decimal {
        scale: i8,
    },
    Document,
}

/// By column.
#[derive(Debug, Default)]
pub struct LogicalTypes(HashMap<String, Logical>);

impl LogicalTypes {
    /// From schemas in Connect's own JSON, in Avro or in JSON Schema. Of an envelope, only the row has such types.
    pub fn of<'a>(schemas: impl IntoIterator<Item = &'a str>) -> Self {
        let mut types = Self::default();
        schemas.into_iter().flat_map(serde_json::from_str::<Json>).for_each(|schema| types.gather(&schema, ""));
        types
    }

    fn gather(&mut self, schema: &Json, column: &str) {
        if let Some(logical) = Logical::of(schema) {
            self.0.insert(column.to_owned(), logical);
        }
        let inner = ["type", "items", "oneOf"].into_iter().filter_map(|key| schema.get(key));
        inner.chain(schema.as_array().into_iter().flatten()).for_each(|inner| self.gather(inner, column));
        for field in schema["fields"].as_array().into_iter().flatten() {
            self.gather(field, field["field"].as_str().or(field["name"].as_str()).unwrap_or_default());
        }
        for (name, property) in
            ["properties", "definitions"].into_iter().filter_map(|key| schema[key].as_object()).flatten()
        {
            self.gather(property, name);
        }
    }

    /// Spells a row's values as the readers take them. One that is not of its type is left for its field to refuse.
    pub fn convert(&self, row: &mut Members, is_debeziums: bool) {
        for (column, value) in row {
            let converted = match self.0.get(column) {
                Some(logical) => logical.convert(value, is_debeziums),
                None if is_debeziums && value.get().starts_with('{') => convert_struct(value),
                None => None,
            };
            if let Some(converted) = converted {
                *value = converted;
            }
        }
    }
}

impl Logical {
    fn of(schema: &Json) -> Option<Self> {
        let name = ["connect.name", "title", "name"].into_iter().find_map(|key| schema[key].as_str())?;
        if let Some(own) = name.strip_prefix("org.apache.kafka.connect.data.") {
            let parameters = schema.get("parameters").unwrap_or(&schema["connect.parameters"]);
            return match own {
                "Date" => Some(Self::Date),
                "Time" => Some(Self::TimeOfDay(1_000_000)),
                "Timestamp" => Some(Self::Timestamp),
                // Avro's reader has spelled its own already.
                "Decimal" if schema["logicalType"] != "decimal" => {
                    Some(Self::Decimal { scale: parameters["scale"].as_str()?.parse().ok()? })
                }
                _ => None,
            };
        }
        Some(match name.strip_prefix("io.debezium.")? {
            "time.Date" | "time.IsoDate" => Self::Date,
            "time.Time" | "time.IsoTime" => Self::TimeOfDay(1_000_000),
            "time.MicroTime" => Self::TimeOfDay(1000),
            "time.NanoTime" => Self::TimeOfDay(1),
            "time.Timestamp" | "time.IsoTimestamp" => Self::LocalTime(1_000_000),
            "time.MicroTimestamp" => Self::LocalTime(1000),
            "time.NanoTimestamp" => Self::LocalTime(1),
            "data.Json" => Self::Document,
            _ => return None,
        })
    }

    fn convert(self, value: &RawValue, is_debeziums: bool) -> Option<Box<RawValue>> {
        let time = |nanos: i128| DateTime::from_timestamp_micros(nanos.div_euclid(1000).try_into().ok()?);
        let local = |nanos: i128| time(nanos).map(|time| format!("{:?}", time.naive_utc()));
        let text = match (self, serde_json::from_str(value.get()).ok()?) {
            (_, Json::Array(_)) => {
                let items: Vec<Box<RawValue>> = serde_json::from_str(value.get()).ok()?;
                let items = items.into_iter().map(|item| self.convert(&item, is_debeziums).unwrap_or(item));
                return to_raw_value(&Vec::from_iter(items)).ok();
            }
            (Self::Decimal { scale }, digits @ Json::String(_)) => return decimal(&digits, scale),
            (Self::Document, Json::String(text)) => return RawValue::from_string(text).ok(),
            (Self::Timestamp, Json::String(_)) if !is_debeziums => return None,
            (_, Json::String(spelled)) => spelled.strip_suffix('Z')?.to_owned(),
            (Self::Date, count) => time(i128::from(count.as_i64()?) * NANOS_PER_DAY)?.date_naive().to_string(),
            (Self::TimeOfDay(unit), count) => {
                let nanos =
                    Some(i128::from(count.as_i64()?) * unit).filter(|nanos| (0..NANOS_PER_DAY).contains(nanos))?;
                (NaiveTime::MIN + TimeDelta::nanoseconds(nanos as i64)).to_string()
            }
            (Self::LocalTime(unit), count) => local(i128::from(count.as_i64()?) * unit)?,
            (Self::Timestamp, count) => {
                local(i128::from(count.as_i64()?) * 1_000_000)? + if is_debeziums { "" } else { "Z" }
            }
            _ => return None,
        };
        to_raw_value(&text).ok()
    }
}

/// Debezium's decimals of no fixed scale, and its places, are known by their members, with or without a schema.
fn convert_struct(value: &RawValue) -> Option<Box<RawValue>> {
    let members: Json = serde_json::from_str(value.get()).ok()?;
    if let Some(geometry) = members.get("wkb") {
        let (x, y) = wkb::point(&bytes(geometry)?)?;
        return to_raw_value(&json!({ "type": "Point", "coordinates": [x, y] })).ok();
    }
    let scale = members["scale"].as_i64().filter(|_| members.as_object().is_some_and(|members| members.len() == 2))?;
    decimal(&members["value"], scale.try_into().ok()?)
}

/// As a number, whose point is never taken for a mark between thousands.
fn decimal(digits: &Json, scale: i8) -> Option<Box<RawValue>> {
    RawValue::from_string(citypro_formats::decimal_text(&bytes(digits)?, scale)?).ok()
}

/// They are in base 64, or from Avro a list of numbers.
fn bytes(value: &Json) -> Option<Vec<u8>> {
    match value {
        Json::String(text) => BASE64_STANDARD.decode(text).ok(),
        other => serde_json::from_value(other.clone()).ok(),
    }
}
