//! Rows that are posted. A 2xx reply means that they are on disk.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use async_trait::async_trait;
use bytes::Bytes;
use citypro_model::source::Listening;
use citypro_runtime::blocking;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, ORIGIN, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};

use super::Source;
use super::body_budget::{BodyBudget, MAX_BODY_BYTES, Unread};
use super::listener::{GREETING_TIMEOUT, Listener};
use super::pulse::Pulse;
use crate::delivery::{Delivery, NotSaved, Receipt};
use crate::feed::Feed;

const REFUSALS_IN_A_REPLY: usize = 20;
const BUSY: &str =
    "HTTP/1.1 503 Too many connections\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

type Reply = (StatusCode, Value);

pub struct Http {
    listener: Listener,
    budget: BodyBudget,
}

impl Http {
    pub fn open(settings: &Listening, folder: &Path) -> anyhow::Result<Self> {
        ensure!(!settings.acknowledge, "`acknowledge` is for TCP; over HTTP, every reply is an acknowledgement");
        Ok(Self { listener: Listener::bind(settings, folder)?, budget: BodyBudget::new() })
    }

    fn screen(&self, request: &Request<Incoming>) -> Result<(), Reply> {
        let authorization = request.headers().get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        if !self.listener.admits(authorization) {
            Err(failure(StatusCode::UNAUTHORIZED, "send this feed's token, as `Authorization: Bearer TOKEN`"))
        } else if request.headers().contains_key(ORIGIN) && !self.listener.wants_token() {
            // Any page that is open in a browser on this machine can post to loopback.
            Err(failure(StatusCode::FORBIDDEN, "a web page may post rows only to a source that has a token"))
        } else if request.uri().path() != "/" {
            Err(failure(StatusCode::NOT_FOUND, "POST rows to /"))
        } else if request.method() != Method::POST {
            Err(failure(StatusCode::METHOD_NOT_ALLOWED, "POST rows to /"))
        } else if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
            Err(too_large())
        } else {
            Ok(())
        }
    }

    async fn take(
        &self,
        request: Request<Incoming>,
        peer: SocketAddr,
        feed: &Arc<Feed>,
        pulse: &Pulse,
    ) -> Result<Reply, Reply> {
        self.screen(&request)?;
        let request_key = request.headers().get("idempotency-key").cloned();
        // The feed's time waits for rows that are on their way, but not for a sender that has stalled.
        let mut share = self.budget.read(request.into_body(), pulse.arriving()).await.map_err(explain)?;
        let _arriving = pulse.arriving();
        let (body, reading) = (std::mem::take(&mut share.bytes), feed.clone());
        let delivery = blocking(move || {
            let (contract, input) = (reading.contract(), format!("the request from {}", peer.ip()));
            let mut delivery = Delivery::read(contract, &input, &body, reading.previous_time())?;
            let is_lone_header =
                delivery.received() == 0 && body.contains(&b',') && !body.contains(&b'\n') && !body.ends_with(b"}");
            ensure!(
                !is_lone_header,
                "the body is one line, taken for a header, so it has no rows; with curl, use --data-binary"
            );
            if let Some(key) = request_key {
                delivery.identify_by_values(reading.value_hashes(&delivery.rows)?, key.as_bytes(), &mut HashMap::new());
            }
            anyhow::Ok(delivery)
        });
        let delivery = delivery.await.map_err(|error| failure(StatusCode::BAD_REQUEST, error))?;
        let receipt = feed.offer(Arc::new(delivery)).await.map_err(|cause| {
            pulse.expect_more();
            if let NotSaved::Failed(error) = &cause {
                tracing::error!("rows of `{}` cannot be saved: {error:#}", feed.name());
            }
            failure(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}; nothing was saved, so send it again"))
        })?;
        pulse.saved(&receipt);
        Ok(account_for(&receipt))
    }
}

#[async_trait]
impl Source for Http {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let pulse = &Pulse::new(feed);
        // Senders come and go with each request, so listening is as connected as this source gets.
        let _listening = pulse.connected();
        let serving = self.listener.serve(BUSY, |connection, peer| async move {
            let service = service_fn(|request| async move {
                Ok::<_, Infallible>(respond(self.take(request, peer, feed, pulse).await.unwrap_or_else(|reply| reply)))
            });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT);
            // A connection that breaks has had no reply, so its sender knows to try again.
            server.serve_connection(TokioIo::new(connection), service).await.ok();
        });
        tokio::try_join!(serving, pulse.beat()).map(drop)
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.listener.address)
    }
}

fn explain(unread: Unread) -> Reply {
    match unread {
        Unread::TooLarge => too_large(),
        Unread::Broken(error) => failure(StatusCode::BAD_REQUEST, error),
        Unread::TimedOut => failure(
            StatusCode::REQUEST_TIMEOUT,
            "the body stopped for 30 s, or took over 5 minutes to arrive; send smaller ones",
        ),
        Unread::Displaced => failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "the body came too slowly while others were waiting; nothing was saved, so send it again",
        ),
    }
}

fn account_for(Receipt { tally, refused, missing_fields, .. }: &Receipt) -> Reply {
    let refusals = refused.iter().take(REFUSALS_IN_A_REPLY);
    let refusals =
        refusals.map(|refusal| json!({ "line": refusal.line, "field": refusal.field, "reason": refusal.reason }));
    let mut body = json!(tally);
    body["refusals"] = refusals.collect();
    if !missing_fields.is_empty() {
        body["warnings"] = missing_fields.iter().map(ToString::to_string).collect();
    }
    if tally.received > 0 && tally.refused - tally.filtered == tally.received {
        body["error"] = "every row was refused".into();
        return (StatusCode::UNPROCESSABLE_ENTITY, body);
    }
    (StatusCode::OK, body)
}

fn too_large() -> Reply {
    failure(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {} MiB; split it", MAX_BODY_BYTES >> 20),
    )
}

fn failure(status: StatusCode, cause: impl ToString) -> Reply {
    (status, json!({ "error": cause.to_string() }))
}

fn respond((status, body): Reply) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(format!("{body}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
