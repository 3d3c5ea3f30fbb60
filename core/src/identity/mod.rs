//! Signing in. A token is a JWT that names a session, and holds only while that session does.

mod passwords;

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
pub use citypro_model::api::Role;
use citypro_model::api::{CSRF_HEADER, Login, Session, Token};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa_axum::routes;

use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::{Core, audit, random_hex};

const FIRST_USER: &str = "admin";
const COOKIE_NAME: &str = "citypro_session";
/// A shift.
const SESSION_SECONDS: i64 = 12 * 3600;

type Cookie = [(HeaderName, String); 1];

pub struct Identity {
    encoding: EncodingKey,
    decoding: DecodingKey,
    /// A hash takes 19 MB and a core, so guesses queue.
    hashing: Semaphore,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    jti: String,
    exp: i64,
}

/// Whoever made a request. A route that takes one refuses a request from nobody.
#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub session: String,
    /// Every role, since the first user is the only one.
    roles: Vec<Role>,
}

impl User {
    pub fn require(&self, role: Role) -> ApiResult<()> {
        match self.roles.contains(&role) {
            true => Ok(()),
            false => Err(ApiError::Forbidden(format!("this needs the role `{role}`"))),
        }
    }

    pub fn administers(&self, _agency: &str) -> bool {
        self.roles.contains(&Role::AgencyAdministrator)
    }

    pub fn require_agency(&self, agency: &str) -> ApiResult<()> {
        match self.administers(agency) {
            true => Ok(()),
            false => Err(ApiError::Forbidden(format!("this needs an administrator of the agency {agency:?}"))),
        }
    }
}

impl Identity {
    pub async fn load(store: &Store) -> anyhow::Result<Self> {
        let secret = store.settle("token key", &random_hex(32)?).await?.into_bytes();
        Ok(Self {
            encoding: EncodingKey::from_secret(&secret)?,
            decoding: DecodingKey::from_secret(&secret)?,
            hashing: Semaphore::new(2),
        })
    }
}

impl Core {
    /// Makes the user `admin` if there are no users. Gives the password if it had to invent one.
    pub async fn create_first_user(&self, password: Option<String>) -> anyhow::Result<Option<String>> {
        let users: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM users").fetch_one(self.store.pool()).await?;
        if users > 0 {
            return Ok(None);
        }
        let invented = password.is_none().then(|| random_hex(10)).transpose()?;
        let hash = passwords::hash(password.or(invented.clone()).unwrap_or_default()).await?;
        let insert = sqlx::query("INSERT INTO users (username, password_hash) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        let is_made = insert.bind(FIRST_USER).bind(hash).execute(self.store.pool()).await?.rows_affected() == 1;
        Ok(invented.filter(|_| is_made))
    }

    /// Gives `admin` this password, or else an invented one, and ends that user's sessions.
    pub async fn reset_first_user(&self, password: Option<String>) -> anyhow::Result<String> {
        let password = password.map_or_else(|| random_hex(10), Ok)?;
        let hash = passwords::hash(password.clone()).await?;
        let mut transaction = self.store.write().await?;
        let sql = "INSERT INTO users (username, password_hash) VALUES ($1, $2) ON CONFLICT (username) DO UPDATE SET password_hash = $2";
        sqlx::query(sql).bind(FIRST_USER).bind(hash).execute(&mut *transaction).await?;
        sqlx::query("DELETE FROM sessions WHERE username = $1").bind(FIRST_USER).execute(&mut *transaction).await?;
        audit::record(&mut transaction, "the command line", "reset password", FIRST_USER, None).await?;
        transaction.commit().await?;
        Ok(password)
    }

    pub(crate) async fn is_signed_in(&self, user: &User) -> sqlx::Result<bool> {
        let query = sqlx::query("SELECT 1 FROM sessions WHERE id = $1 AND username = $2 AND expires_at > $3");
        Ok(query
            .bind(&user.session)
            .bind(&user.name)
            .bind(time::now())
            .fetch_optional(self.store.pool())
            .await?
            .is_some())
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn cookie_token(headers: &HeaderMap) -> Option<&str> {
    let mut cookies =
        headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='))
}

fn cookie(token: &str, seconds: i64, request: &HeaderMap) -> Cookie {
    let secure = if request.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https") { "; Secure" } else { "" };
    [(SET_COOKIE, format!("{COOKIE_NAME}={token}; Path=/api; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"))]
}

impl FromRequestParts<Arc<Core>> for User {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, core: &Arc<Core>) -> ApiResult<Self> {
        let bearer = bearer_token(&parts.headers);
        let token = bearer.or_else(|| cookie_token(&parts.headers));
        let token =
            token.ok_or(ApiError::NotSignedIn("sign in at /api/v1/login, and send `Authorization: Bearer TOKEN`"))?;
        if bearer.is_none() && parts.method != Method::GET && !parts.headers.contains_key(CSRF_HEADER) {
            return Err(ApiError::Forbidden(format!(
                "a request that is signed in by cookie needs the header {CSRF_HEADER}"
            )));
        }
        let decoded =
            jsonwebtoken::decode::<Claims>(token, &core.identity.decoding, &Validation::new(Algorithm::HS256));
        match decoded.map(|token| Self { name: token.claims.sub, session: token.claims.jti, roles: Role::ALL.into() }) {
            Ok(user) if core.is_signed_in(&user).await? => Ok(user),
            _ => Err(ApiError::NotSignedIn("the token is not valid, or its session has ended; sign in again")),
        }
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(login)).routes(routes!(logout)).routes(routes!(session))
}

/// Sign in
#[utoipa::path(post, path = "/login", tag = "identity", security(()), request_body = Login, responses((status = OK, body = Token)))]
async fn login(
    State(core): State<Arc<Core>>,
    headers: HeaderMap,
    Body(login): Body<Login>,
) -> ApiResult<(Cookie, Json<Token>)> {
    let query = sqlx::query_scalar("SELECT password_hash FROM users WHERE username = $1");
    let stored: Option<String> = query.bind(storable(&login.username)).fetch_optional(core.store.pool()).await?;
    // A name that is nobody's may be a password typed in the wrong box.
    let actor = if stored.is_some() { &login.username } else { "an unknown name" };
    let turn = core.identity.hashing.acquire().await?;
    if !passwords::matches(login.password, stored).await {
        core.audit(actor, "fail to sign in", "", None).await?;
        return Err(ApiError::NotSignedIn("the name or the password is wrong"));
    }
    drop(turn);

    let (now, session) = (time::now(), random_hex(16)?);
    let expires_at = now + SESSION_SECONDS * MICROS_PER_SECOND;
    let mut transaction = core.store.write().await?;
    sqlx::query("DELETE FROM sessions WHERE expires_at < $1").bind(now).execute(&mut *transaction).await?;
    let insert = sqlx::query("INSERT INTO sessions (id, username, expires_at) VALUES ($1, $2, $3)");
    insert.bind(&session).bind(actor).bind(expires_at).execute(&mut *transaction).await?;
    audit::record(&mut transaction, actor, "sign in", "", None).await?;
    transaction.commit().await?;
    let claims = Claims { sub: actor.to_owned(), jti: session, exp: expires_at / MICROS_PER_SECOND };
    let token = jsonwebtoken::encode(&Header::default(), &claims, &core.identity.encoding)?;
    Ok((cookie(&token, SESSION_SECONDS, &headers), Json(Token { token })))
}

/// End this session
#[utoipa::path(post, path = "/logout", tag = "identity", responses((status = NO_CONTENT)))]
async fn logout(State(core): State<Arc<Core>>, user: User, headers: HeaderMap) -> ApiResult<(StatusCode, Cookie)> {
    sqlx::query("DELETE FROM sessions WHERE id = $1").bind(&user.session).execute(core.store.pool()).await?;
    Ok((StatusCode::NO_CONTENT, cookie("", 0, &headers)))
}

/// Who is signed in, if anyone
#[utoipa::path(get, path = "/session", tag = "identity", security(()), responses((status = OK, body = Session)))]
async fn session(State(core): State<Arc<Core>>, user: ApiResult<User>) -> ApiResult<Json<Session>> {
    let username = match user {
        Err(ApiError::NotSignedIn(_)) => None,
        other => Some(other?.name),
    };
    Ok(Json(Session { username, city: core.city.name(), simulated: core.city.simulated }))
}
