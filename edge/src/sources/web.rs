//! Requests that the edge makes.

use std::time::Duration;

use anyhow::ensure;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Response, Url};

pub const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_REDIRECTS: usize = 5;

/// A client that keeps to `url`'s server, since its requests may carry credentials.
pub fn client_builder(url: &Url) -> ClientBuilder {
    citypro_crypto::tls::choose_provider();
    let origin = url.origin();
    let redirects = Policy::custom(move |redirect| match redirect.url().origin() {
        other if other != origin => {
            let message =
                format!("it redirects to {}; if that is to be trusted, name it instead", other.ascii_serialization());
            redirect.error(message)
        }
        _ if redirect.previous().len() > MAX_REDIRECTS => redirect.error("it redirects without end"),
        _ => redirect.follow(),
    });
    let builder = Client::builder().user_agent(concat!("citypro/", env!("CARGO_PKG_VERSION"))).redirect(redirects);
    let builder = builder.connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(120));
    if is_local(url) { builder.no_proxy() } else { builder }
}

pub fn web_client(url: &Url) -> anyhow::Result<Client> {
    Ok(client_builder(url).build()?)
}

/// Old guides to OpenSSL make such certificates, and rustls says only `UnsupportedCertVersion`.
pub fn with_certificate_remedy(error: anyhow::Error) -> anyhow::Error {
    if !format!("{error:#}").contains("UnsupportedCertVersion") {
        return error;
    }
    anyhow::anyhow!(
        "the server's certificate is of X.509 version 1, which cannot be used; have it issued again as version 3, \
         as `openssl req -x509 -addext subjectAltName=DNS:HOST` does"
    )
}

pub fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(citypro_model::host::is_loopback)
}

pub async fn read_body(mut response: Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        ensure!(
            body.len() + piece.len() <= MAX_REPLY_BYTES,
            "the reply is over the limit of {} MiB",
            MAX_REPLY_BYTES >> 20
        );
        body.extend(piece);
    }
    Ok(body)
}
