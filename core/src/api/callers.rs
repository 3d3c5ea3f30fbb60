//! Who has made a request, and from where.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{ConnectInfo, FromRef, FromRequestParts, MatchedPath};
use axum::http::request::Parts;
use citypro_model::api::CSRF_HEADER;

use super::access_rules::AccessRules;
use crate::error::{Error, Result};
use crate::identity::{Authenticator, NOT_VALID, Origin, SessionClaims, Signer, api_tokens, bearer_token, sessions};
use crate::user::{Credential, User, allow};

fn credential(request: &Parts, signer: &Signer) -> Result<Credential> {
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
            return Err(Error::NotSignedIn("sign in at /api/v1/login, and send `Authorization: Bearer TOKEN`"));
        }
    };
    let claims: SessionClaims = signer.open(kind, token).ok_or(NOT_VALID)?;
    Ok(Credential::Session { id: claims.sid })
}

/// A route that takes one refuses a request from nobody, and from anybody whom its rule does not admit.
impl<S: Sync> FromRequestParts<S> for User
where
    Arc<Authenticator>: FromRef<S>,
{
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self> {
        let authenticator = Arc::<Authenticator>::from_ref(state);
        let user = authenticator.user(&credential(request, &authenticator.signer)?).await?.ok_or(NOT_VALID)?;
        let rules = request.extensions.get::<Arc<AccessRules>>().context("the router has no access rules")?;
        let path = request.extensions.get::<MatchedPath>().context("the request matched no route")?;
        let is_for_setting_up = ["/api/v1/session", "/api/v1/second-factor", "/api/v1/logout"].contains(&path.as_str());
        allow(!user.must_set_up_second_factor || is_for_setting_up, || {
            "a second factor is required of you; set one up first".into()
        })?;
        rules.admit(&request.method, path.as_str(), &user.roles)?;
        Ok(user)
    }
}

impl<S: Sync> FromRequestParts<S> for Origin
where
    Arc<Authenticator>: FromRef<S>,
{
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let address = request.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
        Ok(Self::of_request(address, &request.headers, &Arc::<Authenticator>::from_ref(state).signer))
    }
}
