//! Calls to the public API. The browser holds the session's cookie, which no script can read.

use std::fmt;
use std::ops::Range;

use chrono::{DateTime, SecondsFormat, Utc};
use citypro_model::api::{
    Alert, AlertPage, AlertStatus, CSRF_HEADER, CityInfo, ErrorBody, EventPage, Feed, List, Login, ResultPage, Rule,
    Session,
};
use gloo_net::http::{Request, RequestBuilder, Response};
use serde::de::DeserializeOwned;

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
            Self::Refused { reason, .. } => {
                write!(out, "{}.", crate::wording::capitalised(reason.trim_end_matches('.')))
            }
        }
    }
}

impl From<gloo_net::Error> for ApiError {
    fn from(_: gloo_net::Error) -> Self {
        Self::Unreachable
    }
}

pub async fn session() -> Reply<Session> {
    get("session", &[]).await
}

pub async fn sign_in(login: &Login) -> Reply<()> {
    accepted(post("login").json(login)?.send().await?).await.map(drop)
}

pub async fn sign_out() -> Reply<()> {
    accepted(post("logout").send().await?).await.map(drop)
}

pub async fn city() -> Reply<CityInfo> {
    get("city", &[]).await
}

pub async fn feeds() -> Reply<Vec<Feed>> {
    get("feeds", &[]).await.map(|list: List<Feed>| list.items)
}

pub async fn rules() -> Reply<Vec<Rule>> {
    get("rules", &[]).await.map(|list: List<Rule>| list.items)
}

pub async fn events(feed: &str, span: Range<DateTime<Utc>>, limit: usize, purpose: Option<&str>) -> Reply<EventPage> {
    let [from, to] = [span.start, span.end].map(|time| time.to_rfc3339_opts(SecondsFormat::Micros, true));
    let limit = limit.to_string();
    let mut query = vec![("from", from.as_str()), ("to", &to), ("limit", &limit)];
    query.extend(purpose.map(|purpose| ("purpose", purpose)));
    get(&format!("feeds/{}/events", segment(feed)), &query).await
}

pub async fn alerts(status: AlertStatus, limit: usize, cursor: Option<&str>) -> Reply<AlertPage> {
    let (status, limit) = (crate::wording::status(status).to_lowercase(), limit.to_string());
    let mut query = vec![("status", status.as_str()), ("limit", &limit)];
    query.extend(cursor.map(|cursor| ("cursor", cursor)));
    get("alerts", &query).await
}

pub async fn alert(id: &str) -> Reply<Alert> {
    get(&format!("alerts/{}", segment(id)), &[]).await
}

pub async fn results(alert: &str, limit: usize, purpose: Option<&str>) -> Reply<ResultPage> {
    let limit = limit.to_string();
    let mut query = vec![("alert", alert), ("limit", &limit)];
    query.extend(purpose.map(|purpose| ("purpose", purpose)));
    get("results", &query).await
}

/// `action` is `acknowledge` or `resolve`.
pub async fn act_on_alert(id: &str, action: &str) -> Reply<Alert> {
    parsed(post(&format!("alerts/{}/{action}", segment(id))).send().await?).await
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

fn url(path: &str) -> String {
    format!("/api/v1/{path}")
}

fn segment(text: &str) -> String {
    js_sys::encode_uri_component(text).into()
}

fn post(path: &str) -> RequestBuilder {
    Request::post(&url(path)).header(CSRF_HEADER, "1")
}

async fn get<T: DeserializeOwned>(path: &str, query: &[(&str, &str)]) -> Reply<T> {
    parsed(Request::get(&url(path)).query(query.iter().copied()).send().await?).await
}

/// Parsed here and not by the browser, whose numbers would round long integers.
async fn parsed<T: DeserializeOwned>(response: Response) -> Reply<T> {
    let status = response.status();
    serde_json::from_str(&accepted(response).await?).map_err(|error| ApiError::Refused {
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
