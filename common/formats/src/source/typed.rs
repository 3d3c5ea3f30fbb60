//! Avro and Parquet. Their rows are spelled as JSON, so that paths, points and times follow one set of rules.

use std::io::{BufReader, Read};

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use chrono::{DateTime, NaiveTime, TimeDelta};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use serde_json::Value as Json;

use super::json::Picker;
use super::{Layout, Origin, Source, Wanted};
use crate::error::FormatError;
use crate::output::json_rows;
use crate::record::Record;

struct TypedSource<Rows> {
    rows: Rows,
    picker: Picker,
    /// These formats have no lines, so a row's number stands in.
    row_number: u64,
}

impl<Rows: Iterator<Item = Result<String, FormatError>> + Send + 'static> TypedSource<Rows> {
    fn open(rows: Rows, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        Ok(Box::new(Self { rows, picker: Picker::new(wanted)?, row_number: 0 }))
    }
}

impl<Rows: Iterator<Item = Result<String, FormatError>> + Send> Source for TypedSource<Rows> {
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        let Some(json) = self.rows.next().transpose()? else { return Ok(false) };
        self.row_number += 1;
        record.start(self.row_number, &json);
        self.picker.pick(&json, record);
        Ok(true)
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Objects(&self.picker)
    }
}

pub(super) fn open_parquet(origin: &Origin, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
    let batches: Result<ParquetRecordBatchReader, _> = match origin {
        Origin::File(file) => ParquetRecordBatchReaderBuilder::try_new(file.try_clone()?).and_then(|file| file.build()),
        Origin::Memory(bytes) => ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).and_then(|file| file.build()),
    };
    let rows = batches.map_err(|error| damaged("Parquet", error))?.flat_map(|batch| {
        match batch.map_err(|error| damaged("Parquet", error)).and_then(|batch| json_rows(&with_local_times(batch)?)) {
            Ok(rows) => rows.into_iter().map(|row| Ok(row.get().to_owned())).collect(),
            Err(error) => vec![Err(error)],
        }
    });
    TypedSource::open(rows, wanted)
}

/// A Parquet time with no zone is a reading of a local clock. As plain text, it takes the contract's zone.
fn with_local_times(batch: RecordBatch) -> Result<RecordBatch, FormatError> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let is_local = matches!(field.data_type(), DataType::Timestamp(_, None));
        let column = if is_local { arrow::compute::cast(column, &DataType::Utf8)? } else { column.clone() };
        columns.push((field.name(), column));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

pub(super) fn open_avro(input: Box<dyn Read + Send>, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
    let reader = apache_avro::Reader::new(BufReader::new(input)).map_err(|error| damaged("Avro", error))?;
    let schema = reader.writer_schema().clone();
    let rows = reader.map(move |row| {
        let row = row.map_err(|error| damaged("Avro", error))?;
        Ok(avro_to_json(row, &schema)?.to_string())
    });
    TypedSource::open(rows, wanted)
}

fn damaged(format: &str, error: impl std::fmt::Display) -> FormatError {
    FormatError::new(format!("this {format} data cannot be read: {error}"))
}

/// The library's own conversion turns times and decimals into bare numbers and bytes, which would be misread.
fn avro_to_json(value: Avro, schema: &Schema) -> Result<Json, FormatError> {
    let spell = |nanos: i128, zone: &str| {
        let instant = DateTime::from_timestamp_micros(i64::try_from(nanos.div_euclid(1000)).unwrap_or(i64::MAX));
        Json::from(instant.map_or(nanos.to_string(), |instant| format!("{:?}{zone}", instant.naive_utc())))
    };
    Ok(match (value, schema) {
        (Avro::Record(members), _) => {
            let fields = if let Schema::Record(record) = schema { &record.fields[..] } else { &[] };
            let members = members.into_iter().enumerate().map(|(index, (name, value))| {
                Ok((name, avro_to_json(value, fields.get(index).map_or(&Schema::Null, |field| &field.schema))?))
            });
            Json::Object(members.collect::<Result<_, FormatError>>()?)
        }
        (Avro::Union(branch, value), _) => {
            let branches = if let Schema::Union(union) = schema { union.variants() } else { &[] };
            avro_to_json(*value, branches.get(branch as usize).unwrap_or(&Schema::Null))?
        }
        (Avro::Decimal(decimal), Schema::Decimal(shape)) => {
            let bytes = Vec::<u8>::try_from(&decimal).map_err(|error| damaged("Avro", error))?;
            let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
            let digits = bytes.iter().try_fold(sign, |sum: i128, &byte| sum.checked_mul(256)?.checked_add(byte.into()));
            let (digits, scale) =
                digits.zip(i8::try_from(shape.scale).ok()).ok_or(damaged("Avro", "a decimal is too long"))?;
            Decimal128Type::format_decimal(digits, 39, scale).into()
        }
        (Avro::BigDecimal(decimal), _) => decimal.to_string().into(),
        (Avro::Float(number), _) => number.to_string().parse::<f64>().map_or(Json::Null, Json::from),
        (Avro::Double(number), _) => number.into(),
        (Avro::Date(days), _) => spell(i128::from(days) * 86_400_000_000_000, ""),
        (Avro::TimeMillis(time), _) => (NaiveTime::MIN + TimeDelta::milliseconds(time.into())).to_string().into(),
        (Avro::TimeMicros(time), _) => (NaiveTime::MIN + TimeDelta::microseconds(time)).to_string().into(),
        (Avro::TimestampMillis(time), _) => spell(i128::from(time) * 1_000_000, "Z"),
        (Avro::TimestampMicros(time), _) => spell(i128::from(time) * 1000, "Z"),
        (Avro::TimestampNanos(time), _) => spell(time.into(), "Z"),
        (Avro::LocalTimestampMillis(time), _) => spell(i128::from(time) * 1_000_000, ""),
        (Avro::LocalTimestampMicros(time), _) => spell(i128::from(time) * 1000, ""),
        (Avro::LocalTimestampNanos(time), _) => spell(time.into(), ""),
        (other, _) => Json::try_from(other).map_err(|error| damaged("Avro", error))?,
    })
}
