//! Passwords, kept only as Argon2id hashes, and the limit on guessing them.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use citypro_broker::blocking;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use tokio::sync::Semaphore;

use crate::error::{ApiError, ApiResult};
use crate::http::storable;
use crate::{Core, audit};

pub const FEWEST_CHARACTERS: usize = 12;
const MOST_GUESSES: i64 = 10;
/// Short, since anyone can use the limit to keep an operator from signing in.
const GUESSING_WINDOW: i64 = 300 * MICROS_PER_SECOND;

pub struct Checker {
    /// A name that is nobody's may be a password typed in the wrong box, so names are stored under a keyed hash.
    name_key: [u8; 32],
    /// A hash takes 19 MB and a core, so guesses queue.
    hashing: Semaphore,
}

impl Checker {
    pub fn new(name_key: [u8; 32]) -> Self {
        Self { name_key, hashing: Semaphore::new(2) }
    }
}

impl Core {
    /// A wrong guess is counted and audited. Neither the answer nor the limit tells whether the name is anybody's.
    pub(super) async fn is_password_of(&self, username: &str, password: String) -> ApiResult<bool> {
        let Checker { name_key, hashing } = &self.identity.passwords;
        let name_hash = blake3::keyed_hash(name_key, username.as_bytes()).to_string();
        count_guess(&self.store, &name_hash).await?;
        let sql = "SELECT CASE WHEN is_disabled = 0 THEN password_hash END FROM users WHERE username = $1";
        let found: Option<Option<String>> =
            sqlx::query_scalar(sql).bind(storable(username)).fetch_optional(self.store.pool()).await?;
        let actor = if found.is_some() { username } else { "an unknown name" };
        let turn = hashing.acquire().await?;
        let is_right = matches(password, found.flatten()).await;
        drop(turn);
        if is_right {
            let forget = sqlx::query("DELETE FROM password_guesses WHERE name_hash = $1").bind(name_hash);
            forget.execute(&mut *self.store.writer().await?).await?;
        } else {
            audit::record_alone(&self.store, actor, "fail to sign in", "with a password").await?;
        }
        Ok(is_right)
    }
}

/// Counted before it is checked, so that guesses made at the same time gain nothing.
async fn count_guess(store: &Store, name_hash: &str) -> ApiResult<()> {
    let now = time::now();
    let expire = sqlx::query("DELETE FROM password_guesses WHERE since < $1").bind(now - GUESSING_WINDOW);
    expire.execute(&mut *store.writer().await?).await?;
    let sql = "INSERT INTO password_guesses (name_hash, guesses, since) VALUES ($1, 1, $2)
               ON CONFLICT (name_hash) DO UPDATE SET guesses = password_guesses.guesses + 1 RETURNING guesses, since";
    let mut transaction = store.write().await?;
    let (guesses, since): (i64, i64) =
        sqlx::query_as(sql).bind(name_hash).bind(now).fetch_one(&mut *transaction).await?;
    transaction.commit().await?;
    if guesses > MOST_GUESSES {
        let seconds = (since + GUESSING_WINDOW - now) / MICROS_PER_SECOND + 1;
        return Err(ApiError::TooOften(format!("too many wrong passwords for this name; try again in {seconds} s")));
    }
    Ok(())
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
