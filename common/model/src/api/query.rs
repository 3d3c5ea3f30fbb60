//! Analysts' SQL.

use serde::{Deserialize, Serialize};

use crate::RawJson;

/// `POST /query`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueryRequest {
    pub sql: String,
    /// Why the data is needed. It is required, and is kept in the audit log.
    #[serde(default)]
    pub purpose: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueryReply {
    pub columns: Vec<QueryColumn>,
    /// Each row is an array in the order of `columns`.
    pub rows: Vec<RawJson>,
    /// The answer had more rows than a reply may hold.
    pub truncated: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueryColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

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
    /// 100 by default, and at most 1,000.
    pub limit: Option<u32>,
}
