//! Several cores behind one address. They share a database, Kafka, storage and an identity key.
//!
//! Every core serves requests, and one at a time stores what the broker carries. An edge may reach any of them, so the
//! one that it reaches passes its polls and answers on to the others, as the edge signed them.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use citypro_crypto::random::random_hex;
use citypro_runtime::retry::Backoff;
use citypro_store::{Store, leases};
use futures::future::select_ok;
use reqwest::Client;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::outbound;

/// Followed by a core's URL. Its holder is the core's public key.
const CORE: &str = "core ";
const STORING: &str = "storing";
const LEASE: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Longer than a poll waits.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Before a route, it says that the request has been passed on once, and goes no further.
pub const PASSED_ON: &str = "passed-on/";

pub struct Peers {
    store: Store,
    public_key: String,
    stop: CancellationToken,
    /// Empty for a core that works alone.
    membership: OnceLock<Membership>,
}

struct Membership {
    own_url: String,
    client: Client,
    others: watch::Sender<Vec<String>>,
}

/// Starts the id of each question that the core at `url` asks.
fn mark(url: &str) -> String {
    blake3::hash(url.as_bytes()).to_hex()[..8].to_owned()
}

/// Whether one of these cores asked the question.
pub fn is_asked_by(cores: &[String], question: &str) -> bool {
    cores.iter().any(|url| question.starts_with(&mark(url)))
}

impl Peers {
    pub fn new(store: Store, public_key: String, stop: CancellationToken) -> Self {
        Self { store, public_key, stop, membership: OnceLock::new() }
    }

    /// Has this core work beside others, which reach it at `url`. It must come before [`Self::while_leading`].
    pub async fn join(&self, url: &Url) -> anyhow::Result<()> {
        let cores = leases::standing(&mut *self.store.reader().await?, CORE).await?;
        for (other, key) in cores {
            ensure!(key == self.public_key, "the core at {other} has another identity; copy its identity.v1.key here");
        }
        let (own_url, client) = (url.as_str().trim_end_matches('/').to_owned(), outbound::client_for(url, TIMEOUT)?);
        self.membership.get_or_init(|| Membership { own_url, client, others: watch::Sender::default() });
        self.renew_leases().await.map(drop)
    }

    /// Gives whether this core is the one that stores.
    async fn renew_leases(&self) -> anyhow::Result<bool> {
        let Some(Membership { own_url, .. }) = self.membership.get() else { return Ok(true) };
        self.other_cores().await?;
        let mut connection = self.store.reader().await?;
        leases::hold(&mut connection, &format!("{CORE}{own_url}"), &self.public_key, LEASE).await?;
        Ok(leases::hold(&mut connection, STORING, own_url, LEASE).await?.is_some())
    }

    /// Runs `storing` whenever it is this core's turn. Two may overlap for a moment, and then only one's commits hold.
    pub async fn while_leading<F: Future>(&self, storing: impl Fn() -> F) {
        let Some(peers) = self.membership.get() else { return drop(self.stop.run_until_cancelled(storing()).await) };
        let (turn, mut backoff) = (watch::Sender::new(false), Backoff::new("keeping in touch with other cores"));
        let renewing = async {
            loop {
                match self.renew_leases().await {
                    Ok(is_own) => _ = turn.send_replace(is_own),
                    Err(error) => backoff.after(error).await,
                }
                tokio::time::sleep(RENEW_EVERY).await;
            }
        };
        let taking_turns = async {
            let wait_until = async |wanted: bool| drop(turn.subscribe().wait_for(|is_own| *is_own == wanted).await);
            loop {
                wait_until(true).await;
                tracing::info!("this core now stores rows and alerts");
                tokio::select! {
                    _ = storing() => {}
                    () = wait_until(false) => tracing::info!("another core now stores rows and alerts"),
                }
            }
        };
        self.stop.run_until_cancelled(futures::future::join(renewing, taking_turns)).await;
        if let Ok(mut connection) = self.store.reader().await {
            leases::release(&mut connection, STORING, &peers.own_url).await.ok();
        }
    }

    /// Their URLs, as the database has them now.
    pub async fn other_cores(&self) -> sqlx::Result<Vec<String>> {
        let Some(peers) = self.membership.get() else { return Ok(Vec::new()) };
        let cores = leases::standing(&mut *self.store.reader().await?, CORE).await?.into_iter().map(|(url, _)| url);
        let others = Vec::from_iter(cores.filter(|url| *url != peers.own_url));
        peers.others.send_replace(others.clone());
        Ok(others)
    }

    /// Ends once the other cores are no longer these.
    pub async fn cores_change(&self, known: &[String]) {
        let Some(peers) = self.membership.get() else { return std::future::pending().await };
        peers.others.subscribe().wait_for(|others| others != known).await.ok();
    }

    pub fn new_question_id(&self) -> anyhow::Result<String> {
        Ok(self.membership.get().map(|peers| mark(&peers.own_url)).unwrap_or_default() + &random_hex(16)?)
    }

    /// The first reply from one of these cores that is no failure.
    pub async fn pass_to(&self, cores: &[String], route: &str, request: &Bytes) -> Option<Bytes> {
        let peers = self.membership.get().filter(|_| !cores.is_empty())?;
        let pass = async |url: &String| {
            let request = peers.client.post(format!("{url}/api/v1/link/{PASSED_ON}{route}")).body(request.clone());
            request.send().await?.error_for_status()?.bytes().await
        };
        let outcome = select_ok(cores.iter().map(|url| Box::pin(pass(url)))).await;
        outcome.inspect_err(|error| tracing::debug!("another core took nothing: {error}")).ok().map(|(reply, _)| reply)
    }
}
