//! Passwords, kept only as Argon2id hashes.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use citypro_broker::blocking;

pub async fn hash(password: String) -> anyhow::Result<String> {
    let hash =
        blocking(move || Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string())).await;
    hash.map_err(|error| anyhow::anyhow!("the password cannot be hashed: {error}"))
}

pub async fn matches(password: String, stored: Option<String>) -> bool {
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
