//! The audit log.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// An item of `GET /audit`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AuditEntry {
    pub sequence: i64,
    pub at: DateTime<Utc>,
    pub actor: String,
    pub action: String,
    pub subject: String,
    pub purpose: Option<String>,
    /// The feeds, datasets and tables that a look was at.
    pub feeds: Vec<String>,
    /// Absent unless it is a look at data.
    pub outcome: Option<AccessOutcome>,
    /// How many rows, alerts or cells a look gave.
    pub rows: Option<u64>,
    /// An erasure has taken a value out of its text.
    pub redacted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = LookOutcome))]
#[serde(rename_all = "snake_case")]
pub enum AccessOutcome {
    Given,
    /// For want of a right, or by the agency.
    Refused,
    Failed,
    /// Whoever asked went away before the answer was ready.
    Cancelled,
}

impl AccessOutcome {
    pub const ALL: [Self; 4] = [Self::Given, Self::Refused, Self::Failed, Self::Cancelled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Given => "given",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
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
    /// Only looks at this feed, at a dataset as `AGENCY.NAME`, or at a table as `public.NAME`.
    pub feed: Option<String>,
    pub outcome: Option<AccessOutcome>,
    pub from: Option<DateTime<Utc>>,
    /// Only entries before this time.
    pub to: Option<DateTime<Utc>>,
    /// Only entries whose subject or purpose holds this text.
    pub text: Option<String>,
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

/// The query of `GET /audit/readings` and `GET /agencies/{name}/readings`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct ReadingFilter {
    /// Only this feed, a dataset as `AGENCY.NAME`, or a table as `public.NAME`.
    pub feed: Option<String>,
    /// 90 days ago by default.
    pub from: Option<DateTime<Utc>>,
    /// Only looks before this time.
    pub to: Option<DateTime<Utc>>,
}

/// One person's looks at one feed, dataset or table, for one purpose and with one outcome.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Reading {
    pub user: String,
    pub feed: String,
    /// As in the audit log, such as `query` or `view`.
    pub action: String,
    pub purpose: String,
    pub outcome: AccessOutcome,
    pub times: u64,
    /// That those looks gave, of all their feeds together. Absent for entries that hold no count.
    pub rows: Option<u64>,
    pub last: DateTime<Utc>,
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
