//! Signing in through an OpenID Connect provider. It only says who someone is, and in which groups: their rights are given here.
//!
//! What ties the provider's answer to the browser that asked is kept in a signed cookie, so any core can take it.

mod provider;

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use self::provider::Attempt;
pub use self::provider::OpenIdProvider;
use super::credentials::{Cookie, Kind};
use super::{groups, sessions};
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes, storable};
use crate::{Core, audit};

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
struct Answer {
    state: String,
    code: Option<String>,
    error: Option<String>,
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(start)).routes(routes!(callback))
}

impl Core {
    /// Only the first call counts.
    pub fn offer_openid(&self, provider: OpenIdProvider) {
        self.identity.openid.get_or_init(|| provider);
    }

    fn openid(&self) -> ApiResult<&OpenIdProvider> {
        let provider = self.identity.openid.get();
        provider.ok_or_else(|| ApiError::NotFound("this core was started without --openid-issuer".into()))
    }
}

/// Why this browser's sign-in has just failed, if it has.
pub(super) fn refusal(core: &Core, headers: &HeaderMap) -> Option<String> {
    let refusal: Refusal = core.identity.signer.open(REFUSAL_COOKIE.kind, REFUSAL_COOKIE.read(headers)?)?;
    Some(refusal.reason)
}

/// A browser that is refused goes back to the sign-in page, which says why.
fn for_a_person(outcome: ApiResult<impl IntoResponse>, core: &Core, headers: &HeaderMap) -> Response {
    let is_browser =
        headers.get(ACCEPT).and_then(|types| types.to_str().ok()).is_some_and(|types| types.contains("html"));
    match outcome {
        Err(error) if is_browser && !matches!(error, ApiError::Internal(_)) => {
            let token = core
                .identity
                .signer
                .sign(REFUSAL_COOKIE.kind, &Refusal { reason: format!("{:.1000}", error.to_string()) });
            let page = token.map(|token| (REFUSAL_COOKIE.set(&token, headers), Redirect::to("/")));
            page.map_err(ApiError::Internal).into_response()
        }
        outcome => outcome.into_response(),
    }
}

fn provider_failed(cause: anyhow::Error) -> ApiError {
    tracing::warn!("a sign-in through the OpenID provider failed: {cause:#}");
    ApiError::Unavailable("the sign-in through the OpenID provider failed; the core's log says why".into())
}

/// Send a browser to the OpenID provider
#[utoipa::path(get, path = "/openid/start", tag = "identity", security(()), responses((status = SEE_OTHER)))]
async fn start(State(core): State<Arc<Core>>, headers: HeaderMap) -> Response {
    for_a_person(begin(&core, &headers).await, &core, &headers)
}

async fn begin(core: &Core, headers: &HeaderMap) -> ApiResult<impl IntoResponse + use<>> {
    let attempt = Attempt::new()?;
    let url = core.openid()?.authorization_url(&attempt).await.map_err(provider_failed)?;
    let cookie = ATTEMPT_COOKIE.set(&core.identity.signer.sign(ATTEMPT_COOKIE.kind, &attempt)?, headers);
    Ok((cookie, Redirect::to(url.as_str())))
}

/// Where the OpenID provider sends the browser back
#[utoipa::path(get, path = "/openid/callback", tag = "identity", security(()), params(Answer), responses((status = SEE_OTHER)))]
async fn callback(
    State(core): State<Arc<Core>>,
    headers: HeaderMap,
    Parameters(answer): Parameters<Answer>,
) -> Response {
    for_a_person(finish(&core, &headers, answer).await, &core, &headers)
}

async fn finish(core: &Core, headers: &HeaderMap, answer: Answer) -> ApiResult<impl IntoResponse + use<>> {
    let provider = core.openid()?;
    let attempt = ATTEMPT_COOKIE
        .read(headers)
        .and_then(|token| core.identity.signer.open::<Attempt>(ATTEMPT_COOKIE.kind, token))
        .filter(|attempt| attempt.state == answer.state)
        .ok_or(ApiError::NotSignedIn("this sign-in was not begun in this browser, or took too long; start again"))?;
    let code = answer.code.ok_or_else(|| {
        ApiError::Forbidden(format!("the OpenID provider refused: {:?}", answer.error.unwrap_or_default()))
    })?;
    let (identity, claimed_groups) = provider.identify(&attempt, &code).await.map_err(provider_failed)?;

    let query = sqlx::query_scalar::<_, String>("SELECT username FROM users WHERE openid = $1 AND is_disabled = 0");
    let means = format!("with OpenID, as {identity}");
    let Some(username) = query.bind(storable(&identity)).fetch_optional(core.store.pool()).await? else {
        audit::record_alone(&core.store, "an unknown name", "fail to sign in", &means).await?;
        return Err(ApiError::Forbidden(format!(
            "you have no account here, or it is disabled; ask an administrator for one whose `openid` is {identity}"
        )));
    };
    groups::follow_claims(core, &username, &claimed_groups).await?;
    // A second factor is the provider's to ask for.
    let [session] = sessions::start(core, &username, &means, false).await?.cookie(core, headers)?;
    let [spent] = ATTEMPT_COOKIE.set("", headers);
    Ok((AppendHeaders([session, spent]), Redirect::to("/")))
}
