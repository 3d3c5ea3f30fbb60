//! The types of a reference table's columns.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IntoDeserializer;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Text,
    /// Text that SQL reads as a number where it is used as one. Digits may be labels or quantities, and a file does
    /// not say which.
    Digits,
    Int,
    Float,
    Bool,
    Timestamp,
    Point,
    Shape,
}

/// By column.
pub type ColumnTypes = BTreeMap<String, ColumnType>;

impl ColumnType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Digits => "digits",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Timestamp => "timestamp",
            Self::Point => "point",
            Self::Shape => "shape",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ColumnTypesError {
    #[error("write {0:?} as COLUMN:TYPE")]
    Malformed(String),
    #[error(transparent)]
    UnknownType(serde::de::value::Error),
}

/// Reads a list such as `code:text,limit:float`.
pub fn parse_types(list: &str) -> Result<ColumnTypes, ColumnTypesError> {
    let entry = |entry: &str| {
        let (column, kind) = entry.split_once(':').ok_or_else(|| ColumnTypesError::Malformed(entry.into()))?;
        let kind = ColumnType::deserialize(kind.trim().into_deserializer());
        Ok((column.trim().to_owned(), kind.map_err(ColumnTypesError::UnknownType)?))
    };
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(entry).collect()
}
