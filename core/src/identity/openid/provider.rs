//! The client's side of the authorisation code flow, with PKCE. The provider is asked afresh at each sign-in, so its
//! keys may rotate, and the core starts whether it is up or not.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use reqwest::header::CONTENT_TYPE;

use reqwest::{Client, RequestBuilder};
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use crate::outbound::{client_for, private_url};
use crate::random_hex;

const PATIENCE: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct OpenIdProvider {
    issuer: String,
    client_id: String,
    client_secret: String,
    callback: Url,
    http: Client,
}

/// The secrets of one sign-in.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    #[serde(default)]
    scopes_supported: Vec<String>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
}

/// Parsed one by one, since a set may hold kinds of key that are unknown here.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct IdClaims {
    sub: String,
    nonce: String,
    azp: Option<String>,
    /// A list, though some providers give a single group as a text.
    #[serde(default)]
    groups: serde_json::Value,
}

impl Attempt {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { state: random_hex(16)?, nonce: random_hex(16)?, verifier: random_hex(32)? })
    }
}

impl OpenIdProvider {
    /// `public_url` is where people's browsers find the core.
    pub fn new(issuer: &str, client_id: &str, client_secret: &str, public_url: &str) -> anyhow::Result<Self> {
        let http = client_for(&private_url(issuer)?, PATIENCE)?;
        Ok(Self {
            issuer: issuer.to_owned(),
            client_id: client_id.to_owned(),
            client_secret: client_secret.to_owned(),
            callback: private_url(public_url)?.join("/api/v1/openid/callback")?,
            http,
        })
    }

    pub(super) async fn authorization_url(&self, attempt: &Attempt) -> anyhow::Result<Url> {
        let metadata = self.discover().await?;
        let mut url = private_url(&metadata.authorization_endpoint)?;
        // A provider may refuse a scope that it does not know.
        let has_groups_scope = metadata.scopes_supported.iter().any(|scope| scope == "groups");
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("scope", if has_groups_scope { "openid groups" } else { "openid" }),
            ("client_id", &self.client_id),
            ("redirect_uri", self.callback.as_str()),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, attempt.verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Trades the code for the identity of whoever signed in, as `ISSUER#SUBJECT`, and their groups.
    pub(super) async fn identify(&self, attempt: &Attempt, code: &str) -> anyhow::Result<(String, Vec<String>)> {
        let metadata = self.discover().await?;
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", self.callback.as_str()),
            ("code_verifier", &attempt.verifier),
        ];
        let escaped = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        let exchange = (self.http.post(private_url(&metadata.token_endpoint)?))
            .basic_auth(escaped(&self.client_id), Some(escaped(&self.client_secret)))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish());
        let Tokens { id_token } = fetch(exchange).await.context("trading the code")?;
        let keys = fetch(self.http.get(private_url(&metadata.jwks_uri)?)).await.context("reading its keys")?;
        let claims = self.verify(&id_token, keys).context("the ID token")?;
        ensure!(claims.nonce == attempt.nonce, "the ID token is of another sign-in");
        ensure!(claims.azp.is_none_or(|party| party == self.client_id), "the ID token was given to another client");
        let groups = claims.groups.as_array().map_or(std::slice::from_ref(&claims.groups), Vec::as_slice);
        let groups = groups.iter().filter_map(|group| Some(group.as_str()?.to_owned())).collect();
        Ok((format!("{}#{}", self.issuer, claims.sub), groups))
    }

    fn verify(&self, token: &str, KeySet { keys }: KeySet) -> anyhow::Result<IdClaims> {
        let header = jsonwebtoken::decode_header(token)?;
        let mut keys = keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let key = keys.find(|key| header.kid.is_none() || key.common.key_id == header.kid);
        let key = DecodingKey::from_jwk(&key.context("its key is not among the provider's")?)?;
        ensure!(key.family() != AlgorithmFamily::Hmac, "its key is a published secret");
        let mut validation = Validation::new_for_family(key.family());
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.client_id]);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        Ok(jsonwebtoken::decode(token, &key, &validation)?.claims)
    }

    async fn discover(&self) -> anyhow::Result<Metadata> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let metadata: Metadata = fetch(self.http.get(&url)).await.context(url)?;
        ensure!(metadata.issuer == self.issuer, "it calls itself `{}`; give that as --openid-issuer", metadata.issuer);
        Ok(metadata)
    }
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> anyhow::Result<T> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_REPLY_BYTES, "the reply is over {MAX_REPLY_BYTES} bytes");
    }
    if !response.status().is_success() {
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let code = reply["error"].as_str().unwrap_or_default();
        bail!("it answered {} with the error `{:.64}`", response.status(), code.escape_debug().to_string());
    }
    Ok(serde_json::from_slice(&body)?)
}
