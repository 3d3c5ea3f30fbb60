//! Sends one feed's rows to its edge as the clock reaches them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use chrono::{DateTime, TimeDelta, Utc};
use reqwest::Client;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::feed::{self, Feed, Row};
use crate::simulation::Simulation;

const ROWS_PER_SEND: usize = 2000;
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(crate) fn now() -> DateTime<Utc> {
    SystemTime::now().into()
}

pub(crate) fn http_client() -> Result<Client> {
    // The client needs a provider even for plain HTTP. An error means that the process already has one.
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, and this client speaks no TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(Client::builder().no_proxy().tls_certs_only([]).build()?)
}

/// Ends only if the edge refuses the rows for good.
pub(crate) async fn provide(
    simulation: Arc<Simulation>,
    feed: Feed,
    address: SocketAddr,
    client: Client,
    mut from: DateTime<Utc>,
) -> Result<()> {
    let mut edge = Edge { feed, address, client, socket: None };
    loop {
        // A machine that wakes from days of sleep sends no more than a fresh start would.
        let span = from.max(now() - crate::HISTORY * 2)..from.max(now()) + TimeDelta::minutes(1);
        from = span.end;
        let simulation = Arc::clone(&simulation);
        let rows = tokio::task::spawn_blocking(move || simulation.rows(feed, span)).await?;
        let mut unsent = &rows[..];
        while let Some(next) = unsent.first() {
            sleep_until(next.time).await;
            let now = now();
            let (due, later) = unsent.split_at(unsent.partition_point(|row| row.time <= now).clamp(1, ROWS_PER_SEND));
            edge.deliver(due).await?;
            unsent = later;
        }
        sleep_until(from).await;
    }
}

async fn sleep_until(time: DateTime<Utc>) {
    if let Ok(wait) = (time - now()).to_std() {
        sleep(wait).await;
    }
}

struct Edge {
    feed: Feed,
    address: SocketAddr,
    client: Client,
    socket: Option<TcpStream>,
}

enum SendOutcome {
    Done,
    FailedForNow(String),
}

impl Edge {
    async fn deliver(&mut self, rows: &[Row]) -> Result<()> {
        loop {
            let delivery = if self.feed.is_sent_over_tcp() {
                self.write(rows)
                    .await
                    .map_or_else(|error| SendOutcome::FailedForNow(error.to_string()), |()| SendOutcome::Done)
            } else {
                self.post(rows).await?
            };
            match delivery {
                SendOutcome::Done => return Ok(()),
                SendOutcome::FailedForNow(cause) => tracing::debug!(feed = self.feed.name(), cause, "will send again"),
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn write(&mut self, rows: &[Row]) -> std::io::Result<()> {
        let (mut socket, text) = match self.socket.take() {
            Some(socket) => (socket, feed::lines(rows)),
            None => (TcpStream::connect(self.address).await?, self.feed.document(rows)),
        };
        socket.write_all(text.as_bytes()).await?;
        self.socket = Some(socket);
        Ok(())
    }

    async fn post(&self, rows: &[Row]) -> Result<SendOutcome> {
        let request = self.client.post(format!("http://{}/", self.address)).body(self.feed.document(rows));
        let reply = match request.send().await {
            Ok(reply) => reply,
            Err(error) => return Ok(SendOutcome::FailedForNow(error.to_string())),
        };
        let (status, text) = (reply.status(), reply.text().await.unwrap_or_default());
        if status.is_client_error() {
            bail!("the edge refused simulated rows of {} with {status}: {text}", self.feed.name());
        }
        Ok(if status.is_success() { SendOutcome::Done } else { SendOutcome::FailedForNow(text) })
    }
}
