//! People, and what they may do.

use std::collections::BTreeSet;
use std::fmt;

use chrono::{DateTime, Utc};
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

/// `POST /login`, which gives [`SessionTokens`] and sets the cookie. `POST /logout` ends them all.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Login {
    pub username: String,
    pub password: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SessionTokens {
    /// For `Authorization: Bearer`.
    pub token: String,
    /// Seconds until `token` expires.
    pub expires_in: u32,
    /// Good for one `POST /refresh`. Using it twice ends the session.
    pub refresh_token: String,
}

/// `POST /refresh`, which gives new [`SessionTokens`].
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Refresh {
    pub refresh_token: String,
}

/// `GET /session`. It needs no token, so that a page can ask whether to show its sign-in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Session {
    /// Absent when nobody is signed in.
    pub username: Option<String>,
    pub roles: BTreeSet<Role>,
    /// Those that the user administers.
    pub agencies: BTreeSet<String>,
    pub city: String,
    pub simulated: bool,
    /// Whether a browser can sign in at `/openid/start`.
    pub offers_openid: bool,
    /// Why this browser's sign-in through OpenID has just failed, if it has.
    pub refusal: Option<String>,
}

/// `PUT /password`.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    pub current: String,
    pub new: String,
}

/// `PUT /users/{name}`. What is left out stays as it is.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct AccountChange {
    pub roles: Option<BTreeSet<Role>>,
    /// Those that the user administers, given the role `agency_administrator`.
    pub agencies: Option<BTreeSet<String>>,
    /// At least 12 characters. Setting it ends the user's sessions.
    pub password: Option<String>,
    /// Who the user is to the OpenID provider, as `ISSUER#SUBJECT`. An empty text removes it.
    pub openid: Option<String>,
    pub disabled: Option<bool>,
}

/// An item of `GET /users`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Account {
    pub username: String,
    pub roles: BTreeSet<Role>,
    pub agencies: BTreeSet<String>,
    /// Those that their agencies have granted.
    pub feeds: BTreeSet<String>,
    pub openid: Option<String>,
    pub disabled: bool,
}

/// An item of `GET /feeds/{name}/grants`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Grant {
    pub username: String,
    pub granted_by: String,
    pub granted_at: DateTime<Utc>,
}

/// `PUT /tokens/{name}`, which gives the [`Token`](super::Token), only this once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewApiToken {
    pub roles: BTreeSet<Role>,
    #[serde(default)]
    pub feeds: BTreeSet<String>,
    /// How long it lasts: from 1 to 365.
    pub days: u32,
}

/// An item of `GET /tokens`. It can do what is named here, for as long as its owner can.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ApiToken {
    pub name: String,
    pub roles: BTreeSet<Role>,
    pub feeds: BTreeSet<String>,
    pub expires_at: DateTime<Utc>,
}
