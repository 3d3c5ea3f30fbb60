//! Typed values in columns that hold only text, integers and bytes.

use citypro_model::result::RuleVersion;
use citypro_store::{assignments, json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::{AnyQueryResult, AnyRow};

pub trait Columns {
    fn flag(&self, column: &str) -> sqlx::Result<bool>;
    fn unsigned(&self, column: &str) -> sqlx::Result<u64>;
    fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T>;
    fn nullable_json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<Option<T>>;
    fn word<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T>;
    fn nullable_word<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<Option<T>>;
    /// From the columns `rule` and `version`.
    fn rule_version(&self) -> sqlx::Result<RuleVersion>;
}

impl Columns for AnyRow {
    fn flag(&self, column: &str) -> sqlx::Result<bool> {
        self.try_get::<i64, _>(column).map(|flag| flag != 0)
    }

    fn unsigned(&self, column: &str) -> sqlx::Result<u64> {
        self.try_get(column).map(i64::cast_unsigned)
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        json::from_text(&self.try_get::<String, _>(column)?)
    }

    fn nullable_json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<Option<T>> {
        json::from_nullable(self.try_get(column)?)
    }

    fn word<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        json::from_word(self.try_get(column)?)
    }

    fn nullable_word<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<Option<T>> {
        self.try_get::<Option<String>, _>(column)?.map(json::from_word).transpose()
    }

    fn rule_version(&self) -> sqlx::Result<RuleVersion> {
        Ok(assignments::rule_version(self.try_get("rule")?, self.try_get("version")?))
    }
}

pub fn has_changed(result: AnyQueryResult) -> bool {
    result.rows_affected() > 0
}

pub fn nullable_text<T: Serialize>(value: Option<&T>) -> sqlx::Result<Option<String>> {
    value.map(json::to_text).transpose()
}

/// PostgreSQL's text cannot hold a NUL, and refuses a whole statement that has one.
pub fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
