//! Calls from the core to other servers.

use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Client;
use reqwest::redirect::Policy;
use url::Url;

/// A URL whose traffic nobody else can read.
pub fn private_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).with_context(|| format!("{text:?} is not a URL"))?;
    let is_private = url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url));
    ensure!(is_private, "{text:?} must begin with https://, since it is not on this machine");
    Ok(url)
}

/// It follows no redirect, so what it sends goes only where it was meant to.
pub fn client_for(url: &Url, timeout: Duration) -> reqwest::Result<Client> {
    let builder = Client::builder().redirect(Policy::none()).timeout(timeout);
    if is_loopback(url) { builder.no_proxy() } else { builder }.build()
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(citypro_model::host::is_loopback)
}
