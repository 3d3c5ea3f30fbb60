//! What a client holds: signed JWTs, each good for one use, in a header or a cookie.

use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};
use citypro_model::time::{self, MICROS_PER_SECOND};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub type SetCookie = [(HeaderName, String); 1];

/// What a JWT is for. One kind is never accepted as another.
#[derive(Clone, Copy)]
pub struct Kind {
    pub audience: &'static str,
    pub seconds: u32,
}

/// A cookie that holds a JWT, and that no script can read.
pub struct Cookie {
    pub name: &'static str,
    pub kind: Kind,
    pub same_site: &'static str,
}

pub struct Signer {
    encoding: EncodingKey,
    decoding: DecodingKey,
}

#[derive(Serialize, Deserialize)]
struct Claims<T> {
    aud: String,
    exp: i64,
    #[serde(flatten)]
    content: T,
}

impl Signer {
    pub fn new(secret: &[u8]) -> anyhow::Result<Self> {
        Ok(Self { encoding: EncodingKey::from_secret(secret)?, decoding: DecodingKey::from_secret(secret)? })
    }

    pub fn sign(&self, kind: Kind, content: &impl Serialize) -> anyhow::Result<String> {
        let exp = time::now() / MICROS_PER_SECOND + i64::from(kind.seconds);
        let claims = Claims { aud: kind.audience.to_owned(), exp, content };
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.encoding)?)
    }

    /// Nothing if the token is forged, expired or of another kind.
    pub fn open<T: DeserializeOwned>(&self, kind: Kind, token: &str) -> Option<T> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_audience(&[kind.audience]);
        // The library would go by the system's clock, and sign everyone out when that jumps.
        validation.validate_exp = false;
        let Claims { exp, content, .. } =
            jsonwebtoken::decode::<Claims<T>>(token, &self.decoding, &validation).ok()?.claims;
        (time::now() / MICROS_PER_SECOND <= exp.saturating_add_unsigned(validation.leeway)).then_some(content)
    }
}

impl Cookie {
    pub fn read<'a>(&self, request: &'a HeaderMap) -> Option<&'a str> {
        let lines = request.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok());
        lines.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(self.name)?.strip_prefix('='))
    }

    /// An empty token removes the cookie.
    pub fn set(&self, token: &str, request: &HeaderMap) -> SetCookie {
        let Self { name, kind, same_site } = self;
        let seconds = if token.is_empty() { 0 } else { kind.seconds };
        let is_secure = request.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let secure = if is_secure { "; Secure" } else { "" };
        [(SET_COOKIE, format!("{name}={token}; Path=/api; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}"))]
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
