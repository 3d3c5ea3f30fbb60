//! Sessions, and the tokens and cookies that name them.

use axum::http::HeaderMap;
use citypro_crypto::random::random_hex;
use citypro_model::api::SessionTokens;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use serde::{Deserialize, Serialize};

use super::credentials::{Cookie, Kind, SetCookie, Signer};
use crate::db::sessions::StoredSession;
use crate::error::{Error, Result};
use crate::{audit, db};

/// A session in use renews itself for this long, so that no screen goes dark in the middle of a shift.
const LONGEST_SECONDS: u32 = 7 * 86_400;
const LONGEST: i64 = LONGEST_SECONDS as i64 * MICROS_PER_SECOND;
const LONGEST_IDLE: i64 = 3600 * MICROS_PER_SECOND;
/// Use is noted no more often than this, so that reads seldom write.
const NOTE_USE_EVERY: i64 = 60 * MICROS_PER_SECOND;

pub const NOT_VALID: Error =
    Error::NotSignedIn("the token is not valid, has expired, or its session has ended; sign in again");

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

/// `means` says how the user was recognised.
pub async fn start(store: &Store, username: &str, means: &str, lacks_second_factor: bool) -> Result<SessionClaims> {
    let (now, id) = (time::now(), random_hex(16)?);
    let mut transaction = store.write().await?;
    db::sessions::end_idle(&mut transaction, now - LONGEST_IDLE).await?;
    let session = StoredSession { username: username.to_owned(), used_at: now, lacks_second_factor };
    db::sessions::add(&mut transaction, &id, &session).await?;
    audit::record(&mut transaction, username, "sign in", means, None).await?;
    transaction.commit().await?;
    Ok(SessionClaims { sub: username.to_owned(), sid: id, refreshes: 0 })
}

/// Renews a session that has not ended.
pub async fn resume(store: &Store, id: &str) -> sqlx::Result<Option<StoredSession>> {
    let now = time::now();
    let session = db::sessions::find(store, id, now - LONGEST, now - LONGEST_IDLE).await?;
    if session.as_ref().is_some_and(|session| now - session.used_at > NOTE_USE_EVERY) {
        db::sessions::note_use(store, id, now).await?;
    }
    Ok(session)
}

pub async fn refresh(store: &Store, signer: &Signer, token: &str) -> Result<SessionClaims> {
    let session: SessionClaims = signer.open(REFRESH, token).ok_or(NOT_VALID)?;
    resume(store, &session.sid).await?.ok_or(NOT_VALID)?;
    if !db::sessions::refresh(store, &session.sid, session.refreshes).await? {
        // Two parties hold this token, and there is no telling which is its owner.
        end(store, &session.sid, &session.sub, "reuse a refresh token").await?;
        return Err(Error::NotSignedIn("the refresh token was used before, so its session has ended; sign in again"));
    }
    Ok(SessionClaims { refreshes: session.refreshes + 1, ..session })
}

/// The session ends even if the audit log cannot be written.
pub async fn end(store: &Store, id: &str, username: &str, action: &str) -> sqlx::Result<()> {
    db::sessions::end(store, id).await?;
    audit::record_alone(store, username, action, "").await
}

impl SessionClaims {
    pub fn cookie(&self, signer: &Signer, request: &HeaderMap) -> anyhow::Result<SetCookie> {
        Ok(COOKIE.set(&signer.sign(COOKIE.kind, self)?, request))
    }

    pub fn tokens(&self, signer: &Signer) -> anyhow::Result<SessionTokens> {
        let sign = |kind| signer.sign(kind, self);
        Ok(SessionTokens { token: sign(ACCESS)?, expires_in: ACCESS.seconds, refresh_token: sign(REFRESH)? })
    }
}
