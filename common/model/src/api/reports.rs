//! Reports: templates that an agency's edge, or the core, fills in.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Grounds, QueryReply};
use crate::RawJson;
use crate::contract::FieldType;

/// An item of `GET /reports`, and of `GET /alerts/{id}/reports`, which gives those that the alert's rule names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Report {
    /// `AGENCY.NAME`, or a bare name for a report on stored feeds.
    pub name: String,
    pub title: String,
    pub description: String,
    pub agency: Option<String>,
    pub parameters: Vec<ReportParameter>,
    /// The feeds or datasets that must be granted to whoever asks.
    pub reads: Vec<String>,
    /// What the agency demands of a request, each as a sentence.
    pub terms: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ReportParameter {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FieldType,
    pub label: Option<String>,
    /// What it takes when it is not given. Under an alert, that is the alert's value.
    pub default: Option<String>,
}

/// `POST /reports/{name}`. With `alert`, the alert fills in the parameters. A 409 says that it waits for approval.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReportRequest {
    /// Text, numbers, or GeoJSON points.
    #[serde(default)]
    pub parameters: BTreeMap<String, RawJson>,
    /// As in [`Grounds`].
    pub purpose: Option<String>,
    pub alert: Option<String>,
    #[serde(default)]
    pub emergency: bool,
    #[serde(default)]
    pub format: ReportFormat,
}

impl ReportRequest {
    pub fn grounds(&self) -> Grounds {
        Grounds { purpose: self.purpose.clone(), alert: self.alert.clone(), emergency: self.emergency }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ReportFormat {
    /// A [`FilledReport`].
    #[default]
    Json,
    Html,
    Csv,
    Xlsx,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FilledReport {
    pub title: String,
    pub filled_at: DateTime<Utc>,
    pub tables: Vec<ReportTable>,
    /// The printable page. An agency wrote it, so save it as a file, and never put it inside another page.
    pub html: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReportTable {
    pub name: String,
    pub title: String,
    pub data: QueryReply,
}

/// A report that follows from a rule's alerts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ReportLink {
    pub report: String,
    /// The result's column for each parameter. One that is left out takes the column of its own name, or else the
    /// alert's place or time if it is a point or a timestamp with no default.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
}
