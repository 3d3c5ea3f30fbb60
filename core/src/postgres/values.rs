//! Values in PostgreSQL's text and binary forms. A type that it has no match for goes as text, and a point as WKT.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::{BufMut, BytesMut};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use citypro_sql::{Argument, Arguments};
use datafusion::sql::sqlparser::ast::{self, Expr, Statement, Value};
use futures::{StreamExt, stream};
use pgwire::api::Type;
use pgwire::api::portal::{Format, Portal};
use pgwire::api::results::{FieldFormat, FieldInfo, QueryResponse};
use pgwire::api::stmt::StoredStatement;
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::data::DataRow;

use crate::error::{Error, Result};
use crate::query::{Answer, type_name};

/// CityPro's name for each type, PostgreSQL's type, and its long name.
pub static TYPES: [(&str, Type, &str); 8] = [
    ("text", Type::TEXT, "text"),
    ("int", Type::INT8, "bigint"),
    ("float", Type::FLOAT8, "double precision"),
    ("decimal", Type::NUMERIC, "numeric"),
    ("bool", Type::BOOL, "boolean"),
    ("timestamp", Type::TIMESTAMPTZ, "timestamp with time zone"),
    ("local_timestamp", Type::TIMESTAMP, "timestamp without time zone"),
    ("date", Type::DATE, "date"),
];
/// PostgreSQL counts from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
const EPOCH_DAYS: i32 = 10_957;

pub fn type_of(name: &str) -> Type {
    TYPES.iter().find(|(own, ..)| *own == name).map_or(Type::TEXT, |(_, kind, _)| kind.clone())
}

fn is_binary(format: &Format, place: usize) -> bool {
    match format {
        Format::Individual(codes) => codes.get(place) == Some(&1),
        unified => unified.is_binary(place),
    }
}

pub fn fields(schema: &Schema, format: &Format) -> Vec<FieldInfo> {
    let fields = schema.fields().iter().enumerate().map(|(place, field)| {
        let format = if is_binary(format, place) { FieldFormat::Binary } else { FieldFormat::Text };
        FieldInfo::new(
            field.name().trim_end().replace('\0', ""),
            None,
            None,
            type_of(&type_name(field.data_type())),
            format,
        )
    });
    fields.collect()
}

pub fn response(answer: Answer, format: &Format) -> QueryResponse {
    let fields = Arc::new(fields(&answer.schema, format));
    let described = fields.clone();
    let rows = stream::iter(answer.batches).flat_map(move |batch| stream::iter(rows_of(&batch, &fields)));
    QueryResponse::new(described, rows)
}

fn rows_of(batch: &RecordBatch, fields: &[FieldInfo]) -> Vec<PgWireResult<DataRow>> {
    let row = |cells: Vec<Option<String>>| {
        let mut bytes = BytesMut::new();
        for (cell, field) in cells.into_iter().zip(fields) {
            let Some(text) = cell else {
                bytes.put_i32(-1);
                continue;
            };
            let unfit = || PgWireError::ApiError(format!("a value of `{}` does not fit its type", field.name()).into());
            let value = match field.format() {
                FieldFormat::Text => as_text(text, field.datatype()).into_bytes(),
                FieldFormat::Binary => as_binary(&text, field.datatype()).ok_or_else(unfit)?,
            };
            bytes.put_i32(value.len().try_into().map_err(|_| unfit())?);
            bytes.put_slice(&value);
        }
        Ok(DataRow::new(bytes, fields.len() as i16))
    };
    citypro_formats::plain_rows(batch)
        .map_or_else(|cause| vec![Err(cause.into())], |rows| rows.into_iter().map(row).collect())
}

fn as_text(plain: String, kind: &Type) -> String {
    match *kind {
        Type::BOOL => plain[..1].to_owned(),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => plain.replace('T', " ").replace('Z', "+00"),
        // A client would end the text there.
        _ => plain.replace('\0', "\u{fffd}"),
    }
}

fn as_binary(plain: &str, kind: &Type) -> Option<Vec<u8>> {
    Some(match *kind {
        Type::BOOL => vec![u8::from(plain == "true")],
        Type::INT8 => plain.parse::<i64>().ok()?.to_be_bytes().into(),
        Type::FLOAT8 => plain.parse::<f64>().ok()?.to_be_bytes().into(),
        Type::TIMESTAMPTZ => {
            (DateTime::parse_from_rfc3339(plain).ok()?.timestamp_micros() - EPOCH_MICROS).to_be_bytes().into()
        }
        Type::TIMESTAMP => {
            (plain.parse::<NaiveDateTime>().ok()?.and_utc().timestamp_micros() - EPOCH_MICROS).to_be_bytes().into()
        }
        Type::DATE => (plain.parse::<NaiveDate>().ok()?.to_epoch_days() - EPOCH_DAYS).to_be_bytes().into(),
        Type::NUMERIC => numeric(plain)?,
        _ => plain.into(),
    })
}

/// The count of its digits in base 10,000, the power of the first, its sign, its decimal places, and then the digits.
fn numeric(plain: &str) -> Option<Vec<u8>> {
    const NEGATIVE: i16 = 0x4000;
    let unsigned = plain.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let digits = (0..padded.len())
        .step_by(4)
        .map(|start| padded.get(start..start + 4)?.parse().ok())
        .collect::<Option<Vec<i16>>>()?;
    let header = [
        digits.len() as i16,
        before as i16 / 4 - 1,
        if unsigned == plain { 0 } else { NEGATIVE },
        fraction.len() as i16,
    ];
    Some(header.into_iter().chain(digits).flat_map(i16::to_be_bytes).collect())
}

pub fn parameter_count(statement: &Statement) -> usize {
    let mut count = 0;
    let _ = ast::visit_expressions(statement, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
        {
            count = count.max(name.trim_start_matches('$').parse::<u16>().unwrap_or(0));
        }
        ControlFlow::<()>::Continue(())
    });
    count.into()
}

/// One whose type the client leaves open is text, which then takes the type of whatever it is compared with.
pub fn parameter_types(statement: &StoredStatement<Statement>) -> Vec<Type> {
    let stated = |place| statement.parameter_types.get(place).cloned().flatten().filter(|kind| *kind != Type::UNKNOWN);
    (0..parameter_count(&statement.statement).max(statement.parameter_types.len()))
        .map(|place| stated(place).unwrap_or(Type::TEXT))
        .collect()
}

fn argument(kind: &Type, text: Option<String>) -> Argument {
    let name = match *kind {
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => "BIGINT",
        Type::FLOAT4 | Type::FLOAT8 => "DOUBLE",
        Type::NUMERIC => "DECIMAL(38, 12)",
        Type::BOOL => "BOOLEAN",
        Type::TIMESTAMP | Type::TIMESTAMPTZ => "TIMESTAMP",
        Type::DATE => "DATE",
        _ => return Argument::Untyped(text),
    };
    Argument::Typed(name, text)
}

pub fn nulls(types: &[Type]) -> Arguments {
    (1_usize..).zip(types).map(|(number, kind)| (number.to_string(), argument(kind, None))).collect()
}

pub fn arguments(portal: &Portal<Statement>) -> Result<Arguments> {
    let given =
        portal.parameters.iter().zip(parameter_types(&portal.statement)).enumerate().map(|(place, (bytes, kind))| {
            let read = |bytes: &bytes::Bytes| {
                let text = if is_binary(&portal.parameter_format, place) {
                    from_binary(bytes, &kind)
                } else {
                    String::from_utf8(bytes.to_vec()).ok()
                };
                text.ok_or_else(|| Error::invalid(format!("${} cannot be read as {kind}; send it as text", place + 1)))
            };
            Ok(((place + 1).to_string(), argument(&kind, bytes.as_ref().map(read).transpose()?)))
        });
    given.collect()
}

fn from_binary(bytes: &[u8], kind: &Type) -> Option<String> {
    let time = || {
        DateTime::<Utc>::from_timestamp_micros(i64::from_be_bytes(bytes.try_into().ok()?).checked_add(EPOCH_MICROS)?)
    };
    Some(match *kind {
        Type::BOOL => (bytes != [0]).to_string(),
        Type::INT2 => i16::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::INT4 | Type::OID => i32::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::INT8 => i64::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::FLOAT4 => f32::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::FLOAT8 => f64::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::TIMESTAMPTZ => time()?.to_rfc3339(),
        Type::TIMESTAMP => NaiveDateTime::to_string(&time()?.naive_utc()),
        Type::DATE => {
            NaiveDate::from_epoch_days(i32::from_be_bytes(bytes.try_into().ok()?).checked_add(EPOCH_DAYS)?)?.to_string()
        }
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => String::from_utf8(bytes.to_vec()).ok()?,
        _ => return None,
    })
}

/// Clients choose their catalogue queries by it.
pub const SERVER_VERSION: &str = "14.0";
