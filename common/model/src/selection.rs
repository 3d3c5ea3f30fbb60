//! What is wanted of one dataset. It is a structure and never SQL, so an edge can check all of it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::time::instant;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub dataset: String,
    /// With `aggregates`, these are the groups.
    pub columns: Vec<String>,
    /// They all must hold.
    pub conditions: Vec<Condition>,
    pub aggregates: Option<Vec<Aggregate>>,
    pub limit: Option<u64>,
}

/// Text is compared byte by byte, and nulls as in SQL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Compare(String, Comparison, Value),
    In(String, Vec<Value>),
    IsNull(String),
    Like {
        column: String,
        pattern: String,
        ignores_case: bool,
    },
    /// Within this many metres of a longitude and a latitude.
    Near {
        column: String,
        lon: f64,
        lat: f64,
        metres: f64,
    },
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// It is of its column's type, and never null.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Text(String),
    Int(i64),
    Float(f64),
    /// This many times 10 to the minus `scale`.
    Decimal {
        units: i128,
        scale: u8,
    },
    Bool(bool),
    Time(i64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub function: Function,
    /// Absent for a count of rows.
    pub column: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

impl Selection {
    /// Every column that it gives, tests or sums up.
    pub fn columns_read(&self) -> BTreeSet<&str> {
        let aggregated = self.aggregates.iter().flatten().filter_map(|aggregate| aggregate.column.as_deref());
        let tested = self.conditions.iter().flat_map(Condition::columns);
        self.columns.iter().map(String::as_str).chain(aggregated).chain(tested).collect()
    }

    /// The fewest values to which one of its conditions confines `columns`, if any does.
    pub fn values_named(&self, columns: &[String]) -> Option<usize> {
        self.conditions.iter().filter_map(|condition| Some(condition.values_named(columns)?.len())).min()
    }

    /// As [`Display`](fmt::Display) gives it, but with no values, for a log that erasure does not reach.
    pub fn outline(&self) -> String {
        format!("{self:#}")
    }
}

impl Condition {
    pub fn columns(&self) -> Vec<&str> {
        match self {
            Self::Compare(column, ..)
            | Self::In(column, _)
            | Self::IsNull(column)
            | Self::Like { column, .. }
            | Self::Near { column, .. } => vec![column],
            Self::Not(inner) => inner.columns(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
        }
    }

    /// Values such that every row which passes has one of them in one of `columns`.
    fn values_named(&self, columns: &[String]) -> Option<BTreeSet<String>> {
        match self {
            Self::Compare(column, Comparison::Equal, value) if columns.contains(column) => {
                Some([value.to_string()].into())
            }
            Self::In(column, values) if columns.contains(column) => Some(values.iter().map(Value::to_string).collect()),
            Self::All(parts) => parts.iter().filter_map(|part| part.values_named(columns)).min_by_key(BTreeSet::len),
            Self::Any(parts) => parts.iter().try_fold(BTreeSet::new(), |mut all, part| {
                all.extend(part.values_named(columns)?);
                Some(all)
            }),
            _ => None,
        }
    }
}

impl Comparison {
    pub fn sign(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }
}

impl Function {
    pub const ALL: [Self; 5] = [Self::Count, Self::Sum, Self::Min, Self::Max, Self::Avg];

    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Avg => "avg",
        }
    }
}

/// For people to read, never for a database. `{:#}` hides the values.
impl fmt::Display for Selection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let aggregates = self.aggregates.iter().flatten();
        let aggregates =
            aggregates.map(|of| format!("{}({})", of.function.name(), of.column.as_deref().unwrap_or("*")));
        match Vec::from_iter(self.columns.iter().cloned().chain(aggregates)) {
            wanted if wanted.is_empty() => out.write_str("the number of rows")?,
            wanted => out.write_str(&wanted.join(", "))?,
        }
        for (index, condition) in self.conditions.iter().enumerate() {
            out.write_str(if index == 0 { " where " } else { " and " })?;
            condition.fmt(out)?;
        }
        if self.aggregates.is_some() && !self.columns.is_empty() {
            write!(out, ", by {}", self.columns.join(", "))?;
        }
        self.limit.map_or(Ok(()), |limit| write!(out, ", up to {limit} rows"))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST_LIST_SHOWN: usize = 100;
        let hides = out.alternate();
        let shown = |text: String| if hides { "?".to_owned() } else { text };
        match self {
            Self::Compare(column, comparison, value) => {
                write!(out, "{column} {} {}", comparison.sign(), shown(value.to_string()))
            }
            Self::In(column, values) if hides || values.len() > LONGEST_LIST_SHOWN => {
                write!(out, "{column} in a list of {}", values.len())
            }
            Self::In(column, values) => {
                write!(out, "{column} in ({})", Vec::from_iter(values.iter().map(Value::to_string)).join(", "))
            }
            Self::IsNull(column) => write!(out, "{column} is null"),
            Self::Like { column, pattern, ignores_case } => {
                write!(out, "{column} {}like {}", if *ignores_case { "i" } else { "" }, shown(format!("{pattern:?}")))
            }
            Self::Near { column, lon, lat, metres } => {
                write!(out, "{column} within {metres} m of {}", shown(format!("({lat}, {lon})")))
            }
            Self::Not(inner) => out.write_str("not ").and_then(|()| inner.fmt(out)),
            Self::All(parts) | Self::Any(parts) => {
                let joint = if matches!(self, Self::All(_)) { " and " } else { " or " };
                out.write_str("(")?;
                for (index, part) in parts.iter().enumerate() {
                    out.write_str(if index == 0 { "" } else { joint })?;
                    part.fmt(out)?;
                }
                out.write_str(")")
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(out, "{text:?}"),
            Self::Int(number) => write!(out, "{number}"),
            Self::Float(number) => write!(out, "{number:?}"),
            Self::Decimal { units, scale: 0 } => write!(out, "{units}"),
            Self::Decimal { units, scale } => {
                let digits = format!("{:0>width$}", units.unsigned_abs(), width = usize::from(*scale) + 1);
                let (whole, fraction) = digits.split_at(digits.len() - usize::from(*scale));
                write!(out, "{}{whole}.{fraction}", if *units < 0 { "-" } else { "" })
            }
            Self::Bool(truth) => write!(out, "{truth}"),
            Self::Time(micros) => write!(out, "{}", instant(*micros).format("%FT%T%.fZ")),
        }
    }
}
