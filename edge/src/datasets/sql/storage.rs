//! How a database stores each of a table's columns, which decides what it can be asked about them.

use chrono_tz::Tz;
use citypro_model::contract::{Field, FieldType};

use crate::sources::{Dialect, widened};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Text,
    /// Filled out with spaces, which are no part of its value.
    PaddedText,
    Int,
    Float,
    /// MySQL's `FLOAT`.
    ShortFloat,
    Decimal,
    Bool,
    Instant,
    /// A time with no zone, which is the contract's.
    Clock,
    Other,
}

pub struct Table<'a> {
    pub dialect: Dialect,
    pub relation: &'a str,
    pub zone: Tz,
    columns: Vec<(String, Storage)>,
}

impl<'a> Table<'a> {
    /// `columns` are names, with the database's own names for their types.
    pub fn new(dialect: Dialect, relation: &'a str, columns: Vec<(String, String)>, zone: Tz) -> Self {
        let columns = columns.into_iter().map(|(name, kind)| (name, storage(dialect, &kind))).collect();
        Self { dialect, relation, zone, columns }
    }

    /// Its name in quotes. As in a file, a contract need not match its case.
    pub fn column(&self, wanted: &str) -> Option<(String, Storage)> {
        let exact = self.columns.iter().find(|(name, _)| name == wanted);
        let found =
            exact.or_else(|| self.columns.iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted.trim())));
        found.map(|(name, storage)| (self.dialect.quote(name), *storage))
    }

    /// Nothing unless the database means by the column's values what the contract does.
    pub fn column_of(&self, field: &Field, wanted: &str) -> Option<(String, Storage)> {
        self.column(wanted).filter(|(_, storage)| match field.kind {
            FieldType::Text => matches!(storage, Storage::Text | Storage::PaddedText),
            FieldType::Int => *storage == Storage::Int,
            FieldType::Float => *storage == Storage::Float,
            FieldType::Decimal => matches!(storage, Storage::Decimal | Storage::Int),
            FieldType::Bool => *storage == Storage::Bool,
            FieldType::Timestamp => matches!(storage, Storage::Instant | Storage::Clock),
            FieldType::Point => false,
        })
    }

    /// `value`, as it must be selected for its text to be read rightly.
    pub fn readable(&self, value: &str, storage: Storage) -> String {
        match (self.dialect, storage) {
            (_, Storage::PaddedText) => format!("RTRIM({value})"),
            // It comes in the connection's zone, which is UTC, and does not say so.
            (Dialect::MySql, Storage::Instant) => format!("CONCAT({}, 'Z')", self.nullable(value, storage)),
            (_, Storage::ShortFloat) => widened(value, ""),
            _ => value.to_owned(),
        }
    }

    pub fn has_zero_dates(&self, storage: Storage) -> bool {
        self.dialect == Dialect::MySql && matches!(storage, Storage::Instant | Storage::Clock)
    }

    /// `value`, with null for MySQL's `0000-00-00`, as the edge reads it.
    pub fn nullable(&self, value: &str, storage: Storage) -> String {
        if self.has_zero_dates(storage) { format!("IF({value} = 0, NULL, {value})") } else { value.to_owned() }
    }
}

fn storage(dialect: Dialect, type_name: &str) -> Storage {
    match (dialect, type_name.trim_end_matches(" UNSIGNED")) {
        (Dialect::Postgres, "TEXT" | "VARCHAR" | "NAME") => Storage::Text,
        (Dialect::Postgres, "CHAR") => Storage::PaddedText,
        (Dialect::Postgres, "INT2" | "INT4" | "INT8") => Storage::Int,
        (Dialect::Postgres, "FLOAT8") => Storage::Float,
        (Dialect::Postgres, "NUMERIC") => Storage::Decimal,
        (Dialect::Postgres, "BOOL") => Storage::Bool,
        (Dialect::Postgres, "TIMESTAMPTZ") => Storage::Instant,
        (Dialect::Postgres, "TIMESTAMP") => Storage::Clock,
        // Text under a binary collation is reported as VARBINARY.
        (Dialect::MySql, "CHAR" | "VARCHAR" | "VARBINARY" | "TINYTEXT" | "TEXT" | "MEDIUMTEXT" | "LONGTEXT") => {
            Storage::Text
        }
        (Dialect::MySql, "BOOLEAN" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "BIGINT") => Storage::Int,
        (Dialect::MySql, "DOUBLE") => Storage::Float,
        (Dialect::MySql, "FLOAT") => Storage::ShortFloat,
        (Dialect::MySql, "DECIMAL") => Storage::Decimal,
        (Dialect::MySql, "TIMESTAMP") => Storage::Instant,
        (Dialect::MySql, "DATETIME") => Storage::Clock,
        (Dialect::Sqlite, "TEXT") => Storage::Text,
        (Dialect::Sqlite, "INTEGER") => Storage::Int,
        (Dialect::SqlServer, "BigVarChar" | "NVarchar") => Storage::Text,
        (Dialect::SqlServer, "BigChar" | "NChar") => Storage::PaddedText,
        (Dialect::SqlServer, "Int1" | "Int2" | "Int4" | "Int8" | "Intn") => Storage::Int,
        (Dialect::SqlServer, "Decimaln" | "Numericn") => Storage::Decimal,
        (Dialect::SqlServer, "Datetime" | "Datetimen" | "Datetime2") => Storage::Clock,
        _ => Storage::Other,
    }
}
