//! Passwords, kept only as Argon2id hashes.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use citypro_runtime::blocking;
use tokio::sync::Semaphore;

use super::guesses::{Guess, Origin};
use crate::error::{ApiError, ApiResult};
use crate::http::storable;
use crate::{Core, audit};

pub const FEWEST_CHARACTERS: usize = 12;

/// A hash takes 19 MB and a core, so guesses queue.
pub struct Hashing(Semaphore);

impl Default for Hashing {
    fn default() -> Self {
        Self(Semaphore::new(2))
    }
}

impl Core {
    /// Nothing if it is wrong, which is audited. Neither the answer nor the limit tells whether the name is anybody's.
    pub(super) async fn try_password(
        &self,
        username: &str,
        password: String,
        origin: &Origin,
    ) -> ApiResult<Option<Guess>> {
        let guess = self.identity.guesses.count(&self.store, username, origin).await?;
        let sql = "SELECT CASE WHEN is_disabled = 0 THEN password_hash END FROM users WHERE username = $1";
        let found: Option<Option<String>> =
            sqlx::query_scalar(sql).bind(storable(username)).fetch_optional(self.store.pool()).await?;
        let actor = if found.is_some() { username } else { "an unknown name" };
        let turn = self.identity.hashing.0.acquire().await?;
        let is_right = matches(password, found.flatten()).await;
        drop(turn);
        if !is_right {
            audit::record_alone(&self.store, actor, "fail to sign in", "with a password").await?;
        }
        Ok(is_right.then_some(guess))
    }
}

/// For a password that someone has chosen.
pub async fn vet_and_hash(password: String) -> ApiResult<String> {
    if password.chars().count() < FEWEST_CHARACTERS {
        return Err(ApiError::invalid(format!("a password needs at least {FEWEST_CHARACTERS} characters")));
    }
    Ok(hash(password).await?)
}

pub async fn hash(password: String) -> anyhow::Result<String> {
    let hash =
        blocking(move || Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string())).await;
    hash.map_err(|error| anyhow::anyhow!("the password cannot be hashed: {error}"))
}

async fn matches(password: String, stored: Option<String>) -> bool {
    let Some(stored) = stored else {
        // The same work as for a user who exists, so that the time taken does not say who does.
        hash(password).await.ok();
        return false;
    };
    let verify = move || {
        PasswordHash::new(&stored)
            .is_ok_and(|hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok())
    };
    blocking(verify).await
}
