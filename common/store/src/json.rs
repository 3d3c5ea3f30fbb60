//! Structured values in `TEXT` columns.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn to_text(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

pub fn from_text<T: DeserializeOwned>(text: &str) -> sqlx::Result<T> {
    serde_json::from_str(text).map_err(|error| sqlx::Error::Decode(error.into()))
}

pub fn from_nullable<T: DeserializeOwned>(text: Option<String>) -> sqlx::Result<Option<T>> {
    text.as_deref().map(from_text).transpose()
}

/// A variant that holds nothing, as both the API and the database spell it.
pub fn to_word(value: &impl Serialize) -> sqlx::Result<String> {
    Ok(to_text(value)?.trim_matches('"').to_owned())
}

pub fn from_word<T: DeserializeOwned>(word: String) -> sqlx::Result<T> {
    serde_json::from_value(word.into()).map_err(|error| sqlx::Error::Decode(error.into()))
}
