//! Erasures, and changes that wait for an agency's approval.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{NewFeed, RuleSettings};
use crate::RawJson;

/// `POST /erasures`.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewErasure {
    pub feed: String,
    pub field: String,
    /// As it is stored, so a pseudonym if the field holds those.
    pub value: RawJson,
    /// It is kept in the audit log, so it should not name the subject.
    pub purpose: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ErasureReceipt {
    pub id: String,
    pub feed: String,
    /// Removed from the repository.
    pub rows: u64,
    /// Results that were emptied.
    pub results: u64,
    pub erased_at: DateTime<Utc>,
    /// By then the copies in the broker, in replaced files, and in the cache of an edge that is in touch, are gone too.
    pub last_copy_expires: DateTime<Utc>,
}

/// An item of `GET /approvals` and `GET /approvals/mine`, and the body of the 202 with which a change is left waiting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Approval {
    pub id: String,
    /// Whose administrator it waits for, or was decided by.
    pub agency: String,
    /// Every agency that has yet to agree.
    #[serde(default)]
    pub awaited: Vec<String>,
    /// The administrators who have agreed.
    #[serde(default)]
    pub approved_by: Vec<String>,
    pub reason: String,
    pub request: RequestedChange,
    /// All that it would change.
    #[serde(default)]
    pub differences: Vec<Difference>,
    pub requested_by: String,
    pub requested_at: DateTime<Utc>,
    #[serde(default)]
    pub status: ApprovalStatus,
    /// Absent while it waits.
    #[serde(default)]
    pub ending: Option<ApprovalEnding>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ApprovalStatus {
    #[default]
    Waiting,
    Approved,
    Declined,
    Withdrawn,
    /// What it would change has changed meanwhile, or its author has lost a right that it needs.
    Outdated,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ApprovalEnding {
    pub by: String,
    pub at: DateTime<Utc>,
    /// Why it is outdated.
    pub cause: Option<String>,
}

/// One thing that a change would do, in plain words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Difference {
    pub effect: Effect,
    pub text: String,
}

/// The gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// What is stored is removed, or rewritten, for good.
    Destroys,
    LetsOut,
    Narrows,
    Changes,
}

/// The query of `POST /approvals/{id}/approve` and `POST /feeds`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct Confirmed {
    /// Go ahead even if stored rows or values are destroyed. Without it, such a change is a 409 that says what would go.
    #[serde(default)]
    pub destroy: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RequestedChange {
    Rule { name: String, settings: RuleSettings },
    Contract(NewFeed),
}
