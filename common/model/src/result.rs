//! A rule's results, as they cross the broker.

use serde::{Deserialize, Serialize};

use crate::RawJson;
use crate::api::{Evidence, Place};

/// One version of one rule. A rule that is deleted and made again under its name has a new `id`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleVersion {
    pub id: String,
    pub version: u32,
}

impl std::fmt::Display for RuleVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.id, self.version)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleResult {
    /// The same however often, and wherever, the result is computed.
    pub id: String,
    pub rule: RuleVersion,
    pub time: i64,
    pub place: Option<Place>,
    pub data: RawJson,
    pub evidence: Vec<Evidence>,
    /// Set if it was computed without an unreachable agency's rows. Unless the rule gives the same result by the time
    /// that all its feeds have reached this event time, it is withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed_until: Option<i64>,
}
