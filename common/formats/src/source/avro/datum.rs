//! One Avro value, spelled as JSON so that paths, points and times follow one set of rules.

use std::fmt::Display;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value as Avro;
use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, NaiveTime, TimeDelta};
use serde_json::Value as Json;

use crate::error::FormatError;
use crate::limits::MAX_AVRO_BLOCK_BYTES;

/// Decodes datums that come without their schema, as those of a Kafka topic with a schema registry do.
#[derive(Debug, Clone)]
pub struct AvroDatums {
    schema: Schema,
}

impl AvroDatums {
    /// `writer_schema` is JSON, as in an `.avsc` file.
    pub fn new(writer_schema: &str) -> Result<Self, FormatError> {
        limit_allocations();
        let schema = Schema::parse_str(writer_schema);
        Ok(Self { schema: schema.map_err(|error| FormatError::new(format!("this is not an Avro schema: {error}")))? })
    }

    /// One line of JSON, for any of the readers.
    pub fn to_json(&self, mut datum: &[u8]) -> Result<String, FormatError> {
        let reader = GenericDatumReader::builder(&self.schema).build().map_err(damaged)?;
        let value = reader.read_value(&mut datum).map_err(damaged)?;
        if !datum.is_empty() {
            return Err(damaged(format!("{} bytes are left over; was it written with another schema?", datum.len())));
        }
        to_json(value, &self.schema)
    }
}

/// The library trusts the lengths in its input up to this one setting, which is the whole process's.
pub(super) fn limit_allocations() {
    apache_avro::util::max_allocation_bytes(MAX_AVRO_BLOCK_BYTES);
}

pub(super) fn damaged(cause: impl Display) -> FormatError {
    FormatError::new(format!("this Avro data cannot be read: {cause}"))
}

pub(super) fn to_json(value: Avro, schema: &Schema) -> Result<String, FormatError> {
    Ok(convert(value, schema, schema)?.to_string())
}

/// The library's own conversion turns times and decimals into bare numbers and bytes, which would be misread.
fn convert(value: Avro, schema: &Schema, root: &Schema) -> Result<Json, FormatError> {
    Ok(match (value, schema) {
        (value, Schema::Ref { name }) => {
            let resolved = ResolvedSchema::new(root).map_err(damaged)?;
            let named = resolved.get_names().get(name).ok_or_else(|| damaged(format!("its schema lacks {name}")))?;
            convert(value, named, root)?
        }
        (Avro::Record(members), Schema::Record(record)) => {
            let members = members.into_iter().zip(&record.fields);
            members
                .map(|((name, value), field)| Ok((name, convert(value, &field.schema, root)?)))
                .collect::<Result<_, FormatError>>()?
        }
        (Avro::Map(entries), Schema::Map(map)) => {
            let mut entries: Vec<_> = entries.into_iter().collect();
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            entries
                .into_iter()
                .map(|(key, value)| Ok((key, convert(value, &map.types, root)?)))
                .collect::<Result<_, FormatError>>()?
        }
        (Avro::Array(items), Schema::Array(array)) => {
            items.into_iter().map(|item| convert(item, &array.items, root)).collect::<Result<_, _>>()?
        }
        (Avro::Union(branch, value), Schema::Union(union)) => {
            convert(*value, union.variants().get(branch as usize).unwrap_or(&Schema::Null), root)?
        }
        (Avro::Decimal(decimal), Schema::Decimal(shape)) => {
            let bytes = Vec::<u8>::try_from(&decimal).map_err(damaged)?;
            let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
            let digits = bytes.iter().try_fold(sign, |sum: i128, &byte| sum.checked_mul(256)?.checked_add(byte.into()));
            let (digits, scale) =
                digits.zip(i8::try_from(shape.scale).ok()).ok_or_else(|| damaged("a decimal is too long"))?;
            // With exactly three places, the point could be taken for a mark between thousands.
            let plain = Decimal128Type::format_decimal(digits, 39, scale);
            if scale == 3 { format!("{plain}0").into() } else { plain.into() }
        }
        // Spelled out, a huge exponent would fill the memory.
        (Avro::BigDecimal(decimal), _) => decimal.to_scientific_notation().into(),
        (Avro::Float(number), _) => number.to_string().parse::<f64>().map_or(Json::Null, Json::from),
        (Avro::Double(number), _) => number.into(),
        (Avro::Date(days), _) => time(i128::from(days) * 86_400_000_000, ""),
        (Avro::TimeMillis(millis), _) => (NaiveTime::MIN + TimeDelta::milliseconds(millis.into())).to_string().into(),
        (Avro::TimeMicros(micros), _) => (NaiveTime::MIN + TimeDelta::microseconds(micros)).to_string().into(),
        (Avro::TimestampMillis(millis), _) => time(i128::from(millis) * 1000, "Z"),
        (Avro::TimestampMicros(micros), _) => time(micros.into(), "Z"),
        (Avro::TimestampNanos(nanos), _) => time(nanos.div_euclid(1000).into(), "Z"),
        (Avro::LocalTimestampMillis(millis), _) => time(i128::from(millis) * 1000, ""),
        (Avro::LocalTimestampMicros(micros), _) => time(micros.into(), ""),
        (Avro::LocalTimestampNanos(nanos), _) => time(nanos.div_euclid(1000).into(), ""),
        (other, _) => Json::try_from(other).map_err(damaged)?,
    })
}

fn time(micros: i128, zone: &str) -> Json {
    let instant = i64::try_from(micros).ok().and_then(DateTime::from_timestamp_micros);
    instant.map_or(micros.to_string(), |instant| format!("{:?}{zone}", instant.naive_utc())).into()
}
