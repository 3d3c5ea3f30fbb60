//! JSON that is carried without being parsed.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A row as JSON text. Parsing it into floats and back would cost long integers and decimals their digits.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Value))]
#[serde(transparent)]
pub struct RawJson(pub Box<RawValue>);

impl RawJson {
    pub fn parse(text: String) -> serde_json::Result<Self> {
        RawValue::from_string(text).map(Self)
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// An object's members, in order. Anything else has none.
    pub fn members(&self) -> Vec<(String, RawJson)> {
        let members: indexmap::IndexMap<String, RawJson> = serde_json::from_str(self.text()).unwrap_or_default();
        members.into_iter().collect()
    }

    /// The value as a person reads it: text without its quotes, and nothing for null.
    pub fn display(&self) -> String {
        match serde_json::from_str::<Option<String>>(self.text()) {
            Ok(text) => text.unwrap_or_default(),
            Err(_) => self.text().to_owned(),
        }
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}
