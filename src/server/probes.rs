//! `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::header::{AUTHORIZATION, FORWARDED};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use citypro_telemetry::{exposition, stage_latencies};
use futures::future::join_all;

use super::Tier;

/// Metrics name feeds, rules and edges, so they are not for everyone who can reach the server.
#[derive(Clone, Copy)]
pub enum MetricsAccess {
    /// Its hash, since hashes compare in constant time.
    Token(blake3::Hash),
    ThisMachine,
    Nobody,
}

impl MetricsAccess {
    pub fn new(token: Option<&str>, is_behind_proxy: bool) -> Self {
        match token.filter(|token| !token.is_empty()) {
            Some(token) => Self::Token(blake3::hash(format!("Bearer {token}").as_bytes())),
            None if is_behind_proxy => Self::Nobody,
            None => Self::ThisMachine,
        }
    }

    fn admits(self, peer: SocketAddr, headers: &HeaderMap) -> bool {
        let is_forwarded = headers.contains_key(FORWARDED) || headers.contains_key("x-forwarded-for");
        match self {
            Self::Token(token) => {
                headers.get(AUTHORIZATION).is_some_and(|given| blake3::hash(given.as_bytes()) == token)
            }
            Self::ThisMachine => peer.ip().to_canonical().is_loopback() && !is_forwarded,
            Self::Nobody => false,
        }
    }
}

pub fn routes(tiers: Arc<[Arc<dyn Tier>]>, access: MetricsAccess) -> Router {
    let measured = tiers.clone();
    let readiness = move || async move {
        match join_all(tiers.iter().map(|tier| tier.is_ready())).await.contains(&false) {
            true => (StatusCode::SERVICE_UNAVAILABLE, "the database cannot be reached, or rows cannot be stored\n"),
            false => (StatusCode::OK, "ready\n"),
        }
    };
    let metrics = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, headers: HeaderMap| async move {
        if !access.admits(peer, &headers) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "give the server a --metrics-token, and send it as a bearer token\n",
            ));
        }
        Ok(exposition(join_all(measured.iter().map(|tier| tier.metrics())).await.concat()) + &stage_latencies())
    };
    Router::new().route("/healthz", get("alive\n")).route("/readyz", get(readiness)).route("/metrics", get(metrics))
}
