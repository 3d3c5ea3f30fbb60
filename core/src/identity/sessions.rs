//! Signing in and out. A program holds a short-lived token and refreshes it; a browser holds a cookie.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use citypro_model::api::{CODE_NEEDED, Login, Refresh, Session, SessionTokens};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::User;
use super::credentials::{Cookie, Kind, SetCookie};
use super::guesses::Origin;
use super::user::NOT_VALID;
use super::{Credential, accounts, api_tokens, second_factor};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};
use crate::{Core, audit, random_hex};

/// A session in use renews itself for this long, so that no screen goes dark in the middle of a shift.
const LONGEST_SECONDS: u32 = 7 * 86_400;
const LONGEST: i64 = LONGEST_SECONDS as i64 * MICROS_PER_SECOND;
const LONGEST_IDLE: i64 = 3600 * MICROS_PER_SECOND;
/// Use is noted no more often than this, so that reads seldom write.
const NOTE_USE_EVERY: i64 = 60 * MICROS_PER_SECOND;

const WRONG_PASSWORD: ApiError = ApiError::NotSignedIn("the name or the password is wrong");

pub const ACCESS: Kind = Kind { audience: "access", seconds: 15 * 60 };
const REFRESH: Kind = Kind { audience: "refresh", seconds: LONGEST_SECONDS };
pub const COOKIE: Cookie = Cookie {
    name: "citypro_session",
    kind: Kind { audience: "browser", seconds: LONGEST_SECONDS },
    same_site: "Strict",
};

#[derive(Serialize, Deserialize)]
pub struct SessionClaims {
    sub: String,
    pub sid: String,
    refreshes: i64,
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(login)).routes(routes!(refresh)).routes(routes!(logout)).routes(routes!(session))
}

/// `means` says how the user was recognised.
pub async fn start(core: &Core, username: &str, means: &str, lacks_second_factor: bool) -> ApiResult<SessionClaims> {
    let (now, id) = (time::now(), random_hex(16)?);
    let mut transaction = core.store.write().await?;
    sqlx::query("DELETE FROM sessions WHERE used_at < $1").bind(now - LONGEST_IDLE).execute(&mut *transaction).await?;
    let sql = "INSERT INTO sessions (id, username, refreshes, started_at, used_at, lacks_second_factor)
               VALUES ($1, $2, 0, $3, $3, $4)";
    let insert = sqlx::query(sql).bind(&id).bind(username).bind(now).bind(i64::from(lacks_second_factor));
    insert.execute(&mut *transaction).await?;
    audit::record(&mut transaction, username, "sign in", means, None).await?;
    transaction.commit().await?;
    Ok(SessionClaims { sub: username.to_owned(), sid: id, refreshes: 0 })
}

/// Renews a session that has not ended, and says whose it is and whether it began without a required second factor.
pub async fn resume(store: &Store, id: &str) -> sqlx::Result<Option<(String, bool)>> {
    let now = time::now();
    let sql = "SELECT username, used_at, lacks_second_factor FROM sessions WHERE id = $1 AND started_at > $2 AND used_at > $3";
    let query = sqlx::query_as::<_, (String, i64, i64)>(sql).bind(id).bind(now - LONGEST).bind(now - LONGEST_IDLE);
    let Some((username, used_at, lacks_second_factor)) = query.fetch_optional(store.pool()).await? else {
        return Ok(None);
    };
    if now - used_at > NOTE_USE_EVERY {
        sqlx::query("UPDATE sessions SET used_at = $2 WHERE id = $1")
            .bind(id)
            .bind(now)
            .execute(&mut *store.writer().await?)
            .await?;
    }
    Ok(Some((username, lacks_second_factor != 0)))
}

pub async fn end_all(connection: &mut AnyConnection, username: &str, except: Option<&str>) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM sessions WHERE username = $1 AND id <> $2");
    delete.bind(username).bind(except.unwrap_or_default()).execute(connection).await.map(drop)
}

/// The session ends even if the audit log cannot be written.
async fn end(core: &Core, id: &str, username: &str, action: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM sessions WHERE id = $1").bind(id).execute(&mut *core.store.writer().await?).await?;
    audit::record_alone(&core.store, username, action, "").await
}

impl Core {
    /// For a protocol that has only a name and a password. An API token serves as its owner's password.
    pub(crate) async fn sign_in_directly(
        &self,
        username: &str,
        password: String,
        peer: IpAddr,
        means: &str,
    ) -> ApiResult<Credential> {
        if password.starts_with(api_tokens::PREFIX) {
            let token = Credential::ApiToken { hash: api_tokens::hash(&password) };
            if User::load(self, &token).await?.is_some_and(|owner| owner.name == username) {
                return Ok(token);
            }
        }
        let guess = self.try_password(username, password, &peer.into()).await?.ok_or(WRONG_PASSWORD)?;
        let (has_second_factor, needs_one) = self.second_factor_of(username).await?;
        if has_second_factor || needs_one {
            return Err(ApiError::NotSignedIn(
                "this account needs a second factor, so give an API token as the password",
            ));
        }
        guess.succeed(self).await?;
        Ok(Credential::Session { id: start(self, username, means, false).await?.sid })
    }

    /// Whether the user has one, and whether they must.
    async fn second_factor_of(&self, username: &str) -> ApiResult<(bool, bool)> {
        let mut connection = self.store.pool().acquire().await?;
        let account = accounts::require(&mut connection, username).await?;
        Ok((account.has_second_factor, second_factor::is_required(&mut connection, &account).await?))
    }

    pub(crate) async fn sign_out_directly(&self, credential: &Credential) -> sqlx::Result<()> {
        match (credential, User::load(self, credential).await?) {
            (Credential::Session { id }, Some(user)) => end(self, id, &user.name, "sign out").await,
            _ => Ok(()),
        }
    }
}

impl SessionClaims {
    pub fn cookie(&self, core: &Core, request: &HeaderMap) -> anyhow::Result<SetCookie> {
        Ok(COOKIE.set(&core.identity.signer.sign(COOKIE.kind, self)?, request))
    }

    fn tokens(&self, core: &Core) -> anyhow::Result<Json<SessionTokens>> {
        let sign = |kind| core.identity.signer.sign(kind, self);
        Ok(Json(SessionTokens { token: sign(ACCESS)?, expires_in: ACCESS.seconds, refresh_token: sign(REFRESH)? }))
    }
}

/// Sign in. Too many wrong tries for one name from one place give a 429
#[utoipa::path(post, path = "/login", tag = "identity", security(()), request_body = Login,
    responses((status = OK, body = SessionTokens)))]
async fn login(
    State(core): State<Arc<Core>>,
    headers: HeaderMap,
    origin: Origin,
    Body(login): Body<Login>,
) -> ApiResult<impl IntoResponse> {
    // Else another site's form could sign a browser in as someone of its choosing.
    if headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site") {
        return Err(ApiError::Forbidden("a browser can sign in only from the dashboard's own page".into()));
    }
    let Login { username, password, code } = login;
    let guess = core.try_password(&username, password, &origin).await?.ok_or(WRONG_PASSWORD)?;
    let (has_second_factor, needs_one) = core.second_factor_of(&username).await?;
    if has_second_factor && !core.is_code_of(&username, &code.ok_or(ApiError::NotSignedIn(CODE_NEEDED))?).await? {
        return Err(ApiError::NotSignedIn(second_factor::WRONG_CODE));
    }
    guess.succeed(&core).await?;
    let means = if has_second_factor { "with a password and a second factor" } else { "with a password" };
    let session = start(&core, &username, means, needs_one && !has_second_factor).await?;
    let cookies = [session.cookie(&core, &headers)?, origin.remember(&core, &username, &headers).await?];
    Ok((AppendHeaders(cookies.concat()), session.tokens(&core)?))
}

/// Trade a refresh token for new tokens
#[utoipa::path(post, path = "/refresh", tag = "identity", security(()), request_body = Refresh,
    responses((status = OK, body = SessionTokens)))]
async fn refresh(State(core): State<Arc<Core>>, Body(request): Body<Refresh>) -> ApiResult<Json<SessionTokens>> {
    let session: SessionClaims = core.identity.signer.open(REFRESH, &request.refresh_token).ok_or(NOT_VALID)?;
    resume(&core.store, &session.sid).await?.ok_or(NOT_VALID)?;
    let spend = sqlx::query("UPDATE sessions SET refreshes = refreshes + 1 WHERE id = $1 AND refreshes = $2");
    if spend.bind(&session.sid).bind(session.refreshes).execute(&mut *core.store.writer().await?).await?.rows_affected()
        == 0
    {
        // Two parties hold this token, and there is no telling which is its owner.
        end(&core, &session.sid, &session.sub, "reuse a refresh token").await?;
        return Err(ApiError::NotSignedIn(
            "the refresh token was used before, so its session has ended; sign in again",
        ));
    }
    Ok(SessionClaims { refreshes: session.refreshes + 1, ..session }.tokens(&core)?)
}

/// End this session
#[utoipa::path(post, path = "/logout", tag = "identity", security(("token" = [])), responses((status = NO_CONTENT)))]
async fn logout(State(core): State<Arc<Core>>, user: User, headers: HeaderMap) -> ApiResult<(StatusCode, SetCookie)> {
    end(&core, user.require_session()?, &user.name, "sign out").await?;
    Ok((StatusCode::NO_CONTENT, COOKIE.set("", &headers)))
}

/// Who is signed in, if anyone
#[utoipa::path(get, path = "/session", tag = "identity", security(()), responses((status = OK, body = Session)))]
async fn session(State(core): State<Arc<Core>>, user: ApiResult<User>, headers: HeaderMap) -> ApiResult<Json<Session>> {
    let user = match user {
        Err(ApiError::NotSignedIn(_)) => None,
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
        city: core.city.name(),
        simulated: core.city.simulated,
        offers_openid: core.identity.openid.get().is_some(),
        refusal: super::openid::refusal(&core, &headers),
    }))
}
