//! Conditions as SQL. No character of a value reaches a database in a form that could end its literal.

use std::fmt::Write;

use chrono::{DateTime, Datelike, Offset, TimeZone};
use chrono_tz::Tz;
use citypro_model::contract::Field;
use citypro_model::selection::{Comparison, Value};
use citypro_model::time::{MICROS_PER_SECOND, instant};

use super::storage::{Storage, Table};
use crate::datasets::narrowing::{Narrowed, Narrower, Test};
use crate::sources::Dialect;

impl Narrower for Table<'_> {
    type Filter = String;

    fn test(&self, column: &str, field: &Field, test: Test) -> Option<Narrowed<String>> {
        let (column, storage) = self.column_of(field, column)?;
        match (storage, test) {
            (_, Test::In(values)) if values.is_empty() => Some(Narrowed { filter: "1 = 0".into(), is_exact: false }),
            (_, Test::IsNull) if self.has_zero_dates(storage) => {
                Some(Narrowed { filter: format!("({column} IS NULL OR {column} = 0)"), is_exact: true })
            }
            (_, Test::IsNull) => {
                self.has_true_nulls(storage).then(|| Narrowed { filter: format!("{column} IS NULL"), is_exact: true })
            }
            (Storage::Text | Storage::PaddedText, test) => self.test_text(&column, &test),
            (Storage::Clock, test) if !self.is_exact(storage) => self.test_clock(&column, &test),
            (_, test) => {
                let filter = spelled(&column, &test, |value| self.literal(value, storage))?;
                // Only the bare column can use its index. For a zero date the whole is null, even under `NOT`.
                let filter = match self.has_zero_dates(storage) {
                    true => format!("(({filter} OR {column} = 0) AND IF({column} = 0, NULL, TRUE))"),
                    false => filter,
                };
                // SQLite keeps text in an integer's column, and orders it after every number.
                let filter =
                    if self.dialect == Dialect::Sqlite { format!("({filter} OR {column} >= '')") } else { filter };
                Some(Narrowed { filter, is_exact: self.is_exact(storage) })
            }
        }
    }

    fn all(parts: Vec<String>) -> String {
        format!("({})", parts.join(" AND "))
    }

    fn any(parts: Vec<String>) -> String {
        format!("({})", parts.join(" OR "))
    }

    fn not(inner: String) -> String {
        format!("NOT ({inner})")
    }
}

impl Table<'_> {
    /// Whether the database compares these values, by themselves, as the edge would.
    pub fn is_exact(&self, storage: Storage) -> bool {
        match storage {
            Storage::Int | Storage::Bool | Storage::Instant => self.dialect != Dialect::Sqlite,
            Storage::Clock => self.zone == Tz::UTC && self.dialect != Dialect::SqlServer,
            _ => false,
        }
    }

    pub fn has_true_nulls(&self, storage: Storage) -> bool {
        self.dialect != Dialect::Sqlite || storage == Storage::Text
    }

    /// A text column as something that compares byte by byte, whatever its collation.
    pub fn bytewise(&self, column: &str) -> Option<String> {
        match self.dialect {
            Dialect::Postgres => Some(format!("convert_to({column}::text, 'UTF8')")),
            Dialect::MySql => Some(format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY)")),
            Dialect::Sqlite => Some(format!("{column} COLLATE BINARY")),
            Dialect::SqlServer => None,
        }
    }

    fn test_text(&self, column: &str, test: &Test) -> Option<Narrowed<String>> {
        // Only the column's own collation can use its index. It may match more, such as another case, but never less.
        let by_index = spelled(column, test, |value| self.collated(value)).filter(|_| matches!(test, Test::In(_)));
        // A SQLite file may be in UTF-16, which has another order.
        let is_ordering = matches!(test, Test::Compare(comparison, _) if *comparison != Comparison::NotEqual);
        let bytewise = self.bytewise(column).filter(|_| !(is_ordering && self.dialect == Dialect::Sqlite));
        let by_bytes = bytewise.and_then(|bytewise| spelled(&bytewise, test, |value| self.bytes(value)));
        let is_exact = by_bytes.is_some();
        let parts: Vec<_> = by_index.into_iter().chain(by_bytes).collect();
        (!parts.is_empty()).then(|| Narrowed { filter: Self::all(parts), is_exact })
    }

    /// Only for printable ASCII, which every character set has.
    fn collated(&self, value: &Value) -> Option<String> {
        let text = text_of(value).filter(|text| text.bytes().all(|byte| matches!(byte, b' '..=b'~')))?;
        Some(match self.dialect {
            Dialect::Postgres => format!("E'{}'", hex(text, "\\x")),
            Dialect::MySql => format!("_utf8mb4 X'{}'", hex(text, "")),
            Dialect::Sqlite | Dialect::SqlServer => quoted(text),
        })
    }

    fn bytes(&self, value: &Value) -> Option<String> {
        let text = text_of(value)?;
        match self.dialect {
            Dialect::Postgres => Some(format!("decode('{}', 'hex')", hex(text, ""))),
            Dialect::MySql => Some(format!("X'{}'", hex(text, ""))),
            Dialect::Sqlite => (!text.contains('\0')).then(|| quoted(text)),
            Dialect::SqlServer => None,
        }
    }

    /// Near a change of the clocks, one instant has two readings, so the bounds take in both.
    fn test_clock(&self, column: &str, test: &Test) -> Option<Narrowed<String>> {
        const TWO_DAYS: i64 = 2 * 86_400 * MICROS_PER_SECOND;
        let time = |value: &Value| if let Value::Time(time) = value { Some(*time) } else { None };
        let (first, last) = match test {
            Test::In(values) => (values.iter().filter_map(time).min(), values.iter().filter_map(time).max()),
            Test::Compare(Comparison::Greater | Comparison::GreaterOrEqual, value) => (time(value), None),
            Test::Compare(Comparison::Less | Comparison::LessOrEqual, value) => (None, time(value)),
            _ => return None,
        };
        let readings = |time: i64| {
            [-TWO_DAYS, 0, TWO_DAYS].map(|shift| {
                let offset = self.zone.offset_from_utc_datetime(&instant(time.saturating_add(shift)).naive_utc());
                time.saturating_add(i64::from(offset.fix().local_minus_utc()) * MICROS_PER_SECOND)
            })
        };
        // A second more, since SQL Server rounds.
        let bound = |sign: &str, reading: Option<i64>, slack: i64| {
            Some(format!(
                "{column} {sign} {}",
                self.literal(&Value::Time(reading?.saturating_add(slack)), Storage::Clock)?
            ))
        };
        let lower = first.and_then(|time| bound(">=", readings(time).into_iter().min(), -MICROS_PER_SECOND));
        let upper = last.and_then(|time| bound("<=", readings(time).into_iter().max(), MICROS_PER_SECOND));
        let bounds: Vec<_> = lower.into_iter().chain(upper).collect();
        (!bounds.is_empty()).then(|| Narrowed { filter: Self::all(bounds), is_exact: false })
    }

    fn literal(&self, value: &Value, storage: Storage) -> Option<String> {
        Some(match value {
            Value::Text(_) => return None,
            Value::Int(_) | Value::Decimal { .. } | Value::Bool(_) => value.to_string(),
            // Arrow and the databases do not agree on whether the two zeros are equal.
            Value::Float(number) => format!("{:e}", Some(number).filter(|number| number.is_normal())?),
            Value::Time(micros) => {
                let time =
                    DateTime::from_timestamp_micros(*micros).filter(|time| (1753..=9999).contains(&time.year()))?;
                let clock = time.format("%F %T%.6f");
                match (self.dialect, storage) {
                    (Dialect::Postgres, Storage::Instant) => format!("TIMESTAMPTZ '{clock}+00'"),
                    (Dialect::SqlServer, _) => format!("CAST('{clock}' AS DATETIME2)"),
                    _ => format!("TIMESTAMP '{clock}'"),
                }
            }
        })
    }
}

fn spelled(operand: &str, test: &Test, literal: impl Fn(&Value) -> Option<String>) -> Option<String> {
    match test {
        Test::Compare(comparison, value) => Some(format!("{operand} {} {}", comparison.sign(), literal(value)?)),
        Test::In(values) => {
            Some(format!("{operand} IN ({})", values.iter().map(literal).collect::<Option<Vec<_>>>()?.join(", ")))
        }
        Test::IsNull => None,
    }
}

fn text_of(value: &Value) -> Option<&str> {
    if let Value::Text(text) = value { Some(text) } else { None }
}

/// For databases in which a backslash is never special.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn hex(text: &str, before_each: &str) -> String {
    text.bytes().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{before_each}{byte:02x}");
        hex
    })
}
