//! Calls to the public API. The browser holds the session's cookie, which no script can read.

use std::fmt;
use std::ops::Range;

use chrono::{DateTime, SecondsFormat, Utc};
use citypro_model::api::{
    Alert, AlertPage, AlertStatus, CSRF_HEADER, CityInfo, ErrorBody, EventPage, Feed, List, Login, ResultPage, Rule,
    Session,
};
use gloo_net::http::{Method, Request, RequestBuilder, Response};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ApiError {
    Unreachable,
    /// The server's own words.
    Refused {
        status: u16,
        reason: String,
    },
}

pub type Reply<T> = Result<T, ApiError>;

impl ApiError {
    pub fn is_signed_out(&self) -> bool {
        matches!(self, Self::Refused { status: 401, .. })
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable => out.write_str("The server does not answer."),
            Self::Refused { reason, .. } => out.write_str(&crate::wording::sentence(reason)),
        }
    }
}

impl From<gloo_net::Error> for ApiError {
    fn from(_: gloo_net::Error) -> Self {
        Self::Unreachable
    }
}

pub async fn session() -> Reply<Session> {
    get("session", ()).await
}

pub async fn sign_in(login: &Login) -> Reply<()> {
    post("login", login).await.map(|IgnoredAny| ())
}

pub async fn sign_out() -> Reply<()> {
    post("logout", ()).await.map(|IgnoredAny| ())
}

pub async fn city() -> Reply<CityInfo> {
    get("city", ()).await
}

pub async fn feeds() -> Reply<Vec<Feed>> {
    list("feeds", ()).await
}

pub async fn rules() -> Reply<Vec<Rule>> {
    list("rules", ()).await
}

pub async fn events(feed: &str, span: Range<DateTime<Utc>>, limit: usize, purpose: Option<&str>) -> Reply<EventPage> {
    let [from, to] = [span.start, span.end].map(|time| time.to_rfc3339_opts(SecondsFormat::Micros, true));
    let limit = limit.to_string();
    let mut query = vec![("from", from.as_str()), ("to", &to), ("limit", &limit)];
    query.extend(purpose.map(|purpose| ("purpose", purpose)));
    get(format!("feeds/{}/events", segment(feed)), &query).await
}

pub async fn alerts(status: AlertStatus, limit: usize, cursor: Option<&str>) -> Reply<AlertPage> {
    let (status, limit) = (crate::wording::status(status).to_lowercase(), limit.to_string());
    let mut query = vec![("status", status.as_str()), ("limit", &limit)];
    query.extend(cursor.map(|cursor| ("cursor", cursor)));
    get("alerts", &query).await
}

pub async fn alert(id: &str) -> Reply<Alert> {
    get(format!("alerts/{}", segment(id)), ()).await
}

pub async fn results(alert: &str, limit: usize, purpose: Option<&str>) -> Reply<ResultPage> {
    let limit = limit.to_string();
    let mut query = vec![("alert", alert), ("limit", &limit)];
    query.extend(purpose.map(|purpose| ("purpose", purpose)));
    get("results", &query).await
}

/// `action` is `acknowledge` or `resolve`.
pub async fn act_on_alert(id: &str, action: &str) -> Reply<Alert> {
    post(
        format!("alerts/{}/{action}", segment(id)),
        (action == "resolve").then(|| serde_json::json!({ "outcome": "real" })),
    )
    .await
}

pub fn alert_stream_url(after: i64) -> String {
    url(&format!("alerts/stream?after={after}"))
}

pub fn openid_url() -> String {
    url("openid/start")
}

pub fn layer_url(name: &str) -> String {
    url(&format!("layers/{}", segment(name)))
}

/// For a link. `path` is under `/api/v1`, as it is for every call.
pub fn url(path: &str) -> String {
    format!("/api/v1/{path}")
}

/// A name, made safe to put in a path.
pub fn segment(text: &str) -> String {
    js_sys::encode_uri_component(text).into()
}

/// `parameters` is a filter from the model, some pairs, or `()`.
pub fn with_query(path: &str, parameters: impl Serialize) -> String {
    match serde_urlencoded::to_string(parameters).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub async fn get<T: DeserializeOwned>(path: impl AsRef<str>, parameters: impl Serialize) -> Reply<T> {
    parsed(Request::get(&url(&with_query(path.as_ref(), parameters))).send().await?).await
}

/// The items of a route that gives a [`List`].
pub async fn list<T: DeserializeOwned>(path: impl AsRef<str>, parameters: impl Serialize) -> Reply<Vec<T>> {
    get(path, parameters).await.map(|list: List<T>| list.items)
}

/// `T` is `()` where the reply has no body, and [`IgnoredAny`] where it is of no interest.
pub async fn post<T: DeserializeOwned>(path: impl AsRef<str>, body: impl Serialize) -> Reply<T> {
    parsed(change(Method::POST, path.as_ref()).json(&body)?.send().await?).await
}

pub async fn put<T: DeserializeOwned>(path: impl AsRef<str>, body: impl Serialize) -> Reply<T> {
    parsed(change(Method::PUT, path.as_ref()).json(&body)?.send().await?).await
}

pub async fn delete(path: impl AsRef<str>) -> Reply<()> {
    accepted(change(Method::DELETE, path.as_ref()).send().await?).await.map(drop)
}

/// A request that may change something. With [`parsed`], it serves a call whose body is not JSON.
pub fn change(method: Method, path: &str) -> RequestBuilder {
    RequestBuilder::new(&url(path)).method(method).header(CSRF_HEADER, "1")
}

/// Parsed here and not by the browser, whose numbers would round long integers.
pub async fn parsed<T: DeserializeOwned>(response: Response) -> Reply<T> {
    let (status, body) = (response.status(), accepted(response).await?);
    serde_json::from_str(if body.is_empty() { "null" } else { &body }).map_err(|error| ApiError::Refused {
        status,
        reason: format!("the server's reply was not understood: {error}"),
    })
}

async fn accepted(response: Response) -> Reply<String> {
    let (status, body) = (response.status(), response.text().await?);
    if response.ok() {
        return Ok(body);
    }
    // A failure that is not in the API's words came from a proxy in between.
    Err(serde_json::from_str(&body)
        .map_or(ApiError::Unreachable, |ErrorBody { error }| ApiError::Refused { status, reason: error }))
}
