//! Which values are pseudonyms, and what may be done with them.
//!
//! A pseudonym is text to the type system, and equals only the same value's pseudonym under the same key. Any other
//! comparison would run, and be false for ever. So each column has a [`Kind`] beside its type, and such SQL is refused.

mod expression;
mod query;

use std::collections::BTreeMap;
use std::fmt;

use arrow::array::{Array, AsArray, RecordBatch};
use citypro_model::contract::pseudonym_key;
use citypro_model::{Contract, schema};
use datafusion::common::DataFusionError;

pub use self::expression::{Scope, kind_of};
pub use self::query::check_query;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Plain,
    /// Plain text from a table's column of [`digits`](crate::digits).
    Digits,
    /// Under the key of this name.
    Pseudonym(String),
    /// Only nulls, or a list that is still empty. It goes with any kind.
    Unknown,
}

/// The kinds of a feed's or a table's columns, by name. One that is left out is plain.
pub type Kinds = BTreeMap<String, Kind>;

pub fn kinds_of_feed(contract: &Contract) -> Kinds {
    let fields = contract.fields.iter();
    fields.filter_map(|field| Some((field.name.clone(), Kind::Pseudonym(field.pseudonym.clone()?)))).collect()
}

/// A column is a key's if all its values are pseudonyms under that key.
pub fn kinds_of_table(rows: &RecordBatch) -> Kinds {
    let kind_of_column = |column: &dyn Array| {
        let mut kinds = column.as_string_opt::<i32>()?.iter().flatten().map(Kind::of_text);
        let first = kinds.next().unwrap_or(Kind::Unknown);
        (first != Kind::Plain && kinds.all(|kind| kind == first)).then_some(first)
    };
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    let kinds = columns.filter_map(|(field, column)| {
        let kind = if schema::is_digits(field) { Kind::Digits } else { kind_of_column(column)? };
        Some((field.name().clone(), kind))
    });
    kinds.collect()
}

impl Kind {
    fn of_text(text: &str) -> Self {
        pseudonym_key(text).map_or(Self::Plain, |key| Self::Pseudonym(key.into()))
    }

    pub fn key(&self) -> Option<&str> {
        if let Self::Pseudonym(key) = self { Some(key) } else { None }
    }

    /// The kind of a value that comes from one or the other. `form` names the SQL that chooses.
    pub fn or(self, other: Self, form: &str) -> Result<Self, Misuse> {
        match (self, other) {
            (Self::Unknown, known) | (known, Self::Unknown) => Ok(known),
            (one, other) if one == other => Ok(one),
            (Self::Digits, Self::Plain) | (Self::Plain, Self::Digits) => Ok(Self::Plain),
            (one, other) => Err(Misuse {
                cause: format!("{form} mixes {one} with {other}"),
                mend: "keep them in separate columns, or use NULL for a missing value",
            }),
        }
    }

    fn check_comparable(&self, other: &Self) -> Result<(), Misuse> {
        let mend = match (self, other) {
            (Self::Pseudonym(one), Self::Pseudonym(other)) if one != other => {
                "give both fields one key, or convert a list under the field's key with `citypro edge pseudonyms`"
            }
            (Self::Pseudonym(_), Self::Plain | Self::Digits) | (Self::Plain | Self::Digits, Self::Pseudonym(_)) => {
                "convert a value or a whole list with `citypro edge pseudonyms`, or give the plain field the same key"
            }
            _ => return Ok(()),
        };
        Err(Misuse { cause: format!("this compares {self} with {other}, and they are never equal"), mend })
    }

    /// For `form`, which reads what a value says.
    pub fn check_readable(&self, form: &str) -> Result<(), Misuse> {
        if self.key().is_none() {
            return Ok(());
        }
        Err(Misuse {
            cause: format!("{form} cannot read {self}, which keeps nothing of the text that it stands for"),
            mend: "use = or IN with a list from `citypro edge pseudonyms`, or have the contract give what you need as \
                   a field of its own",
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain | Self::Digits => out.write_str("a plain value"),
            Self::Pseudonym(key) => write!(out, "a pseudonym under key `{key}`"),
            Self::Unknown => out.write_str("a null"),
        }
    }
}

/// Why a use of a pseudonym is refused.
#[derive(Debug, Clone)]
pub struct Misuse {
    pub cause: String,
    pub mend: &'static str,
}

impl fmt::Display for Misuse {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}; {}", self.cause, self.mend)
    }
}

impl std::error::Error for Misuse {}

impl From<Misuse> for DataFusionError {
    fn from(misuse: Misuse) -> Self {
        Self::External(Box::new(misuse))
    }
}
