//! How signed bytes reach the core. The edge opens the only connection, outward.

use anyhow::{Context, anyhow, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::BrokerError;
use citypro_model::api::ErrorBody;
use citypro_model::link::LinkRoute;
use reqwest::{Certificate, Client, StatusCode, Url};

use crate::sources::web;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// The core does not know the edge's key or token.
    #[error("{0}")]
    NotTrusted(String),
    #[error("{0}")]
    Failed(String),
}

impl From<LinkError> for BrokerError {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::NotTrusted(_) => Self::Refused(error.into()),
            LinkError::Failed(_) => Self::Unavailable(error.into()),
        }
    }
}

#[async_trait]
pub trait Transport: Send + Sync {
    async fn post(&self, route: &LinkRoute, body: Bytes) -> Result<Bytes, LinkError>;

    /// The core's URL, and the authorities that are trusted for it, if another process could use them.
    fn whereabouts(&self) -> Option<(String, Option<String>)> {
        None
    }
}

pub struct HttpTransport {
    core: String,
    authorities: Option<String>,
    /// Speaks HTTP/1.1, so requests that overlap have a connection each, and an alert never queues behind a batch.
    client: Client,
}

impl HttpTransport {
    pub fn new(core: &str, authorities: Option<String>) -> anyhow::Result<Self> {
        let url = Url::parse(core).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url
            .ok_or_else(|| anyhow!("{core:?} is not the core's address; write it like https://citypro.example.org"))?;
        ensure!(
            url.scheme() == "https" || web::is_local(&url),
            "{core} is on another machine, so it must be reached by https://"
        );
        let mut client = web::client_builder(&url);
        if let Some(pem) = &authorities {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
            client = client.tls_certs_only(certificates.context("the authorities' file has no PEM certificate")?);
        }
        Ok(Self { core: url.as_str().trim_end_matches('/').to_owned(), authorities, client: client.build()? })
    }

    /// A `POST` to a route of the core's API.
    pub fn request(&self, route: &str) -> reqwest::RequestBuilder {
        self.client.post(format!("{}/api/v1/{route}", self.core))
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn post(&self, route: &LinkRoute, body: Bytes) -> Result<Bytes, LinkError> {
        let failed = |error: anyhow::Error| {
            let cause = error.root_cause().to_string();
            // How rustls reports a reply in plain HTTP.
            let hint = if cause.contains("InvalidContentType") { "; it does not speak TLS on that port" } else { "" };
            LinkError::Failed(format!("{}: {cause}{hint}", self.core))
        };
        let request = self.request(&format!("link/{route}")).body(body);
        let response = request.send().await.map_err(|error| failed(error.into()))?;
        let status = response.status();
        let body = web::read_body(response).await.map_err(failed)?;
        let cause =
            || serde_json::from_slice::<ErrorBody>(&body).map_or_else(|_| status.to_string(), |body| body.error);
        match status {
            _ if status.is_success() => Ok(body.into()),
            StatusCode::UNAUTHORIZED => Err(LinkError::NotTrusted(format!("{}: {}", self.core, cause()))),
            _ => Err(failed(anyhow!(cause()))),
        }
    }

    fn whereabouts(&self) -> Option<(String, Option<String>)> {
        Some((self.core.clone(), self.authorities.clone()))
    }
}
