//! What an alert is raised for.

use citypro_model::RawJson;
use citypro_model::api::{Confirmation, Place, Severity};
use serde_json::Value;

/// What a new alert is about.
pub struct Finding {
    pub id: String,
    pub rule: String,
    pub feeds: Vec<String>,
    pub key: Option<String>,
    pub gathering: Option<String>,
    pub title: String,
    pub severity: Severity,
    pub data: RawJson,
    pub time: i64,
    pub place: Option<Place>,
    pub is_historic: bool,
    pub is_late: bool,
    pub confirmation: Option<Confirmation>,
}

impl Finding {
    /// Of the platform's own, about no row.
    pub fn of_the_platform(
        id: String,
        rule: &str,
        key: String,
        alert: PlatformAlert,
        now: i64,
    ) -> anyhow::Result<Self> {
        let PlatformAlert { title, severity, feeds, facts } = alert;
        Ok(Self {
            id,
            rule: rule.to_owned(),
            feeds,
            key: Some(key),
            gathering: None,
            title,
            severity,
            data: RawJson::parse(facts.to_string())?,
            time: now,
            place: None,
            is_historic: false,
            is_late: false,
            confirmation: None,
        })
    }
}

/// What the platform has to say of itself.
pub struct PlatformAlert {
    pub title: String,
    pub severity: Severity,
    /// Its alert is for those who are granted these.
    pub feeds: Vec<String>,
    pub facts: Value,
}
