//! The routes as a whole, and what every request and response goes through.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use bytes::Bytes;
use citypro_model::api::ErrorBody;
use serde::de::DeserializeOwned;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;

use crate::error::{ApiError, ApiResult};
use crate::{Core, alerts, audit, identity, link, map, query, registry};

const MAX_BODY_BYTES: usize = 2 << 20;
const STORAGE_PATIENCE: Duration = Duration::from_secs(5);

/// A file of the dashboard: its path, its content type and its bytes.
pub type Asset = (&'static str, &'static str, &'static [u8]);

pub(crate) type Routes = OpenApiRouter<Arc<Core>>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "CityPro",
        description = "Each route's `security` lists the roles that may call it. A failure is a 4xx or a 5xx with an ErrorBody."
    ),
    components(schemas(ErrorBody))
)]
struct Description;

pub fn router(core: Arc<Core>, assets: &'static [Asset]) -> Router {
    let policy = content_policy(core.atlas.map_hosts());
    let api = [
        alerts::routes(),
        audit::routes(),
        crate::city_file::routes(),
        crate::cluster::routes(),
        crate::erasure::routes(),
        crate::federation::routes(),
        identity::routes(),
        map::routes(),
        crate::notifications::routes(),
        query::routes(),
        registry::routes(),
        crate::repository::routes(),
    ];
    let api = api.into_iter().fold(Routes::new(), Routes::merge);
    let (router, mut description) = Routes::with_openapi(Description::openapi()).nest("/api/v1", api).split_for_parts();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", scheme);
    router
        .layer(middleware::from_fn_with_state(core.clone(), keep_restrictions))
        .layer(Extension(Arc::new(identity::AccessRules::stated_in(&description))))
        .route("/api/openapi.json", get(async move || Json(description)))
        .nest("/api/v1/link", link::routes())
        .fallback(async move |method: Method, uri: Uri| dashboard(assets, &method, uri.path()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::map_response(move |response| std::future::ready(harden(response, policy.clone()))))
        .with_state(core)
}

/// An erasure or a revocation is safe from a restore by the time that it is answered.
async fn keep_restrictions(State(core): State<Arc<Core>>, request: Request, next: Next) -> Response {
    const RESTRICTING: [&str; 10] = [
        "edges",
        "erasures",
        "feeds",
        "groups",
        "password",
        "second-factor",
        "sign-in-policy",
        "tables",
        "tokens",
        "users",
    ];
    let subject = request.uri().path().split('/').nth(3).unwrap_or_default();
    let may_restrict = !request.method().is_safe() && RESTRICTING.contains(&subject);
    let response = next.run(request).await;
    if may_restrict && !response.status().is_client_error() {
        // The upkeep tries again, and says why it cannot.
        tokio::time::timeout(STORAGE_PATIENCE, core.keep_restrictions()).await.ok();
    }
    response
}

/// A path that names no file is one of the dashboard's own pages.
fn dashboard(assets: &'static [Asset], method: &Method, path: &str) -> ApiResult<Response> {
    let find = |path: &str| assets.iter().find(|(name, ..)| *name == path);
    let is_page = !path.starts_with("/api/") && !path.contains('.');
    match find(if is_page { "/index.html" } else { path }).filter(|_| matches!(*method, Method::GET | Method::HEAD)) {
        Some(&(_, content_type, bytes)) => Ok(([(header::CONTENT_TYPE, content_type)], bytes).into_response()),
        None => Err(ApiError::NotFound(format!("there is no {method} {path}; /api/openapi.json lists what there is"))),
    }
}

/// A page reaches no other host than `map_hosts`, which are origins with a space before each.
fn content_policy(map_hosts: &str) -> HeaderValue {
    let policy = format!(
        "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self'; connect-src 'self'{map_hosts}; \
         style-src 'self'; img-src 'self' data:{map_hosts}; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    );
    HeaderValue::try_from(policy).unwrap_or(HeaderValue::from_static("default-src 'none'"))
}

fn harden(mut response: Response, policy: HeaderValue) -> Response {
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
    let headers = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A request's bytes, whose rejection is an [`ErrorBody`] like any other.
pub(crate) struct RawBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        Bytes::from_request(request, state).await.map(Self).map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => ApiError::TooLarge("the body is over this route's limit".into()),
            _ => ApiError::invalid(rejection.body_text()),
        })
    }
}

/// A JSON body, whatever its content type says, so that a bare `curl -d` works. No body at all is `null`.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
            .map(Self)
            .map_err(|cause| ApiError::invalid(format!("the body's JSON: {cause}")))
    }
}

pub(crate) struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(value)| Self(value))
            .map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

pub(crate) fn page_size(asked: Option<u32>, default: u32, most: u32) -> ApiResult<usize> {
    match asked.unwrap_or(default) {
        size if (1..=most).contains(&size) => Ok(size as usize),
        _ => Err(ApiError::invalid(format!("`limit` must be from 1 to {most}"))),
    }
}

/// PostgreSQL's text cannot hold a NUL, and refuses a whole statement that has one.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
