//! The routes as a whole, and what every request and response goes through.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, Method, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use citypro_model::api::ErrorBody;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use super::access_rules::AccessRules;
use super::services::{Routes, Services};
use super::{
    agencies, alert_exports, alert_handling, alert_stream, alerts, api_tokens, approvals, audit, authoring, city,
    city_file, cluster, data_requests, edges, erasures, feeds, grants, groups, incidents, life_cycle, link, loads, map,
    notifications, openid, queries, reports, repository, rules, saved_queries, second_factor, sessions, silences,
    tables, tiles, trends, users,
};
use crate::error::{Error, Result};
use crate::restrictions::RestrictionKeeper;

const MAX_BODY_BYTES: usize = 2 << 20;
const STORAGE_TIMEOUT: Duration = Duration::from_secs(5);

/// A file of the dashboard: its path, its content type and its bytes.
pub type Asset = (&'static str, &'static str, &'static [u8]);

#[derive(OpenApi)]
#[openapi(
    info(
        title = "CityPro",
        description = "Each route's `security` lists the roles that may call it. A failure is a 4xx or a 5xx with an ErrorBody."
    ),
    components(schemas(ErrorBody))
)]
struct Description;

pub fn router(services: Services, assets: &'static [Asset]) -> Router {
    let city = services.city.clone();
    let api = [
        agencies::routes(),
        alert_exports::routes(),
        alert_handling::routes(),
        alert_stream::routes(),
        alerts::routes(),
        api_tokens::routes(),
        approvals::routes(),
        audit::routes(),
        authoring::routes(),
        city::routes(),
        city_file::routes(),
        cluster::routes(),
        data_requests::routes(),
        edges::routes(),
        erasures::routes(),
        feeds::routes(),
        grants::routes(),
        groups::routes(),
        incidents::routes(),
        life_cycle::routes(),
        map::routes(),
        trends::routes(),
        loads::routes(),
        notifications::routes(),
        openid::routes(),
        queries::routes(),
        reports::routes(),
        repository::routes(),
        rules::routes(),
        saved_queries::routes(),
        second_factor::routes(),
        sessions::routes(),
        silences::routes(),
        tables::routes(),
        tiles::routes(),
        users::routes(),
    ];
    let api = api.into_iter().fold(Routes::new(), Routes::merge);
    let (router, mut description) = Routes::with_openapi(Description::openapi()).nest("/api/v1", api).split_for_parts();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", scheme);
    router
        .layer(middleware::from_fn_with_state(services.restrictions.clone(), keep_restrictions))
        .layer(Extension(Arc::new(AccessRules::stated_in(&description))))
        .route("/api/openapi.json", get(async move || Json(description)))
        .route("/api/v1/link/{*route}", post(link::answer_edge))
        .fallback(async move |method: Method, uri: Uri| dashboard(assets, &method, uri.path()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::map_response(move |response| {
            std::future::ready(harden(response, content_policy(city.current().atlas.map_hosts())))
        }))
        .with_state(services)
}

/// An erasure or a revocation is safe from a restore by the time that it is answered.
async fn keep_restrictions(
    State(restrictions): State<Arc<RestrictionKeeper>>,
    request: Request,
    next: Next,
) -> Response {
    const RESTRICTING: [&str; 11] = [
        "agencies",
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
        tokio::time::timeout(STORAGE_TIMEOUT, restrictions.write_copies()).await.ok();
    }
    response
}

/// A path that names no file is one of the dashboard's own pages.
fn dashboard(assets: &'static [Asset], method: &Method, path: &str) -> Result<Response> {
    let find = |path: &str| assets.iter().find(|(name, ..)| *name == path);
    let is_page = !path.starts_with("/api/") && !path.contains('.');
    match find(if is_page { "/index.html" } else { path }).filter(|_| matches!(*method, Method::GET | Method::HEAD)) {
        Some(&(_, content_type, bytes)) => Ok(([(header::CONTENT_TYPE, content_type)], bytes).into_response()),
        None => Err(Error::NotFound(format!("there is no {method} {path}; /api/openapi.json lists what there is"))),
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
