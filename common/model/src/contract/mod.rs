//! The schema contract: which of a provider's columns make a feed, and what they must hold.

mod field;
mod literal;
mod privacy;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

pub use self::field::{Calendar, Column, DecimalMark, Field, FieldType, OnError};
pub use self::literal::Literal;
pub use self::privacy::{PSEUDONYM_MARK, pseudonym_key};
use crate::name;
use crate::settings::{self, SettingsError};
use crate::time::Span;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contract {
    #[serde(default)]
    pub feed: String,
    /// The event-time field. A feed needs one; `read` does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// For times without an offset. UTC when absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Tz>,
    /// A WHATWG label, such as `windows-1252`. UTF-8 when absent, and a byte-order mark outranks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lateness: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Progress,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late_horizon: Option<Span>,
    /// How far ahead of the edge's clock a live row may be stamped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_skew: Option<Span>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_horizon: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_repeat: OnRepeat,
    /// Rows that share this field are one happening.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    /// A SQL condition. Rows for which it is not true go no further.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// How long after its receipt a row is kept, anywhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Span>,
    pub fields: Vec<Field>,
}

/// What moves a feed's watermark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// Its rows, and the clock too while its source is drained and its latest rows were recent.
    #[default]
    Auto,
    Data,
    Clock,
}

/// What becomes of a row that has a known key and other values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnRepeat {
    #[default]
    Refuse,
    Drop,
    Update,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Contract {
    /// A contract with these fields and every other setting at its default.
    pub fn new(feed: impl Into<String>, fields: Vec<Field>) -> Self {
        Self {
            feed: feed.into(),
            time: None,
            timezone: None,
            encoding: None,
            header: None,
            lateness: None,
            progress: Progress::default(),
            late_horizon: None,
            clock_skew: None,
            key: Vec::new(),
            key_horizon: None,
            on_repeat: OnRepeat::default(),
            incident: None,
            filter: None,
            retention: None,
            fields,
        }
    }

    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        let contract: Self = settings::from_toml(text)?;
        contract.check()?;
        Ok(contract)
    }

    /// Parses the contract of a feed that runs, which needs a name and an event time.
    pub fn parse_feed(text: &str) -> Result<Self, SettingsError> {
        let contract = Self::parse(text)?;
        contract.check_runs()?;
        Ok(contract)
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a contract holds only values that TOML can spell")
    }

    pub fn timezone(&self) -> Tz {
        self.timezone.unwrap_or(Tz::UTC)
    }

    pub fn has_header(&self) -> bool {
        self.header.unwrap_or(true)
    }

    /// As stated, or else the least that an edge learns.
    pub fn lateness(&self) -> Span {
        self.lateness.unwrap_or(Span::seconds(5))
    }

    /// How late a row may be and still count in rules. Zero lets no late row count.
    pub fn late_horizon(&self) -> Span {
        self.late_horizon.unwrap_or(Span::seconds(7 * 86_400))
    }

    pub fn clock_skew(&self) -> Span {
        self.clock_skew.unwrap_or(Span::seconds(10 * 60))
    }

    pub fn key_horizon(&self) -> Span {
        self.key_horizon.unwrap_or(Span::seconds(30 * 86_400))
    }

    pub fn field_index(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    pub fn time_index(&self) -> Option<usize> {
        self.field_index(self.time.as_deref()?)
    }

    /// The first point field, which places a row on the map.
    pub fn place_index(&self) -> Option<usize> {
        self.fields.iter().position(|field| field.kind == FieldType::Point)
    }

    pub fn is_required(&self, field: &Field) -> bool {
        field.required || self.time.as_ref() == Some(&field.name)
    }

    /// The part that a reader takes from the provider: all but what SQL computes.
    pub fn provided(&self) -> Self {
        let fields = self.fields.iter().filter(|field| field.sql.is_none()).cloned().collect();
        Self { fields, filter: None, ..self.clone() }
    }

    /// Whether rows stored under `earlier` can still be read under this contract.
    pub fn check_succeeds(&self, earlier: &Self) -> Result<(), SettingsError> {
        if self.time != earlier.time {
            return Err("the event-time field cannot change".into());
        }
        if earlier.on_repeat == OnRepeat::Update && (self.on_repeat, &self.key) != (earlier.on_repeat, &earlier.key) {
            return Err("a feed that keeps revisions cannot change its `key` or `on_repeat`".into());
        }
        for old in &earlier.fields {
            let (name, is_in_key) = (&old.name, earlier.identifies_rows(&old.name));
            let Some(new) = self.field_index(name).map(|index| &self.fields[index]) else {
                if is_in_key {
                    return Err(format!("field `{name}` is in the `key`, and so cannot be removed").into());
                }
                continue;
            };
            let is_widened = (old.kind, new.kind) == (FieldType::Int, FieldType::Float) && !is_in_key;
            let becomes_pseudonym = old.pseudonym.is_none() && new.pseudonym.is_some();
            let problem = if !is_widened && (new.kind != old.kind || new.scale() != old.scale()) {
                "cannot change its type"
            } else if becomes_pseudonym && is_in_key {
                "is in the `key`, and so cannot become a pseudonym"
            } else if !becomes_pseudonym && (&new.pseudonym, &new.phone_country) != (&old.pseudonym, &old.phone_country)
            {
                "cannot change its `pseudonym` or `phone_country`"
            } else {
                continue;
            };
            return Err(format!("field `{name}` {problem}").into());
        }
        Ok(())
    }

    /// The fields of `other` that this contract does not have.
    pub fn lacks<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Field> {
        other.fields.iter().filter(|field| self.field_index(&field.name).is_none())
    }

    /// Whether it can hold every value of a row that `other` has read.
    pub fn covers(&self, other: &Self) -> bool {
        self.check_succeeds(other).is_ok() && self.lacks(other).next().is_none()
    }

    /// With those of these fields that it lacks, after its own.
    pub fn with_fields(&self, more: impl IntoIterator<Item = Field>) -> Self {
        let mut wider = self.clone();
        for field in more {
            if wider.field_index(&field.name).is_none() {
                wider.fields.push(field);
            }
        }
        wider
    }

    fn check(&self) -> Result<(), SettingsError> {
        if self.fields.is_empty() {
            return Err("a contract needs at least one [[fields]] entry".into());
        }
        for (index, field) in self.fields.iter().enumerate() {
            field
                .check()
                .and_then(|()| field.check_privacy())
                .map_err(|cause| format!("field `{}`: {cause}", field.name))?;
            if self.field_index(&field.name) != Some(index) {
                return Err(format!("two fields are named `{}`", field.name).into());
            }
        }
        let references = (self.time.iter().map(|name| ("time", name)))
            .chain(self.key.iter().map(|name| ("key", name)))
            .chain(self.incident.iter().map(|name| ("incident", name)));
        for (setting, wanted) in references {
            if self.field_index(wanted).is_none() {
                let hint = name::did_you_mean(wanted, self.fields.iter().map(|field| field.name.as_str()));
                return Err(format!("`{setting}` names `{wanted}`, which is not a field{hint}").into());
            }
        }
        match self.time_index().map(|index| &self.fields[index]) {
            Some(field) if field.kind != FieldType::Timestamp => {
                Err(format!("`time` names `{}`, which needs type = \"timestamp\"", field.name).into())
            }
            _ => Ok(()),
        }
    }

    pub fn check_runs(&self) -> Result<(), SettingsError> {
        if self.feed.is_empty() {
            return Err("a feed needs a name: add feed = \"NAME\" at the top".into());
        }
        name::check("a feed", &self.feed)?;
        if self.time.is_none() {
            return Err("a feed needs an event time: add time = \"FIELD\" at the top".into());
        }
        let step = self.time_index().and_then(|time| self.fields[time].coarseness());
        if self.progress == Progress::Clock && step.is_some_and(|step| step > self.lateness().micros()) {
            return Err(
                "`lateness` must be at least the event time's `coarsen`, or the clock would make rows late".into()
            );
        }
        if self.retention.is_some_and(|retention| retention < Span::seconds(1)) {
            return Err("`retention` must be at least a second".into());
        }
        if self.on_repeat == OnRepeat::Update && self.key.is_empty() {
            return Err("on_repeat = \"update\" needs a `key`, to tell which row is revised".into());
        }
        match self.fields.iter().find(|field| field.name.starts_with('_')) {
            Some(field) => {
                Err(format!("field `{}`: names that start with `_` are kept for the platform", field.name).into())
            }
            None => Ok(()),
        }
    }
}
