//! What a result is about, which stays when a late row or an edit changes its values. No I/O.

use citypro_engine::{CitedRows, Identity};
use citypro_model::RawJson;
use citypro_model::api::Evidence;
use citypro_model::result::RuleResult;

use crate::db::results::{EMPTY, ResultRecord};
use crate::db::versions::Version;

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

impl<'a> From<&'a ResultRecord> for Content<'a> {
    fn from(ResultRecord { time, data, evidence, .. }: &'a ResultRecord) -> Self {
        Self { time: *time, data, evidence }
    }
}

/// All of a rule's versions share their subjects.
pub fn subject_hash(version: &Version, result: &RuleResult) -> Option<String> {
    let identity = &version.outline.as_ref().filter(|_| result.data.text() != EMPTY)?.identity;
    let text = format!("{}\n{}", version.rule.id, Content::from(result).subject(identity));
    Some(blake3::hash(text.as_bytes()).to_hex()[..32].to_owned())
}
