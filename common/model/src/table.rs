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

/// Reads a list such as `code:text,limit:float`.
pub fn parse_types(list: &str) -> Result<ColumnTypes, String> {
    let entry = |entry: &str| {
        let (column, kind) = entry.split_once(':').ok_or_else(|| format!("write {entry:?} as COLUMN:TYPE"))?;
        let kind = ColumnType::deserialize(kind.trim().into_deserializer());
        Ok((column.trim().to_owned(), kind.map_err(|cause: serde::de::value::Error| cause.to_string())?))
    };
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(entry).collect()
}
