//! Calls to the public API. The browser holds the session's cookie, which no script can read.

use std::fmt;
use std::time::Duration;

use citypro_model::api::{CSRF_HEADER, CityInfo, ErrorBody, Feed, List, Login, Rule, Session};
use futures::future::{self, Either};
use gloo_net::http::{Method, Request, RequestBuilder, Response};
use gloo_timers::future::sleep;
use leptos::web_sys::AbortSignal;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use wasm_bindgen::prelude::wasm_bindgen;

const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// Long enough for a search through all time. The browser then frees the connection, of which it has few.
const READ_TIMEOUT_MS: u32 = 60_000;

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

    /// It would have replaced something that the user has not seen.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::Refused { status: 412, .. })
    }

    /// The same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable | Self::Refused { status: 429 | 500.., .. })
    }

    /// It is not there, or not for this user.
    pub fn is_out_of_bounds(&self) -> bool {
        matches!(self, Self::Refused { status: 401 | 403 | 404, .. })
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

pub fn openid_url() -> String {
    url("openid/start")
}

/// A cut cable fails no request: it only leaves them unanswered. This gives up on one.
pub async fn with_timeout<T>(call: impl Future<Output = Reply<T>>) -> Reply<T> {
    match future::select(std::pin::pin!(call), sleep(REPLY_TIMEOUT)).await {
        Either::Left((answer, _)) => answer,
        Either::Right(_) => Err(ApiError::Unreachable),
    }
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
    let request = Request::get(&url(&with_query(path.as_ref(), parameters)));
    parsed(request.abort_signal(Some(&AbortSignal::timeout_with_u32(READ_TIMEOUT_MS))).send().await?).await
}

/// The items of a route that gives a [`List`].
pub async fn list<T: DeserializeOwned>(path: impl AsRef<str>, parameters: impl Serialize) -> Reply<Vec<T>> {
    get(path, parameters).await.map(|list: List<T>| list.items)
}

/// `T` is `()` where the reply has no body, and [`IgnoredAny`] where it is of no interest.
pub async fn post<T: DeserializeOwned>(path: impl AsRef<str>, body: impl Serialize) -> Reply<T> {
    send_json(change(Method::POST, path.as_ref()), body).await
}

pub async fn put<T: DeserializeOwned>(path: impl AsRef<str>, body: impl Serialize) -> Reply<T> {
    send_json(change(Method::PUT, path.as_ref()), body).await
}

pub async fn delete(path: impl AsRef<str>) -> Reply<()> {
    let connection = Connection::open();
    accepted(connection.carry(change(Method::DELETE, path.as_ref())).send().await?).await.map(drop)
}

/// A change to the version with this `etag`, or else to nothing. It is a 412 if it would replace anything else.
pub fn change_from(etag: Option<&str>, method: Method, path: &str) -> RequestBuilder {
    let (header, value) = etag.map_or(("if-none-match", "*"), |etag| ("if-match", etag));
    change(method, path).header(header, value)
}

/// As [`change_from`], for a call with no body, such as a deletion, from a page that does not follow others' changes.
pub async fn act_on(etag: Option<String>, method: Method, path: String) -> Reply<()> {
    let connection = Connection::open();
    match parsed(connection.carry(change_from(etag.as_deref(), method, &path)).send().await?).await {
        Err(ApiError::Refused { status: status @ 412, reason }) => {
            Err(ApiError::Refused { status, reason: format!("{reason}; reload the page to see it as it is now") })
        }
        other => other,
    }
}

pub async fn delete_version(path: String, etag: String) -> Reply<()> {
    act_on(Some(etag), Method::DELETE, path).await
}

pub async fn send_json<T: DeserializeOwned>(request: RequestBuilder, body: impl Serialize) -> Reply<T> {
    let connection = Connection::open();
    parsed(connection.carry(request).json(&body)?.send().await?).await
}

/// Also gives the `etag` of what the file has become, if the reply has one.
pub async fn send_file<T: DeserializeOwned>(request: RequestBuilder, bytes: &[u8]) -> Reply<(T, Option<String>)> {
    let connection = Connection::open();
    let response = connection.carry(request).body(js_sys::Uint8Array::from(bytes))?.send().await?;
    let etag = response.headers().get("etag");
    Ok((parsed(response).await?, etag))
}

/// Posts, and offers the reply as a file under the name that the server gives it.
pub async fn download(path: impl AsRef<str>, body: impl Serialize) -> Reply<()> {
    let connection = Connection::open();
    let response = connection.carry(change(Method::POST, path.as_ref())).json(&body)?.send().await?;
    if !response.ok() {
        return accepted(response).await.map(drop);
    }
    let disposition = response.headers().get("content-disposition").unwrap_or_default();
    crate::browser::save(disposition.split('"').nth(1).unwrap_or("download"), &response.binary().await?);
    Ok(())
}

#[wasm_bindgen]
extern "C" {
    type AbortController;

    #[wasm_bindgen(constructor)]
    fn new() -> AbortController;
    #[wasm_bindgen(method)]
    fn abort(this: &AbortController);
    #[wasm_bindgen(method, getter)]
    fn signal(this: &AbortController) -> AbortSignal;
}

/// Dropping a call drops this, which ends its request. That is how the core learns to stop it.
struct Connection(AbortController);

impl Connection {
    fn open() -> Self {
        Self(AbortController::new())
    }

    fn carry(&self, request: RequestBuilder) -> RequestBuilder {
        request.abort_signal(Some(&self.0.signal()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A request that may change something. With [`send_file`], it serves a call whose body is not JSON.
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
