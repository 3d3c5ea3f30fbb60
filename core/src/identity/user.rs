//! Whoever made a request, with their rights as they stand.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{FromRequestParts, MatchedPath};
use axum::http::request::Parts;
use citypro_model::api::{Account, CSRF_HEADER, table_grant};
use citypro_model::name;

use super::credentials::bearer_token;
use super::sessions::{self, SessionClaims};
use super::{AccessRules, Role, accounts, api_tokens, second_factor};
use crate::Core;
use crate::error::{ApiError, ApiResult};

pub(super) const NOT_VALID: ApiError =
    ApiError::NotSignedIn("the token is not valid, has expired, or its session has ended; sign in again");

/// A route that takes one refuses a request from nobody, and from anybody whom its rule does not admit.
#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub credential: Credential,
    pub(super) roles: BTreeSet<Role>,
    agencies: BTreeSet<String>,
    feeds: BTreeSet<String>,
    pub(super) has_second_factor: bool,
    pub(super) must_set_up_second_factor: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Credential {
    Session { id: String },
    ApiToken { hash: String },
}

/// For asking what someone may do who is not the one making the request.
impl From<Account> for User {
    fn from(account: Account) -> Self {
        Self {
            name: account.username,
            credential: Credential::Session { id: String::new() },
            roles: if account.disabled { BTreeSet::new() } else { account.roles },
            agencies: account.agencies,
            feeds: &account.feeds | &account.tables,
            has_second_factor: account.has_second_factor,
            must_set_up_second_factor: false,
        }
    }
}

impl User {
    /// Nothing if the credential has ended, or its owner is disabled.
    pub async fn load(core: &Core, credential: &Credential) -> sqlx::Result<Option<Self>> {
        let (owner, scope, lacks_second_factor) = match credential {
            Credential::Session { id } => match sessions::resume(&core.store, id).await? {
                Some((owner, lacks_second_factor)) => (owner, None, lacks_second_factor),
                None => return Ok(None),
            },
            Credential::ApiToken { hash } => {
                match api_tokens::find(&mut *core.store.pool().acquire().await?, hash).await? {
                    Some((owner, scope)) => (owner, Some(scope), false),
                    None => return Ok(None),
                }
            }
        };
        let mut connection = core.store.pool().acquire().await?;
        let Some(mut account) = accounts::find(&mut connection, &owner).await?.filter(|account| !account.disabled)
        else {
            return Ok(None);
        };
        if let Some(scope) = scope {
            account.roles.retain(|role| scope.roles.contains(role));
            account.feeds.retain(|feed| scope.feeds.contains(feed));
            account.tables.retain(|table| scope.feeds.contains(table));
        }
        let must_set_up_second_factor =
            lacks_second_factor && second_factor::is_required(&mut connection, &account).await?;
        if must_set_up_second_factor {
            account.roles.clear();
        }
        Ok(Some(Self { credential: credential.clone(), must_set_up_second_factor, ..Self::from(account) }))
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn require(&self, role: Role) -> ApiResult<()> {
        allow(self.has(role), || format!("this needs the role `{role}`"))
    }

    pub fn administers(&self, agency: &str) -> bool {
        self.has(Role::AgencyAdministrator) && self.agencies.contains(agency)
    }

    pub fn agencies(&self) -> BTreeSet<String> {
        self.agencies.iter().filter(|agency| self.administers(agency)).cloned().collect()
    }

    pub fn require_agency(&self, agency: &str) -> ApiResult<()> {
        allow(self.administers(agency), || format!("this needs an administrator of the agency {agency:?}"))
    }

    /// Whether the user holds a role that grants are for.
    pub fn works_with_data(&self) -> bool {
        self.has(Role::Operator) || self.has(Role::Analyst)
    }

    pub fn may_read(&self, feed: &str) -> bool {
        self.works_with_data() && self.feeds.contains(feed)
    }

    pub fn may_read_all(&self, feeds: &[String]) -> bool {
        self.works_with_data() && feeds.iter().all(|feed| self.may_read(feed))
    }

    /// Feeds, datasets as `AGENCY.NAME`, and tables as `public.NAME`.
    pub fn readable(&self) -> impl Iterator<Item = &String> {
        self.feeds.iter().filter(|_| self.works_with_data())
    }

    pub fn readable_feeds(&self) -> impl Iterator<Item = &String> {
        self.readable().filter(|granted| name::check("a feed", granted).is_ok())
    }

    pub fn require_feed(&self, feed: &str) -> ApiResult<()> {
        allow(self.may_read(feed), || match feed.strip_prefix(&table_grant("")) {
            Some(table) => format!("the table `{table}` is not granted to you; ask its owner"),
            None => format!("the feed `{feed}` is not granted to you; ask its agency"),
        })
    }

    /// For what an API token must not do, since it could widen or outlive itself.
    pub(super) fn require_session(&self) -> ApiResult<&str> {
        match &self.credential {
            Credential::Session { id } => Ok(id),
            Credential::ApiToken { .. } => Err(ApiError::Forbidden("an API token cannot do this; sign in".into())),
        }
    }
}

fn allow(is_allowed: bool, reason: impl FnOnce() -> String) -> ApiResult<()> {
    if is_allowed { Ok(()) } else { Err(ApiError::Forbidden(reason())) }
}

fn credential(request: &Parts, core: &Core) -> ApiResult<Credential> {
    let (kind, token) = match (bearer_token(&request.headers), sessions::COOKIE.read(&request.headers)) {
        (Some(token), _) if token.starts_with(api_tokens::PREFIX) => {
            return Ok(Credential::ApiToken { hash: api_tokens::hash(token) });
        }
        (Some(token), _) => (sessions::ACCESS, token),
        (None, Some(token)) => {
            allow(request.method.is_safe() || request.headers.contains_key(CSRF_HEADER), || {
                format!("a request that is signed in by cookie needs the header {CSRF_HEADER}")
            })?;
            (sessions::COOKIE.kind, token)
        }
        (None, None) => {
            return Err(ApiError::NotSignedIn("sign in at /api/v1/login, and send `Authorization: Bearer TOKEN`"));
        }
    };
    let claims: SessionClaims = core.identity.signer.open(kind, token).ok_or(NOT_VALID)?;
    Ok(Credential::Session { id: claims.sid })
}

impl FromRequestParts<Arc<Core>> for User {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, core: &Arc<Core>) -> ApiResult<Self> {
        let user = Self::load(core, &credential(request, core)?).await?.ok_or(NOT_VALID)?;
        let rules = request.extensions.get::<Arc<AccessRules>>().context("the router has no access rules")?;
        let path = request.extensions.get::<MatchedPath>().context("the request matched no route")?;
        let is_for_setting_up = ["/api/v1/session", "/api/v1/second-factor", "/api/v1/logout"].contains(&path.as_str());
        allow(!user.must_set_up_second_factor || is_for_setting_up, || {
            "a second factor is required of you; set one up in the dashboard, or with POST /api/v1/second-factor".into()
        })?;
        rules.admit(&request.method, path.as_str(), &user.roles)?;
        Ok(user)
    }
}
