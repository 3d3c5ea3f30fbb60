//! An Avro value that holds no other. The library's own JSON makes bare numbers and bytes of times and decimals,
//! which would be misread.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, UuidSchema};
use apache_avro::types::Value as Avro;
use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, NaiveTime, TimeDelta};
use serde_json::Value as Json;

use super::scanner::{Scanner, Stop};

/// Moves past one, and gives its bytes without their length.
pub fn pass<'a>(schema: &Schema, scanner: &mut Scanner<'a>) -> Result<&'a [u8], Stop> {
    match schema {
        Schema::Null => scanner.take(0),
        Schema::Boolean => scanner.take(1),
        Schema::Float => scanner.take(4),
        Schema::Double => scanner.take(8),
        Schema::Fixed(fixed)
        | Schema::Duration(fixed)
        | Schema::Uuid(UuidSchema::Fixed(fixed))
        | Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. }) => scanner.take(fixed.size),
        Schema::Bytes | Schema::String | Schema::Uuid(_) | Schema::Decimal(_) | Schema::BigDecimal => scanner.sized(),
        _ => scanner.long().map(|_| &[][..]),
    }
}

/// `content` is what [`pass`] gave for the `encoded` value. Nothing if it is not one of its type.
pub fn to_json(schema: &Schema, mut encoded: &[u8], content: &[u8]) -> Option<Json> {
    let value = match schema {
        Schema::String => return str::from_utf8(content).ok().map(Json::from),
        Schema::Decimal(shape) => {
            let plain = decimal_text(content, shape.scale.try_into().ok()?)?;
            // With exactly three places, the point could be taken for a mark between thousands.
            return Some(if shape.scale == 3 { format!("{plain}0").into() } else { plain.into() });
        }
        _ => GenericDatumReader::builder(schema).build().ok()?.read_value(&mut encoded).ok()?,
    };
    match value {
        // Spelled out, a huge exponent would fill the memory.
        Avro::BigDecimal(decimal) => Some(decimal.to_scientific_notation().into()),
        Avro::Float(number) => Some(number.to_string().parse::<f64>().map_or(Json::Null, Json::from)),
        Avro::Double(number) => Some(number.into()),
        Avro::Date(days) => Some(time(i128::from(days) * 86_400_000_000, "")),
        Avro::TimeMillis(millis) => time_of_day(i64::from(millis) * 1000),
        Avro::TimeMicros(micros) => time_of_day(micros),
        Avro::TimestampMillis(millis) => Some(time(i128::from(millis) * 1000, "Z")),
        Avro::TimestampMicros(micros) => Some(time(micros.into(), "Z")),
        Avro::TimestampNanos(nanos) => Some(time(nanos.div_euclid(1000).into(), "Z")),
        Avro::LocalTimestampMillis(millis) => Some(time(i128::from(millis) * 1000, "")),
        Avro::LocalTimestampMicros(micros) => Some(time(micros.into(), "")),
        Avro::LocalTimestampNanos(nanos) => Some(time(nanos.div_euclid(1000).into(), "")),
        other => Json::try_from(other).ok(),
    }
}

/// What a value of this schema should have been.
pub fn describe(schema: &Schema) -> &'static str {
    match schema {
        Schema::Boolean => "true or false",
        Schema::String => "UTF-8 text",
        Schema::Uuid(_) => "a UUID",
        Schema::Enum(_) => "one of its enum's symbols",
        Schema::Decimal(_) | Schema::BigDecimal => "a decimal of up to 38 digits",
        Schema::TimeMillis | Schema::TimeMicros => "a time of day",
        _ => "of its type",
    }
}

/// A decimal whose digits are in two's complement, with the greatest byte first. Nothing if it has over 38.
pub fn decimal_text(bytes: &[u8], scale: i8) -> Option<String> {
    let sign = if *bytes.first()? >= 0x80 { -1 } else { 0 };
    let digits = bytes.iter().try_fold(sign, |sum: i128, &byte| sum.checked_mul(256)?.checked_add(byte.into()))?;
    Some(Decimal128Type::format_decimal(digits, 39, if digits == 0 { scale.max(0) } else { scale }))
}

/// One that no calendar has stays a number, which a timestamp's field then takes as any other cell that is not a time.
fn time(micros: i128, zone: &str) -> Json {
    let instant = i64::try_from(micros).ok().and_then(DateTime::from_timestamp_micros);
    instant.map_or(micros.to_string(), |instant| format!("{:?}{zone}", instant.naive_utc())).into()
}

fn time_of_day(micros: i64) -> Option<Json> {
    let is_in_a_day = (0..86_400_000_000).contains(&micros);
    is_in_a_day.then(|| (NaiveTime::MIN + TimeDelta::microseconds(micros)).to_string().into())
}
