//! Writing contracts and rules, before they are registered.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{QueryReply, RuleSettings};

/// The most of a file that a [`Sample`] may hold.
pub const MAX_SAMPLE_BYTES: usize = 4 << 20;

/// `POST /samples`, which gives a [`Preview`]. The core keeps nothing of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Sample {
    /// The file's name, which suggests the feed's.
    pub name: String,
    /// In base 64.
    pub content: String,
    /// TOML. With none, one is inferred.
    pub contract: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Preview {
    /// TOML. Absent if none could be inferred.
    pub contract: Option<String>,
    /// The first rows that the contract accepts, before pseudonyms and coarsening.
    pub first: QueryReply,
    pub accepted: u64,
    pub refused: u64,
    /// Why the first few were refused.
    pub refusals: Vec<String>,
    /// What keeps the contract from running.
    pub problem: Option<String>,
}

/// `POST /rule-checks`, which gives a [`RuleCheck`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct RuleDraft {
    pub sql: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RuleCheck {
    pub mistake: Option<Mistake>,
    pub columns: Vec<String>,
    pub feeds: Vec<String>,
    /// The state that it would hold, if any.
    pub keeps: Option<String>,
    /// What is valid in it, but seldom meant.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Mistake {
    /// Both count from 1, and are 0 for a mistake of the whole text.
    pub line: u64,
    pub column: u64,
    pub message: String,
    pub suggestion: Option<String>,
}

/// An item of `GET /rules/{name}/history`, latest first. To roll back, `PUT` its settings again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RuleRevision {
    /// From 1, for every edit. A rule's `version` rises only with those that change its plan.
    pub number: u32,
    pub by: String,
    /// The agencies' administrators who let it run, if it waited for any.
    pub approved_by: Vec<String>,
    pub at: DateTime<Utc>,
    pub settings: RuleSettings,
}
