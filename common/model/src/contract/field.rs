//! One field of a contract.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Literal, is_default};
use crate::settings::SettingsError;

const DEFAULT_SCALE: u8 = 9;
const MAX_SCALE: u8 = 30;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FieldType,
    /// The provider's columns. Empty means the one with the field's name.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "read_columns",
        serialize_with = "write_columns"
    )]
    pub from: Vec<Column>,
    /// Computes the field from the others, in place of `from`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    /// A strftime pattern, `day_first`, `month_first`, `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns`, or `excel` for a
    /// spreadsheet's day numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// When absent, it is Gregorian, and a year that looks like another calendar's is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calendar: Option<Calendar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crs: Option<String>,
    /// Digits that a decimal keeps after its point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<u8>,
    /// For when the data does not show whether `1,234` is over a thousand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal_mark: Option<DecimalMark>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nulls: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_error: OnError,
    /// The name of the key that turns the value into a pseudonym.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pseudonym: Option<String>,
    /// The value is a phone number as dialled in the country of this calling code, and gets one pseudonym however it is spelt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phone_country: Option<u16>,
    /// A distance for a point, or a length of time for a timestamp.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coarsen: Option<String>,
    /// If there are any, a value must be one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed: Vec<Literal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Literal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Literal>,
    /// A regular expression that the whole text must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum FieldType {
    Text,
    Int,
    Float,
    Decimal,
    Bool,
    Timestamp,
    Point,
}

/// A provider's column: a name or dotted path, or a position from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Column {
    Name(String),
    Position(usize),
}

impl fmt::Display for Column {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(out, "{name:?}"),
            Self::Position(position) => write!(out, "{position}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Calendar {
    Gregorian,
    /// Thailand's, whose years are 543 ahead.
    Buddhist,
    /// The Solar Hijri calendar of Iran.
    Persian,
}

/// What a cell that is not of its field's type does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Refuse,
    Null,
}

impl Field {
    pub fn new(name: impl Into<String>, kind: FieldType) -> Self {
        Self {
            name: name.into(),
            kind,
            from: Vec::new(),
            sql: None,
            required: false,
            format: None,
            calendar: None,
            crs: None,
            scale: None,
            decimal_mark: None,
            nulls: Vec::new(),
            on_error: OnError::default(),
            pseudonym: None,
            phone_country: None,
            coarsen: None,
            allowed: Vec::new(),
            min: None,
            max: None,
            pattern: None,
        }
    }

    /// The columns that this field reads.
    pub fn columns(&self) -> Vec<Column> {
        if self.from.is_empty() { vec![Column::Name(self.name.clone())] } else { self.from.clone() }
    }

    pub fn scale(&self) -> u8 {
        self.scale.unwrap_or(DEFAULT_SCALE)
    }

    pub(super) fn check(&self) -> Result<(), SettingsError> {
        let problem = match self.kind {
            _ if self.name.trim().is_empty() => "a field needs a name",
            _ if self.sql.is_some() && !self.from.is_empty() => "a field takes `sql` or `from`, not both",
            _ if self.from.contains(&Column::Position(0)) => "positions in `from` start at 1",
            FieldType::Point if self.from.len() > 2 => "a point takes one column, or two as [x, y]",
            kind if self.from.len() > 1 && !matches!(kind, FieldType::Point | FieldType::Timestamp) => {
                "only a timestamp or a point takes a list of columns"
            }
            kind if self.format.is_some() && kind != FieldType::Timestamp => "only a timestamp takes `format`",
            kind if self.calendar.is_some() && kind != FieldType::Timestamp => "only a timestamp takes `calendar`",
            kind if self.crs.is_some() && kind != FieldType::Point => "only a point takes `crs`",
            kind if self.scale.is_some() && kind != FieldType::Decimal => "only a decimal takes `scale`",
            FieldType::Text | FieldType::Bool | FieldType::Timestamp if self.decimal_mark.is_some() => {
                "only a number or a point takes `decimal_mark`"
            }
            kind if self.pattern.is_some() && kind != FieldType::Text => "only text takes `pattern`",
            FieldType::Bool | FieldType::Point if !self.allowed.is_empty() => {
                "a bool or a point does not take `allowed`"
            }
            FieldType::Text | FieldType::Bool | FieldType::Point if self.min.is_some() || self.max.is_some() => {
                "only a number or a timestamp takes `min` and `max`"
            }
            _ if self.scale() > MAX_SCALE => return Err(format!("`scale` may be at most {MAX_SCALE}").into()),
            _ => return Ok(()),
        };
        Err(problem.into())
    }
}

fn read_columns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Column>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "`from` takes a column's name, its position from 1, or a list of those")]
    enum Columns {
        One(Column),
        Several(Vec<Column>),
    }
    Ok(match Columns::deserialize(deserializer)? {
        Columns::One(column) => vec![column],
        Columns::Several(columns) => columns,
    })
}

fn write_columns<S: Serializer>(columns: &[Column], serializer: S) -> Result<S::Ok, S::Error> {
    match columns {
        [column] => column.serialize(serializer),
        _ => columns.serialize(serializer),
    }
}
