//! A platform alert about something that happened once. It stays open until a person resolves it.

use citypro_model::RawJson;
use citypro_model::api::Severity;
use serde_json::Value;

use super::desk::{Desk, Finding};
use crate::Core;

pub struct Notice {
    pub id: String,
    pub rule: &'static str,
    pub key: String,
    pub title: String,
    pub feeds: Vec<String>,
    pub facts: Value,
}

impl Notice {
    /// Does nothing if an alert has its id.
    pub async fn raise(self, core: &Core) -> anyhow::Result<()> {
        let mut desk = Desk::open(core).await?;
        let query = sqlx::query("SELECT 1 FROM alerts WHERE id = $1").bind(&self.id);
        if query.fetch_optional(desk.connection()).await?.is_none() {
            let finding = Finding {
                id: self.id,
                rule: self.rule.into(),
                feeds: self.feeds,
                key: Some(self.key),
                gathering: None,
                title: self.title,
                severity: Severity::Warning,
                data: RawJson::parse(self.facts.to_string())?,
                time: desk.now,
                place: None,
                is_historic: false,
                is_late: false,
                confirmation: None,
            };
            desk.raise(finding).await?;
        }
        Ok(desk.commit().await?)
    }
}
