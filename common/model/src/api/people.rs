//! People, and what they may do.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Manages users and agencies.
    Administrator,
    /// Watches the map and the queue, and acts on alerts.
    Operator,
    /// Runs queries and writes rules.
    Analyst,
    /// Manages the edges, feeds and grants of certain agencies.
    AgencyAdministrator,
    /// Reads the audit log.
    Auditor,
}

impl Role {
    pub const ALL: [Self; 5] =
        [Self::Administrator, Self::Operator, Self::Analyst, Self::AgencyAdministrator, Self::Auditor];
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Administrator => "administrator",
            Self::Operator => "operator",
            Self::Analyst => "analyst",
            Self::AgencyAdministrator => "agency_administrator",
            Self::Auditor => "auditor",
        })
    }
}
