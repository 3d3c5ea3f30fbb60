//! Signing in and out. A program holds a short-lived token and refreshes it; a browser holds a cookie.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use citypro_model::api::{Login, Refresh, Session, SessionTokens};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::city::LiveCity;
use crate::error::{Error, Result};
use crate::identity::{Authenticator, COOKIE, Origin, SetCookie, sessions};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(login)).routes(routes!(refresh)).routes(routes!(logout)).routes(routes!(session))
}

/// Sign in. Too many wrong tries for one name from one place give a 429
#[utoipa::path(post, path = "/login", tag = "identity", security(()), request_body = Login,
    responses((status = OK, body = SessionTokens)))]
async fn login(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
    origin: Origin,
    Body(login): Body<Login>,
) -> Result<impl IntoResponse> {
    // Else another site's form could sign a browser in as someone of its choosing.
    if headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site") {
        return Err(Error::Forbidden("a browser can sign in only from the dashboard's own page".into()));
    }
    let Authenticator { signer, guesses, .. } = &*authenticator;
    let username = login.username.clone();
    let session = authenticator.sign_in(login, &origin).await?;
    let cookies = [session.cookie(signer, &headers)?, origin.remember(guesses, signer, &username, &headers).await?];
    Ok((AppendHeaders(cookies.concat()), Json(session.tokens(signer)?)))
}

/// Trade a refresh token for new tokens
#[utoipa::path(post, path = "/refresh", tag = "identity", security(()), request_body = Refresh,
    responses((status = OK, body = SessionTokens)))]
async fn refresh(
    State(store): State<Store>,
    State(authenticator): State<Arc<Authenticator>>,
    Body(request): Body<Refresh>,
) -> Result<Json<SessionTokens>> {
    let session = sessions::refresh(&store, &authenticator.signer, &request.refresh_token).await?;
    Ok(Json(session.tokens(&authenticator.signer)?))
}

/// End this session
#[utoipa::path(post, path = "/logout", tag = "identity", security(("token" = [])), responses((status = NO_CONTENT)))]
async fn logout(State(store): State<Store>, user: User, headers: HeaderMap) -> Result<(StatusCode, SetCookie)> {
    sessions::end(&store, user.require_session()?, &user.name, "sign out").await?;
    Ok((StatusCode::NO_CONTENT, COOKIE.set("", &headers)))
}

/// Who is signed in, if anyone
#[utoipa::path(get, path = "/session", tag = "identity", security(()), responses((status = OK, body = Session)))]
async fn session(
    State(city): State<Arc<LiveCity>>,
    State(authenticator): State<Arc<Authenticator>>,
    user: Result<User>,
    headers: HeaderMap,
) -> Result<Json<Session>> {
    let user = match user {
        Err(Error::NotSignedIn(_)) => None,
        other => Some(other?),
    };
    let user = user.as_ref();
    Ok(Json(Session {
        username: user.map(|user| user.name.clone()),
        roles: user.map(|user| user.roles.clone()).unwrap_or_default(),
        agencies: user.map(User::agencies).unwrap_or_default(),
        readable: user.into_iter().flat_map(User::readable).cloned().collect(),
        has_second_factor: user.is_some_and(|user| user.has_second_factor),
        must_set_up_second_factor: user.is_some_and(|user| user.must_set_up_second_factor),
        city: city.name(),
        simulated: city.current().simulated,
        offers_openid: authenticator.openid().is_ok(),
        refusal: super::openid::refusal(&authenticator.signer, &headers),
    }))
}
