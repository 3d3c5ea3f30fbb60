//! What operators do with alerts, and the record of it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Alert, Severity};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Real,
    False,
    Duplicate,
}

/// `POST /alerts/{id}/acknowledge`, `/accept` and `/reopen`. The body may be left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct SeenVersion {
    pub version: Option<i64>,
}

/// `POST /alerts/{id}/assign`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct AlertAssignment {
    /// One of `GET /alerts/{id}/assignees`.
    pub to: String,
    /// Required, since one assignment could otherwise undo another unseen.
    pub version: i64,
    pub comment: Option<String>,
}

/// `POST /alerts/{id}/resolve`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    pub outcome: Outcome,
    pub version: Option<i64>,
    pub comment: Option<String>,
}

/// `POST /alerts/{id}/comments`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewComment {
    pub comment: String,
}

/// `POST /incidents`. If one of the alerts is in an incident already, the others join that one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewIncident {
    pub alerts: Vec<String>,
}

/// `GET /alerts?incident=NUMBER` gives its alerts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Incident {
    pub number: i64,
}

/// An item of `GET /alerts/{id}/history`, which gives the earliest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HistoryEntry {
    pub at: DateTime<Utc>,
    /// Absent when the platform did it.
    pub by: Option<String>,
    #[serde(flatten)]
    pub step: AlertEvent,
    pub comment: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Step))]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum AlertEvent {
    Raised,
    Worsened {
        severity: Severity,
    },
    /// An alert from history has had a live result.
    Recurred,
    Escalated,
    Silenced {
        silence: String,
    },
    Unsilenced,
    Acknowledged,
    Assigned {
        to: String,
    },
    /// By the operator to whom it was assigned.
    Accepted,
    Resolved {
        outcome: Outcome,
    },
    Reopened,
    Commented,
    Gathered {
        incident: i64,
    },
    Separated,
    /// An unreachable agency's rows have come, and bear it out.
    Confirmed,
    /// They have come, and do not. It is closed unless someone has it in hand.
    Withdrawn,
    /// Rows that came later have changed its values.
    Corrected,
}

/// `GET /handover`: the alerts that are not resolved. Those in hand come first, and then the worst.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Handover {
    pub at: DateTime<Utc>,
    pub items: Vec<HandedOver>,
    /// Over 500 are not all given.
    pub total: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HandedOver {
    pub alert: Alert,
    pub history: Vec<HistoryEntry>,
}

/// The query of `GET /outcomes`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct OutcomeFilter {
    pub rule: Option<String>,
    /// Only alerts that were raised since then.
    pub from: Option<DateTime<Utc>>,
}

/// An item of `GET /outcomes`: what came of one rule's alerts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RuleOutcomes {
    pub rule: String,
    pub raised: u64,
    pub unresolved: u64,
    pub real: u64,
    #[serde(rename = "false")]
    pub false_alarms: u64,
    pub duplicate: u64,
}
