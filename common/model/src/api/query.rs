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
