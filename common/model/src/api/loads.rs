//! The files that a feed's edges have read, and orders to take one back or read it again.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// `GET /feeds/{name}/loads`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FeedLoads {
    pub edges: Vec<EdgeLoads>,
    /// Those that wait, and the latest that have ended. Newest first.
    pub orders: Vec<LoadOrder>,
}

/// What one edge last said of a feed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EdgeLoads {
    pub edge: String,
    /// The latest, newest first.
    pub loads: Vec<FileLoad>,
    /// How many more there are, which `citypro edge loads` lists.
    pub earlier_loads: u64,
    /// Refused rows that the edge keeps, and can resend.
    pub refused_rows: u64,
}

/// A file that an edge has read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FileLoad {
    /// Rises with each file that this edge reads for this feed.
    pub number: u64,
    /// Rises each time that it is withdrawn or reloaded.
    pub version: u64,
    /// Its name. Its folder is known only at the edge.
    pub file: String,
    pub read_at: DateTime<Utc>,
    /// Rows that were read from it, including any that other files hold too.
    pub rows: u64,
    /// Those of them that could not be read by the contract.
    pub refused: u64,
    pub state: LoadState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum LoadState {
    /// The edge stopped before it had read all of it.
    Unfinished,
    Loaded,
    Withdrawing,
    Withdrawn,
    Reloading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum LoadAction {
    /// Leaves the feed as if the file had never come.
    Withdraw,
    /// Reads the file again in its place among the others, and so also undoes a withdrawal.
    Reload,
    /// Offers the feed its refused rows again.
    Resend,
}

/// `POST /feeds/{name}/load-orders`, which gives a [`LoadOrder`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewLoadOrder {
    pub action: LoadAction,
    /// Needed only if the feed has several.
    #[serde(default)]
    pub edge: Option<String>,
    /// The load's number. A resend takes none.
    #[serde(default)]
    pub load: Option<u64>,
    /// The load's, as it was last seen. If it has changed since, the order is refused.
    #[serde(default)]
    pub version: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LoadOrder {
    pub id: String,
    pub edge: String,
    pub action: LoadAction,
    pub load: Option<u64>,
    pub file: Option<String>,
    pub by: String,
    pub at: DateTime<Utc>,
    /// Absent until the edge has carried it out, or has said why it cannot.
    pub outcome: Option<OrderOutcome>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct OrderOutcome {
    pub succeeded: bool,
    pub message: String,
}
