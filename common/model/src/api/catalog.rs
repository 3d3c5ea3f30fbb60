//! What there is to query, how complete it is, and the requests that wait for its agency.

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

/// An item of `GET /catalog`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CatalogTable {
    /// As SQL names it, such as `fire_calls`, `telecom.calls` or `views.busy_hours`.
    pub name: String,
    pub kind: TableKind,
    pub agency: Option<String>,
    pub description: String,
    pub fields: Vec<CatalogField>,
    /// A feed's event-time field.
    pub time: Option<String>,
    /// How long a feed's rows are kept after their receipt.
    pub retention: Option<String>,
    /// What a dataset's agency demands of a query, each as a sentence.
    pub terms: Vec<String>,
    /// False for a dataset that you see only because you administer its agency.
    pub readable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum TableKind {
    Feed,
    /// It stays at its agency, and is asked for each query.
    Dataset,
    Table,
    Alerts,
    View,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CatalogField {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// The name of its key, if it holds pseudonyms.
    pub pseudonym: Option<String>,
}

/// `GET /feeds/{name}/coverage`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Coverage {
    /// The city's days that have rows, in order.
    pub days: Vec<DayCount>,
    pub gaps: Vec<Gap>,
    /// Rows that an edge accepted and that never reached the core, or were given up with a damaged file.
    pub missing: u64,
    /// Rows that its edges have yet to send.
    pub backlog: u64,
    pub retention: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DayCount {
    pub day: NaiveDate,
    pub rows: u64,
}

/// Hours with no rows, at times of day that usually have them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Gap {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    pub expected_rows: u64,
}

/// An item of `GET /requests`: a question that needs its agency's approval. Its asker and the agency see it.
/// `POST /requests/{id}/approve` and `/decline` decide it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DataRequest {
    pub id: String,
    pub agency: String,
    pub user: String,
    pub purpose: String,
    /// What is asked for, in words.
    pub question: String,
    pub asked_at: DateTime<Utc>,
    /// Only `citypro edge requests` can decide it.
    pub decided_at_edge: bool,
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Verdict {
    pub approved: bool,
    pub by: String,
    pub at: DateTime<Utc>,
}
