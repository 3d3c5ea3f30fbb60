//! Renaming, removing and restoring.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Agency,
    Edge,
    Feed,
    Table,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Agency => "agency",
            Self::Edge => "edge",
            Self::Feed => "feed",
            Self::Table => "table",
        }
    }

    pub fn with_article(self) -> &'static str {
        match self {
            Self::Agency => "an agency",
            Self::Edge => "an edge",
            Self::Feed => "a feed",
            Self::Table => "a table",
        }
    }

    /// The first part of its routes.
    pub fn collection(self) -> &'static str {
        match self {
            Self::Agency => "agencies",
            Self::Edge => "edges",
            Self::Feed => "feeds",
            Self::Table => "tables",
        }
    }
}

/// Something that has been given another name. Its first stays its id, in the API, contracts and the audit log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Renamed {
    pub kind: Kind,
    pub id: String,
    pub name: String,
}

/// `PUT /feeds/{name}/name`, and the like for agencies, edges and tables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Renaming {
    pub name: String,
    /// The name that you expect it to have. If it has another, the answer is a 412.
    #[serde(default)]
    pub from: Option<String>,
}

/// An item of `GET /removed`. It can still be restored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Removal {
    pub kind: Kind,
    pub id: String,
    pub removed_by: String,
    pub removed_at: DateTime<Utc>,
    /// When it goes for good. Time in which no core runs is added to that.
    pub deletes_at: DateTime<Utc>,
}
