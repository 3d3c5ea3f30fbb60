//! The limit on guessing passwords and codes.
//!
//! Guesses are counted by name and by where they come from, so that a guesser locks out only themselves. Guessers at
//! many addresses can lock a name out of new browsers, but never out of one in which it has signed in before.

use std::net::{IpAddr, Ipv6Addr};

use axum::http::HeaderMap;
use citypro_crypto::keys::SigningKey;
use citypro_crypto::random::random_hex;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::credentials::{Cookie, Kind, SetCookie, Signer};
use crate::db;
use crate::db::guesses::{GuessCount, GuessKey};
use crate::error::{Error, Result};

const MOST_FROM_ONE_ORIGIN: i64 = 10;
const MOST_FROM_ALL_ORIGINS: i64 = 100;
const WINDOW: i64 = 300 * MICROS_PER_SECOND;
/// A control room's console is shared by its shifts.
const MOST_NAMES_IN_A_BROWSER: usize = 50;
const BROWSER_COOKIE: Cookie = Cookie {
    name: "citypro_browser",
    kind: Kind { audience: "known browser", seconds: 365 * 86_400 },
    same_site: "Strict",
};

/// Where a guess comes from.
pub struct Origin {
    address: Option<IpAddr>,
    browser: Option<KnownBrowser>,
}

#[derive(Serialize, Deserialize)]
struct KnownBrowser {
    id: String,
    /// The hashes of those that have signed in there, latest first.
    names: Vec<String>,
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        Self { address: Some(address), browser: None }
    }
}

impl Origin {
    pub fn of_request(address: Option<IpAddr>, headers: &HeaderMap, signer: &Signer) -> Self {
        Self {
            address,
            browser: BROWSER_COOKIE.read(headers).and_then(|token| signer.open(BROWSER_COOKIE.kind, token)),
        }
    }

    fn key(&self, known_as: &str) -> String {
        let known = self.browser.as_ref().filter(|browser| browser.names.iter().any(|name| name == known_as));
        match (known, self.address.map(|address| address.to_canonical())) {
            (Some(browser), _) => format!("browser {}", browser.id),
            // One line is given a whole /64.
            (_, Some(IpAddr::V6(address))) => format!("address {}", Ipv6Addr::from_bits(address.to_bits() >> 64 << 64)),
            (_, Some(address)) => format!("address {address}"),
            (_, None) => "address unknown".into(),
        }
    }

    /// Has the browser remember that this name has signed in there.
    pub async fn remember(
        self,
        guesses: &Guesses,
        signer: &Signer,
        username: &str,
        request: &HeaderMap,
    ) -> anyhow::Result<SetCookie> {
        let name = guesses.known_as(username).await?;
        let mut browser = self.browser.unwrap_or(KnownBrowser { id: random_hex(8)?, names: Vec::new() });
        browser.names.retain(|other| *other != name);
        browser.names.insert(0, name);
        browser.names.truncate(MOST_NAMES_IN_A_BROWSER);
        Ok(BROWSER_COOKIE.set(&signer.sign(BROWSER_COOKIE.kind, &browser)?, request))
    }
}

pub struct Guesses {
    store: Store,
    /// A name that is nobody's may be a password typed in the wrong box, so names are stored under a keyed hash.
    name_key: [u8; 32],
}

/// It stays counted unless it succeeds in whole, so that a known password gives no more tries at the code.
pub struct Guess {
    store: Store,
    key: GuessKey,
}

impl Guesses {
    pub fn new(store: Store, key: &SigningKey) -> Self {
        Self { store, name_key: key.derive("CityPro guessed names 1") }
    }

    fn hash(&self, username: &str) -> String {
        blake3::keyed_hash(&self.name_key, username.as_bytes()).to_hex()[..16].to_owned()
    }

    /// It changes with the password, so that whoever knew an earlier one keeps no browser's allowance.
    async fn known_as(&self, username: &str) -> sqlx::Result<String> {
        let password = db::users::password(&self.store, username).await?.and_then(|stored| stored.hash);
        Ok(self.hash(&format!("{username}\n{}", password.unwrap_or_default())))
    }

    /// Counted before it is checked, so that guesses made at the same time gain nothing.
    pub async fn count(&self, username: &str, origin: &Origin) -> Result<Guess> {
        let now = time::now();
        let key = GuessKey { name_hash: self.hash(username), origin: origin.key(&self.known_as(username).await?) };
        // Either way, since the clock may have been set back.
        db::guesses::forget_outside(&self.store, now - WINDOW..=now + WINDOW).await?;
        let GuessCount { guesses, since } = db::guesses::add(&self.store, &key, now).await?;
        let is_besieged = db::guesses::total_from_like_origins(&self.store, &key, MOST_FROM_ONE_ORIGIN).await?
            > MOST_FROM_ALL_ORIGINS;
        if guesses > MOST_FROM_ONE_ORIGIN || is_besieged {
            let seconds = (since + WINDOW - now) / MICROS_PER_SECOND + 1;
            return Err(Error::TooOften(format!(
                "too many wrong tries for this name; try again in {seconds} s, or from a browser in which you have signed in before"
            )));
        }
        Ok(Guess { store: self.store.clone(), key })
    }

    pub async fn lift(&self, connection: &mut AnyConnection, username: &str) -> sqlx::Result<()> {
        db::guesses::forget_name(connection, &self.hash(username)).await
    }
}

impl Guess {
    /// For a right password with no code. Wrong codes that came before it stay counted.
    pub async fn take_back(self) -> sqlx::Result<()> {
        db::guesses::take_back_one(&self.store, &self.key).await
    }

    pub async fn succeed(self) -> sqlx::Result<()> {
        db::guesses::forget(&self.store, &self.key).await
    }
}
