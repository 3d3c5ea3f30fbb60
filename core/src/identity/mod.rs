//! People: who they are, and what they may do.
//!
//! A credential names a session or an API token, and carries no rights. Those are read from the store at each request,
//! and while a stream is open, so that every change to them takes effect at once.

mod access;
mod accounts;
mod administration;
mod api_tokens;
mod credentials;
mod first_user;
mod grants;
mod groups;
mod guesses;
mod openid;
mod passwords;
mod second_factor;
mod sessions;
mod user;

use std::sync::OnceLock;

use citypro_crypto::keys::SigningKey;

use crate::http::Routes;
pub use citypro_model::api::Role;

pub use self::access::AccessRules;
pub use self::accounts::{all as all_accounts, appoint, find as find_account, require as require_account};
pub use self::api_tokens::hash as token_hash;
pub use self::first_user::FIRST_USER;
pub use self::grants::give as give_grant;
pub use self::openid::OpenIdProvider;
pub use self::second_factor::{is_required_of_all, require_of_all};
pub use self::user::{Credential, User};

pub struct Identity {
    signer: credentials::Signer,
    hashing: passwords::Hashing,
    guesses: guesses::Guesses,
    openid: OnceLock<OpenIdProvider>,
}

impl Identity {
    pub fn new(key: &SigningKey) -> anyhow::Result<Self> {
        Ok(Self {
            signer: credentials::Signer::new(&key.derive("CityPro tokens 1"))?,
            hashing: passwords::Hashing::default(),
            guesses: guesses::Guesses { name_key: key.derive("CityPro guessed names 1") },
            openid: OnceLock::new(),
        })
    }
}

pub fn routes() -> Routes {
    let routes = [
        administration::routes(),
        api_tokens::routes(),
        grants::routes(),
        groups::routes(),
        openid::routes(),
        second_factor::routes(),
    ];
    routes.into_iter().fold(sessions::routes(), Routes::merge)
}
