//! The limit on guessing passwords and codes.
//!
//! Guesses are counted by name and by where they come from, so that a guesser locks out only themselves. Guessers at
//! many addresses can lock a name out of new browsers, but never out of one in which it has signed in before.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::credentials::{Cookie, Kind, SetCookie};
use crate::error::{ApiError, ApiResult};
use crate::http::storable;
use crate::{Core, random_hex};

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

impl FromRequestParts<Arc<Core>> for Origin {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, core: &Arc<Core>) -> Result<Self, Infallible> {
        let token = BROWSER_COOKIE.read(&request.headers);
        Ok(Self {
            address: request.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip()),
            browser: token.and_then(|token| core.identity.signer.open(BROWSER_COOKIE.kind, token)),
        })
    }
}

impl Origin {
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
    pub async fn remember(self, core: &Core, username: &str, request: &HeaderMap) -> anyhow::Result<SetCookie> {
        let name = core.identity.guesses.known_as(&core.store, username).await?;
        let mut browser = self.browser.unwrap_or(KnownBrowser { id: random_hex(8)?, names: Vec::new() });
        browser.names.retain(|other| *other != name);
        browser.names.insert(0, name);
        browser.names.truncate(MOST_NAMES_IN_A_BROWSER);
        Ok(BROWSER_COOKIE.set(&core.identity.signer.sign(BROWSER_COOKIE.kind, &browser)?, request))
    }
}

pub struct Guesses {
    /// A name that is nobody's may be a password typed in the wrong box, so names are stored under a keyed hash.
    pub name_key: [u8; 32],
}

/// It stays counted unless it succeeds in whole, so that a known password gives no more tries at the code.
pub struct Guess {
    name_hash: String,
    origin: String,
}

impl Guesses {
    fn hash(&self, username: &str) -> String {
        blake3::keyed_hash(&self.name_key, username.as_bytes()).to_hex()[..16].to_owned()
    }

    /// It changes with the password, so that whoever knew an earlier one keeps no browser's allowance.
    async fn known_as(&self, store: &Store, username: &str) -> sqlx::Result<String> {
        let query = sqlx::query_scalar("SELECT COALESCE(password_hash, '') FROM users WHERE username = $1")
            .bind(storable(username));
        let password: Option<String> = query.fetch_optional(store.pool()).await?;
        Ok(self.hash(&format!("{username}\n{}", password.unwrap_or_default())))
    }

    /// Counted before it is checked, so that guesses made at the same time gain nothing.
    pub async fn count(&self, store: &Store, username: &str, origin: &Origin) -> ApiResult<Guess> {
        let (now, name_hash) = (time::now(), self.hash(username));
        let guess = Guess { origin: origin.key(&self.known_as(store, username).await?), name_hash };
        // Either way, since the clock may have been set back.
        let expire = sqlx::query("DELETE FROM password_guesses WHERE since < $1 OR since > $2");
        expire.bind(now - WINDOW).bind(now + WINDOW).execute(&mut *store.writer().await?).await?;
        let sql = "INSERT INTO password_guesses (name_hash, origin, guesses, since) VALUES ($1, $2, 1, $3)
                   ON CONFLICT (name_hash, origin) DO UPDATE SET guesses = password_guesses.guesses + 1 RETURNING guesses, since";
        let mut transaction = store.write().await?;
        let upsert = sqlx::query_as(sql).bind(&guess.name_hash).bind(&guess.origin).bind(now);
        let (own, since): (i64, i64) = upsert.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        let sql = "SELECT CAST(COALESCE(SUM(CASE WHEN guesses > $2 THEN $2 ELSE guesses END), 0) AS BIGINT)
                   FROM password_guesses WHERE name_hash = $1 AND SUBSTR(origin, 1, 7) = SUBSTR($3, 1, 7)";
        let query = sqlx::query_scalar::<_, i64>(sql).bind(&guess.name_hash).bind(MOST_FROM_ONE_ORIGIN);
        // Addresses are counted together, and so are known browsers.
        let is_besieged = query.bind(&guess.origin).fetch_one(store.pool()).await? > MOST_FROM_ALL_ORIGINS;
        if own > MOST_FROM_ONE_ORIGIN || is_besieged {
            let seconds = (since + WINDOW - now) / MICROS_PER_SECOND + 1;
            return Err(ApiError::TooOften(format!(
                "too many wrong tries for this name; try again in {seconds} s, or from a browser in which you have signed in before"
            )));
        }
        Ok(guess)
    }

    pub async fn lift(&self, connection: &mut AnyConnection, username: &str) -> sqlx::Result<()> {
        let delete = sqlx::query("DELETE FROM password_guesses WHERE name_hash = $1").bind(self.hash(username));
        delete.execute(connection).await.map(drop)
    }
}

impl Guess {
    /// For a right password with no code. Wrong codes that came before it stay counted.
    pub async fn take_back(self, core: &Core) -> sqlx::Result<()> {
        let update =
            sqlx::query("UPDATE password_guesses SET guesses = guesses - 1 WHERE name_hash = $1 AND origin = $2");
        update.bind(self.name_hash).bind(self.origin).execute(&mut *core.store.writer().await?).await.map(drop)
    }

    pub async fn succeed(self, core: &Core) -> sqlx::Result<()> {
        let forget = sqlx::query("DELETE FROM password_guesses WHERE name_hash = $1 AND origin = $2");
        forget.bind(self.name_hash).bind(self.origin).execute(&mut *core.store.writer().await?).await.map(drop)
    }
}
