//! What a result is about, which stays when a late row or an edit changes its values. No I/O.

use citypro_engine::{CitedRows, Identity};
use citypro_model::RawJson;
use citypro_model::api::Evidence;
use citypro_model::result::RuleResult;

use super::StoredOutcome;

#[derive(Clone, Copy)]
pub struct Content<'a> {
    pub time: i64,
    pub data: &'a RawJson,
    pub evidence: &'a [Evidence],
}

impl Content<'_> {
    pub fn subject(self, identity: &Identity) -> String {
        let count = match identity.rows {
            CitedRows::None => 0,
            CitedRows::First => 1,
            CitedRows::All => usize::MAX,
        };
        let cited = self.evidence.iter().take(count);
        let rows = cited.map(|Evidence { feed, origin, sequence }| format!("\n{feed} {origin} {sequence}"));
        self.window_and_group(identity) + &String::from_iter(rows)
    }

    pub fn window_and_group(self, identity: &Identity) -> String {
        let mut text = if identity.has_time { self.time.to_string() } else { String::new() };
        let row = if identity.columns.is_empty() { Vec::new() } else { self.data.members() };
        for wanted in &identity.columns {
            text.push('\n');
            text.extend(row.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.text()));
        }
        text
    }
}

impl<'a> From<&'a RuleResult> for Content<'a> {
    fn from(RuleResult { time, data, evidence, .. }: &'a RuleResult) -> Self {
        Self { time: *time, data, evidence }
    }
}

impl<'a> From<&'a StoredOutcome> for Content<'a> {
    fn from(StoredOutcome { time, data, evidence, .. }: &'a StoredOutcome) -> Self {
        Self { time: *time, data, evidence }
    }
}
