//! The audit log.

use serde::{Deserialize, Serialize};

/// An item of `GET /audit`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AuditEntry {
    pub sequence: i64,
    pub at: chrono::DateTime<chrono::Utc>,
    pub actor: String,
    pub action: String,
    pub subject: String,
    pub purpose: Option<String>,
}

/// The query of `GET /audit`, which gives the latest entries first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct AuditFilter {
    /// Only entries before this sequence number.
    pub before: Option<i64>,
    /// Only this user's entries.
    pub actor: Option<String>,
    /// Only entries of this action, such as `query`.
    pub action: Option<String>,
    /// 100 by default, and at most 1,000.
    pub limit: Option<u32>,
}

/// The query of a look at data that takes nothing else.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct StatedPurpose {
    /// Why the data is needed, for the audit log.
    pub purpose: Option<String>,
}
