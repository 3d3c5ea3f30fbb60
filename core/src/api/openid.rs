//! Signing in through an OpenID Connect provider. It only says who someone is, and in which groups: their rights are given here.
//!
//! What ties the provider's answer to the browser that asked is kept in a signed cookie, so any core can take it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::error::{Error, Result};
use crate::identity::{Authenticator, Cookie, Kind, OpenIdAttempt, Signer};

/// Not `Strict`, since it must come back on a redirect from the provider's site.
const ATTEMPT_COOKIE: Cookie =
    Cookie { name: "citypro_openid", kind: Kind { audience: "openid", seconds: 600 }, same_site: "Lax" };

/// Carries a refusal to the sign-in page. In the address instead, anyone's link could put words on that page.
const REFUSAL_COOKIE: Cookie =
    Cookie { name: "citypro_refusal", kind: Kind { audience: "refusal", seconds: 30 }, same_site: "Lax" };

#[derive(Serialize, Deserialize)]
struct Refusal {
    reason: String,
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Callback {
    state: String,
    code: Option<String>,
    error: Option<String>,
}

/// Why this browser's sign-in has just failed, if it has.
pub fn refusal(signer: &Signer, headers: &HeaderMap) -> Option<String> {
    let refusal: Refusal = signer.open(REFUSAL_COOKIE.kind, REFUSAL_COOKIE.read(headers)?)?;
    Some(refusal.reason)
}

/// A browser that is refused goes back to the sign-in page, which says why.
fn for_a_person(outcome: Result<impl IntoResponse>, authenticator: &Authenticator, headers: &HeaderMap) -> Response {
    let is_browser =
        headers.get(ACCEPT).and_then(|types| types.to_str().ok()).is_some_and(|types| types.contains("html"));
    match outcome {
        Err(error) if is_browser && !matches!(error, Error::Internal(_)) => {
            let token = authenticator
                .signer
                .sign(REFUSAL_COOKIE.kind, &Refusal { reason: format!("{:.1000}", error.to_string()) });
            let page = token.map(|token| (REFUSAL_COOKIE.set(&token, headers), Redirect::to("/")));
            page.map_err(Error::Internal).into_response()
        }
        outcome => outcome.into_response(),
    }
}

fn provider_failed(cause: anyhow::Error) -> Error {
    // The provider's words are in it, and must not pass for lines of the log.
    tracing::warn!("a sign-in through the OpenID provider failed: {:?}", format!("{cause:#}"));
    Error::Unavailable("the sign-in through the OpenID provider failed; the core's log says why".into())
}

async fn begin(authenticator: &Authenticator, headers: &HeaderMap) -> Result<impl IntoResponse + use<>> {
    let (url, attempt) = authenticator.openid()?.begin().await.map_err(provider_failed)?;
    let cookie = ATTEMPT_COOKIE.set(&authenticator.signer.sign(ATTEMPT_COOKIE.kind, &attempt)?, headers);
    Ok((cookie, Redirect::to(url.as_str())))
}

async fn finish(
    authenticator: &Authenticator,
    headers: &HeaderMap,
    answer: Callback,
) -> Result<impl IntoResponse + use<>> {
    let provider = authenticator.openid()?;
    let attempt = ATTEMPT_COOKIE
        .read(headers)
        .and_then(|token| authenticator.signer.open::<OpenIdAttempt>(ATTEMPT_COOKIE.kind, token))
        .filter(|attempt| attempt.has_state(&answer.state))
        .ok_or(Error::NotSignedIn("this sign-in was not begun in this browser, or took too long; start again"))?;
    let code = answer.code.ok_or_else(|| {
        Error::Forbidden(format!("the OpenID provider refused: {:?}", answer.error.unwrap_or_default()))
    })?;
    let user = provider.identify(attempt, code).await.map_err(provider_failed)?;
    let [session] = authenticator.sign_in_with_openid(user).await?.cookie(&authenticator.signer, headers)?;
    let [spent] = ATTEMPT_COOKIE.set("", headers);
    Ok((AppendHeaders([session, spent]), Redirect::to("/")))
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(start)).routes(routes!(callback))
}

/// Send a browser to the OpenID provider
#[utoipa::path(get, path = "/openid/start", tag = "identity", security(()), responses((status = SEE_OTHER)))]
async fn start(State(authenticator): State<Arc<Authenticator>>, headers: HeaderMap) -> Response {
    for_a_person(begin(&authenticator, &headers).await, &authenticator, &headers)
}

/// Where the OpenID provider sends the browser back
#[utoipa::path(get, path = "/openid/callback", tag = "identity", security(()), params(Callback), responses((status = SEE_OTHER)))]
async fn callback(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
    Parameters(answer): Parameters<Callback>,
) -> Response {
    for_a_person(finish(&authenticator, &headers, answer).await, &authenticator, &headers)
}
