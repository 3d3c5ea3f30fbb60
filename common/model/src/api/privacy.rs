//! Erasures, and changes that wait for an agency's approval.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{NewFeed, RuleSettings};

/// `POST /erasures`.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewErasure {
    pub feed: String,
    /// A text field.
    pub field: String,
    /// As it is stored, so a pseudonym if the field holds those.
    pub value: String,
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

/// An item of `GET /approvals`, and the body of the 202 with which a change is left waiting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Approval {
    pub id: String,
    /// Whose administrator it waits for.
    pub agency: String,
    pub reason: String,
    pub request: RequestedChange,
    pub requested_by: String,
    pub requested_at: DateTime<Utc>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RequestedChange {
    Rule { name: String, settings: RuleSettings },
    Contract(NewFeed),
}
