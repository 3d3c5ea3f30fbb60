//! Analysts' SQL: asking, explaining, saving, and trying a rule on history.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Place;
use crate::RawJson;

/// Set on an export or a report that lacks rows. It holds the reasons.
pub const INCOMPLETE_HEADER: &str = "x-citypro-incomplete";

/// Why data is asked for. A query and a report both take these keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Grounds {
    /// It is kept in the audit log, and is required unless `alert` supplies it.
    pub purpose: Option<String>,
    /// The id of the alert that is being followed.
    pub alert: Option<String>,
    /// Goes ahead without an agency's approval, where the agency allows that. Both logs record it.
    pub emergency: bool,
}

/// `POST /query`, which gives a [`QueryReply`] or a file, and `POST /query/explain`. Closing the connection cancels it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueryRequest {
    pub sql: String,
    #[serde(flatten)]
    pub grounds: Grounds,
    #[serde(default)]
    pub format: QueryFormat,
    /// A file cannot say that it lacks rows, so without this such an export is a 409.
    #[serde(default)]
    pub allow_incomplete: bool,
    /// `false` brings whole datasets to the core, as far as their agencies allow, to check that the answer is the same.
    #[serde(default)]
    pub push_down: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum QueryFormat {
    #[default]
    Json,
    Csv,
    Xlsx,
    Geojson,
    Parquet,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueryReply {
    pub columns: Vec<QueryColumn>,
    /// Each row is an array in the order of `columns`.
    pub rows: Vec<RawJson>,
    /// This is not the whole answer.
    pub truncated: bool,
    /// Why not: each is a sentence to show with the rows.
    #[serde(default)]
    pub notices: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueryColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

/// What would run where. No agency is asked, and no row is read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Explanation {
    pub reads: Vec<Read>,
    /// What the core does with those, as DataFusion's logical plan.
    pub plan: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Read {
    pub table: String,
    /// Absent when the core reads it.
    pub edge: Option<String>,
    pub work: String,
}

/// `PUT /queries/{name}`. SQL can then read it as `views.NAME`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewSavedQuery {
    pub sql: String,
    #[serde(default)]
    pub description: String,
    /// Others who are granted all that it reads can see it and read from it.
    #[serde(default)]
    pub shared: bool,
}

/// An item of `GET /queries`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SavedQuery {
    pub name: String,
    pub owner: String,
    pub sql: String,
    pub description: String,
    pub shared: bool,
    pub saved_at: DateTime<Utc>,
}

/// `POST /trials`, which runs a rule over stored rows and raises nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct TrialRequest {
    pub sql: String,
    /// As in the rule's settings.
    #[serde(default)]
    pub key: Vec<String>,
    /// Rows from this event time. The default is the earliest.
    pub from: Option<DateTime<Utc>>,
    /// And before this one.
    pub to: Option<DateTime<Utc>>,
    #[serde(default)]
    pub tables: TrialTables,
    pub purpose: Option<String>,
}

/// Which version of each reference table a trial's rows see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum TrialTables {
    #[default]
    Present,
    /// The one that stood when the row arrived, as for a live rule. Versions are kept for a week.
    AsTheyWere,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TrialTable {
    pub name: String,
    /// When each version that the trial could use was saved, earliest first. It is null where that was not recorded.
    pub versions: Vec<Option<DateTime<Utc>>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Trial {
    pub rows_read: u64,
    pub results: u64,
    /// If nobody had resolved any: one for each value of the key, or with no key one for each result.
    pub alerts: u64,
    /// Alerts by the hour of the city in which they opened. Hours with none are left out.
    pub hours: Vec<HourCount>,
    /// The first 1,000 alerts.
    pub first: Vec<TrialAlert>,
    pub tables: Vec<TrialTable>,
    /// Why a live rule could give something else.
    pub notices: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HourCount {
    pub start: DateTime<Utc>,
    pub count: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TrialAlert {
    pub time: DateTime<Utc>,
    pub place: Option<Place>,
    pub data: RawJson,
}
