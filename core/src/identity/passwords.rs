//! Passwords, kept only as Argon2id hashes.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use citypro_runtime::blocking;
use tokio::sync::Semaphore;

use crate::error::{Error, Result};

pub const FEWEST_CHARACTERS: usize = 12;

/// A hash takes 19 MB and a core, so guesses queue.
pub struct Hashing(Semaphore);

impl Default for Hashing {
    fn default() -> Self {
        Self(Semaphore::new(2))
    }
}

impl Hashing {
    pub async fn matches(&self, password: String, stored: Option<String>) -> bool {
        let _permit = self.0.acquire().await;
        matches(password, stored).await
    }
}

/// For a password that someone has chosen.
pub async fn vet_and_hash(password: String) -> Result<String> {
    if password.chars().count() < FEWEST_CHARACTERS {
        return Err(Error::invalid(format!("a password needs at least {FEWEST_CHARACTERS} characters")));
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
