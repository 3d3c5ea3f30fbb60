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
    /// From the user's authenticator, if they have set up a second factor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// The error with which `POST /login` asks for a `code`, once the password is right.
pub const CODE_NEEDED: &str = "this account has a second factor; give the `code` that its authenticator shows";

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
    /// The feeds, datasets and tables that the user can read now.
    pub readable: BTreeSet<String>,
    pub has_second_factor: bool,
    /// The session can do nothing but set up a second factor.
    pub must_set_up_second_factor: bool,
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

/// `POST /second-factor`, which gives a [`SecondFactorSecret`], and `POST /second-factor/remove`.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct SecondFactorChange {
    pub password: String,
    /// Needed to remove it.
    #[serde(default)]
    pub code: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SecondFactorSecret {
    /// In base 32, to type into an authenticator.
    pub secret: String,
    /// The same as an `otpauth:` address, for a QR code.
    pub uri: String,
}

/// `PUT /second-factor`, which turns it on.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct SecondFactorCode {
    pub code: String,
}

/// `GET` and `PUT /sign-in-policy`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct SignInPolicy {
    /// Of everyone who signs in with a password, from their next sign-in.
    pub require_second_factor: bool,
}

/// `PUT /users/{name}`. What is left out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct AccountChange {
    pub roles: Option<BTreeSet<Role>>,
    /// Those that the user administers, given the role `agency_administrator`.
    pub agencies: Option<BTreeSet<String>>,
    /// At least 12 characters. Setting it ends the user's sessions and API tokens, and lifts a lock-out.
    pub password: Option<String>,
    /// Who the user is to the OpenID provider, as `ISSUER#SUBJECT`. An empty text removes it.
    pub openid: Option<String>,
    pub disabled: Option<bool>,
    /// Whether this user must have one, whatever the city's policy is.
    pub require_second_factor: Option<bool>,
    /// For a user who has lost their authenticator.
    pub remove_second_factor: Option<bool>,
}

/// An item of `GET /users`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Account {
    pub username: String,
    pub roles: BTreeSet<Role>,
    pub agencies: BTreeSet<String>,
    /// The feeds, datasets and tables that are granted to the user or to their groups.
    pub feeds: BTreeSet<String>,
    /// The reference tables that they own, and so need no grant for, each as `public.NAME`.
    #[serde(default)]
    pub tables: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    pub openid: Option<String>,
    pub disabled: bool,
    pub has_second_factor: bool,
    pub require_second_factor: bool,
}

impl Account {
    /// A grant gives nothing to a user who is disabled, or who has neither role that it is for.
    pub fn can_read(&self, feed: &str) -> bool {
        let works_with_data = [Role::Operator, Role::Analyst].iter().any(|role| self.roles.contains(role));
        works_with_data && !self.disabled && (self.feeds.contains(feed) || self.tables.contains(feed))
    }
}

/// The name under which a reference table is granted.
pub fn table_grant(table: &str) -> String {
    format!("public.{table}")
}

/// `PUT /feeds/{name}/grants/{username}` and `PUT /feeds/{name}/group-grants/{group}`. It may be left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct GrantTerms {
    /// When it ends. By default it lasts until it is taken away.
    pub until: Option<DateTime<Utc>>,
}

/// An item of `GET /feeds/{name}/grants`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Grant {
    pub username: String,
    pub granted_by: String,
    pub granted_at: DateTime<Utc>,
    pub until: Option<DateTime<Utc>>,
    /// False once it has ended, and for a user who is disabled or is neither an operator nor an analyst.
    pub can_read: bool,
}

/// An item of `GET /feeds/{name}/group-grants`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GroupGrant {
    pub group: String,
    pub granted_by: String,
    pub granted_at: DateTime<Utc>,
    pub until: Option<DateTime<Utc>>,
    /// The members who can read through it now.
    pub readers: BTreeSet<String>,
}

/// `PUT /groups/{name}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct GroupSettings {
    #[serde(default)]
    pub members: BTreeSet<String>,
    /// Whoever signs in through OpenID with this among the token's `groups` is a member too, for a week.
    #[serde(default)]
    pub openid_group: Option<String>,
}

/// An item of `GET /groups`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Group {
    pub name: String,
    pub members: BTreeSet<String>,
    pub openid_group: Option<String>,
    /// Those who are members by the OpenID provider's word.
    pub openid_members: BTreeSet<String>,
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
