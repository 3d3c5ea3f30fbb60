//! Alerts, and the results gathered in them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Bounds, Outcome, Place};
use crate::RawJson;

/// What the platform's own alerts give as their `rule`. No real rule's name can have a dot.
pub const PLATFORM_RULES: [&str; 16] = [
    "platform.edge_unreachable",
    "platform.feed_quiet",
    "platform.rows_refused",
    "platform.rule_degraded",
    "platform.rule_waiting",
    "platform.rule_faults",
    "platform.late_rows_unused",
    "platform.field_missing",
    "platform.city_file_conflict",
    "platform.rows_missing",
    "platform.results_lost",
    "platform.storage_failing",
    "platform.source_failing",
    "platform.route_failing",
    "platform.duplicate_edge",
    "platform.file_damaged",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

impl Severity {
    /// Least first.
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];

    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum AlertStatus {
    Open,
    Acknowledged,
    Assigned,
    Resolved,
}

/// Of what a rule found before all of its rows had come: those of an unreachable agency, or late ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Confirmation {
    /// The agency's rows have yet to come.
    Unconfirmed,
    /// They have come, and it holds.
    Confirmed,
    /// They have come, and it does not.
    Withdrawn,
}

/// `GET /alerts/{id}`. Each route that acts on an alert gives it too, or 409 if someone acted first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Alert {
    pub id: String,
    pub rule: String,
    pub title: String,
    pub severity: Severity,
    pub status: AlertStatus,
    /// The values of the rule's key.
    pub key: Option<String>,
    /// The row of the first result, or of the latest that made it worse. The title, place and zones are of that too.
    pub data: RawJson,
    /// The first result's event time.
    pub time: DateTime<Utc>,
    /// The latest result's event time.
    pub last_time: DateTime<Utc>,
    pub place: Option<Place>,
    /// The districts and zones that its place is in.
    pub zones: Vec<String>,
    /// Results gathered under the rule's key.
    pub count: u64,
    /// It came from loading history, so it is no news.
    pub historic: bool,
    /// It was raised after its time, since rows that it needed came late.
    pub late: bool,
    pub raised_at: DateTime<Utc>,
    /// When it last called for attention: on being raised, growing worse, being assigned or escalated, or leaving a silence.
    pub called_at: DateTime<Utc>,
    /// Nobody acknowledged it in time.
    pub escalated: bool,
    /// The id of the silence that holds it.
    pub silence: Option<String>,
    /// Who has it in hand, or resolved it.
    pub owner: Option<String>,
    /// It is assigned, and its owner has yet to accept it. If they do not in time, it is escalated.
    pub awaits_acceptance: bool,
    pub outcome: Option<Outcome>,
    /// Absent if it was never in doubt.
    pub confirmation: Option<Confirmation>,
    pub incident: Option<i64>,
    /// Rises when its status, owner or severity changes. Send it with an action, to act only on what you saw.
    pub version: i64,
    /// Rises with each change to any alert.
    pub revision: i64,
}

/// Every alert is in one of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum AlertQueue {
    /// Open, and not silenced.
    Waiting,
    /// Acknowledged or assigned.
    InHand,
    /// Open, and held by a silence.
    Silenced,
    Resolved,
}

/// The query of `GET /alerts`, `/alerts/geojson`, `/alerts/summary` and `/alerts/map`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct AlertFilter {
    pub rule: Option<String>,
    pub status: Option<AlertStatus>,
    /// A queue is ordered by `called_at`.
    pub queue: Option<AlertQueue>,
    /// This or worse.
    pub severity: Option<Severity>,
    pub zone: Option<String>,
    pub owner: Option<String>,
    pub incident: Option<i64>,
    /// Found in the title, the key or a value of the latest result, whatever its case and accents.
    pub text: Option<String>,
    /// Only the alerts with these ids, with commas between.
    pub ids: Option<String>,
    /// Only alerts about a time before this, and not resolved by then.
    pub standing_at: Option<DateTime<Utc>>,
    /// `west,south,east,north`, in degrees.
    #[cfg_attr(feature = "openapi", param(value_type = Option<String>))]
    pub bbox: Option<Bounds>,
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

/// `GET /alerts/summary`: how many alerts of each queue match the filter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AlertSummary {
    pub waiting: u64,
    pub in_hand: u64,
    pub silenced: u64,
    pub resolved: u64,
    /// Alerts that are waiting, are news, and are critical or escalated, and those that await your acceptance. No filter
    /// hides these.
    pub urgent: u64,
    /// The one of those that called last.
    pub latest_urgent: Option<Alert>,
    pub revision: i64,
}

/// `GET /alerts/map`: the alerts that are not resolved, gathered where they are too many to draw.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AlertMap {
    pub alerts: Vec<Alert>,
    pub clusters: Vec<AlertCluster>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AlertCluster {
    pub place: Place,
    pub count: u64,
    /// The worst in it.
    pub severity: Severity,
}

/// The query of `GET /alerts/stream`: server-sent events named `alert`, each an [`Alert`] that is new or has
/// changed, with its revision as the event's id.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct StreamStart {
    /// Send changes after this revision; by default, from now on. `Last-Event-ID` overrides it.
    pub after: Option<i64>,
    /// Send only the last of each run of changes, for a client that then reads pages.
    pub latest_only: Option<bool>,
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
    /// Absent if it was never in doubt.
    pub confirmation: Option<Confirmation>,
}

/// A row that caused a result. The table `stored.FEED` has it under `_origin` and `_sequence`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Evidence {
    pub feed: String,
    pub origin: String,
    pub sequence: u64,
}
