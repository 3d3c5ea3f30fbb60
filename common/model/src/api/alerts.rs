//! Alerts, and the results gathered in them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Place;
use crate::RawJson;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum AlertStatus {
    Open,
    Acknowledged,
    Resolved,
}

/// `GET /alerts/{id}`. `POST /alerts/{id}/acknowledge` and `/resolve` give it too, or 409 if someone acted first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Alert {
    pub id: String,
    pub rule: String,
    pub title: String,
    pub severity: Severity,
    pub status: AlertStatus,
    /// The first result's row.
    pub data: RawJson,
    /// The first result's event time.
    pub time: DateTime<Utc>,
    /// The latest result's event time.
    pub last_time: DateTime<Utc>,
    pub place: Option<Place>,
    /// Results gathered under the rule's key.
    pub count: u64,
    /// About a time before its rule was set running, so it is no news.
    pub historic: bool,
    pub raised_at: DateTime<Utc>,
    pub acknowledged: Option<Action>,
    pub resolved: Option<Action>,
    /// Rises with each change to any alert.
    pub revision: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Action {
    pub by: String,
    pub at: DateTime<Utc>,
}

/// The query of `GET /alerts`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct AlertFilter {
    pub rule: Option<String>,
    pub status: Option<AlertStatus>,
    /// 100 by default, and at most 1,000.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Why the alerts are needed, for the audit log. An operator may leave it out.
    pub purpose: Option<String>,
}

/// Latest event time first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AlertPage {
    pub items: Vec<Alert>,
    pub next: Option<String>,
    /// Alerts that match the filter, on all pages.
    pub total: u64,
    /// Stream from here to miss nothing.
    pub revision: i64,
}

/// The query of `GET /alerts/stream`: server-sent events named `alert`, each an [`Alert`] that is new or has
/// changed, with its revision as the event's id.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct StreamStart {
    /// Send changes after this revision; by default, from now on. `Last-Event-ID` overrides it.
    pub after: Option<i64>,
    /// Why the alerts are needed, for the audit log. An operator may leave it out.
    pub purpose: Option<String>,
}

/// The query of `GET /results`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct ResultFilter {
    pub rule: Option<String>,
    /// An alert's id.
    pub alert: Option<String>,
    /// 100 by default, and at most 1,000.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Why the rows are needed, for the audit log. An `alert` that is not resolved is purpose enough.
    pub purpose: Option<String>,
}

/// Latest event time first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ResultPage {
    pub items: Vec<StoredResult>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StoredResult {
    pub id: String,
    pub rule: String,
    pub alert: String,
    pub time: DateTime<Utc>,
    pub place: Option<Place>,
    pub data: RawJson,
    pub evidence: Vec<Evidence>,
}

/// A row that caused a result. The table `stored.FEED` has it under `_origin` and `_sequence`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Evidence {
    pub feed: String,
    pub origin: String,
    pub sequence: u64,
}
