//! The client's side of the authorisation code flow, with PKCE. The provider is asked afresh at each sign-in, so its
//! keys may rotate, and the core starts whether it is up or not.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use chrono::TimeDelta;
use citypro_model::time::{self, instant};
use futures::future::BoxFuture;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreIdTokenVerifier, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl, Nonce, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RequestTokenError, TokenResponse,
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::Result;
use crate::outbound::{client_for, private_url};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// How far the provider's clock may be behind the core's.
const CLOCK_TOLERANCE: TimeDelta = TimeDelta::minutes(1);

pub struct OpenIdProvider {
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: ClientSecret,
    callback: RedirectUrl,
    http: PrivateClient,
}

/// The secrets of one sign-in.
#[derive(Serialize, Deserialize)]
pub struct OpenIdAttempt {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
}

pub struct OpenIdUser {
    /// `ISSUER#SUBJECT`.
    pub identity: String,
    pub groups: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct GroupClaims {
    /// A list, though some providers give a single group as a text.
    #[serde(default)]
    groups: serde_json::Value,
}

impl AdditionalClaims for GroupClaims {}

type TokenWithGroups =
    IdToken<GroupClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;
type DiscoveredClient =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// The provider names its own endpoints, so this checks that each is private.
struct PrivateClient(reqwest::Client);

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct CallError(anyhow::Error);

impl OpenIdAttempt {
    pub fn has_state(&self, state: &str) -> bool {
        self.state.secret() == state
    }
}

impl OpenIdProvider {
    /// `public_url` is where people's browsers find the core.
    pub fn new(issuer: &str, client_id: &str, client_secret: &str, public_url: &str) -> anyhow::Result<Self> {
        Ok(Self {
            http: PrivateClient(client_for(&private_url(issuer)?, TIMEOUT)?),
            issuer: IssuerUrl::new(issuer.to_owned())?,
            client_id: ClientId::new(client_id.to_owned()),
            client_secret: ClientSecret::new(client_secret.to_owned()),
            callback: RedirectUrl::from_url(private_url(public_url)?.join("/api/v1/openid/callback")?),
        })
    }

    /// Gives where to send the browser, and what it must bring back.
    pub(crate) async fn begin(&self) -> anyhow::Result<(Url, OpenIdAttempt)> {
        let metadata = self.discover().await?;
        // A provider may refuse a scope that it does not know.
        let groups =
            metadata.scopes_supported().into_iter().flatten().find(|scope| scope.as_str() == "groups").cloned();
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let client = self.client(metadata);
        let request =
            client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
        let (url, state, nonce) = request.add_scopes(groups).set_pkce_challenge(challenge).url();
        Ok((private_url(url.as_str())?, OpenIdAttempt { state, nonce, verifier }))
    }

    /// Trades the code for the word of who has signed in.
    pub(crate) async fn identify(&self, attempt: OpenIdAttempt, code: String) -> anyhow::Result<OpenIdUser> {
        let metadata = self.discover().await?;
        // As for a public client, so that only the provider's own keys can sign, and no shared secret.
        let verifier = CoreIdTokenVerifier::new_public_client(
            self.client_id.clone(),
            self.issuer.clone(),
            metadata.jwks().clone(),
        );
        let client = self.client(metadata);
        let exchange = client.exchange_code(AuthorizationCode::new(code))?.set_pkce_verifier(attempt.verifier);
        let tokens = exchange.request_async(&self.http).await.map_err(|error| match error {
            // Its description may echo the code.
            RequestTokenError::ServerResponse(refusal) => anyhow!("it answered {:.64}", refusal.error().as_ref()),
            other => other.into(),
        });
        let tokens = tokens.context("trading the code")?;
        let token: TokenWithGroups = tokens.id_token().context("it gave no ID token")?.to_string().parse()?;

        let verifier = verifier
            .allow_any_alg()
            .set_other_audience_verifier_fn(|_| true)
            .set_time_fn(|| instant(time::now()) - CLOCK_TOLERANCE);
        let claims = token.claims(&verifier, &attempt.nonce).context("the ID token")?;
        ensure!(
            claims.authorized_party().is_none_or(|party| *party == self.client_id),
            "the ID token was given to another client"
        );
        let groups = &claims.additional_claims().groups;
        let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
        Ok(OpenIdUser {
            identity: format!("{}#{}", self.issuer.as_str(), claims.subject().as_str()),
            groups: groups.iter().filter_map(|group| Some(group.as_str()?.to_owned())).collect(),
        })
    }

    async fn discover(&self) -> anyhow::Result<CoreProviderMetadata> {
        let discovery = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.http).await;
        discovery.context("reading the description of --openid-issuer")
    }

    fn client(&self, metadata: CoreProviderMetadata) -> DiscoveredClient {
        let client =
            CoreClient::from_provider_metadata(metadata, self.client_id.clone(), Some(self.client_secret.clone()));
        client.set_redirect_uri(self.callback.clone())
    }
}

impl<'c> AsyncHttpClient<'c> for PrivateClient {
    type Error = CallError;
    type Future = BoxFuture<'c, Result<HttpResponse, CallError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let calling = async move {
            private_url(&request.uri().to_string())?;
            let mut response = self.0.execute(request.try_into()?).await?;
            let mut reply = HttpResponse::default();
            // Without its headers, since some providers give their JSON another content type.
            *reply.status_mut() = response.status();
            while let Some(chunk) = response.chunk().await? {
                reply.body_mut().extend(chunk);
                ensure!(reply.body().len() <= MAX_REPLY_BYTES, "the reply is over {MAX_REPLY_BYTES} bytes");
            }
            Ok(reply)
        };
        Box::pin(async { calling.await.map_err(CallError) })
    }
}
