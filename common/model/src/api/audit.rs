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

/// An item of `GET /agencies/{name}/readings`: one person's looks at one feed or dataset, for one purpose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Reading {
    pub user: String,
    pub feed: String,
    /// As in the audit log, such as `query` or `view`.
    pub action: String,
    pub purpose: String,
    pub times: u64,
    pub last: chrono::DateTime<chrono::Utc>,
}

/// The query of `GET /audit/report`. Days are UTC's, and both are included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct ReportPeriod {
    pub from: chrono::NaiveDate,
    pub to: chrono::NaiveDate,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Transparency {
    /// As `citypro audit report` prints them in JSON.
    pub figures: crate::RawJson,
    /// The same, as a page to publish.
    pub html: String,
}
