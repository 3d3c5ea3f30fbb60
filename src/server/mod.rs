//! What every server shares: its runtime, its probes, and how it stops.

#[cfg(feature = "city")]
pub mod backend;
mod connections;
#[cfg(feature = "city")]
pub mod database;
#[cfg(feature = "city")]
mod hosted_edges;
mod kafka;
#[cfg(feature = "city")]
pub mod lost_database;
#[cfg(feature = "city")]
pub mod mail;
#[cfg(feature = "city")]
pub mod openid;
#[cfg(feature = "city")]
pub mod platform;
mod probes;
pub mod restart;
#[cfg(feature = "city")]
pub mod storage;
mod tls;
pub mod unfinished_restore;

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::HeaderValue;
use axum::middleware::map_request;
use axum::serve::ListenerExt;
use citypro_edge::Edge;
use citypro_telemetry::Sample;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::kafka::KafkaOptions;
use self::probes::MetricsAccess;
pub use self::tls::Exposure;
use self::tls::TlsListener;
use crate::failure::Failure;

pub const DEFAULT_DATA: &str = "citypro-data";
/// Unoptimised, DataFusion's planner needs several times the usual stack.
const STACK_BYTES: usize = 32 << 20;
/// Stopping without finishing loses nothing: it only repeats some work at the next start.
const STOP_GRACE: Duration = Duration::from_secs(8);

/// A tier that runs in this process.
#[async_trait]
pub trait Tier: Send + Sync {
    async fn is_ready(&self) -> bool;

    async fn metrics(&self) -> Vec<Sample>;
}

#[async_trait]
impl Tier for Edge {
    /// It takes rows whatever else is down.
    async fn is_ready(&self) -> bool {
        true
    }

    async fn metrics(&self) -> Vec<Sample> {
        Edge::metrics(self)
    }
}

pub fn run<T>(main: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let outcome = runtime.block_on(main);
    runtime.shutdown_timeout(Duration::from_secs(1));
    restart::carry_out()?;
    outcome
}

/// Prints a line for whoever started the server. It goes on serving if they have stopped reading.
pub fn announce(line: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

pub fn announce_sources(edge: &Edge) {
    for (feed, address) in edge.addresses() {
        announce(format_args!("Feed {feed}: {address}"));
    }
}

pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    is_behind_proxy: bool,
    metrics_access: MetricsAccess,
    pub stop: CancellationToken,
    tiers: Vec<Arc<dyn Tier>>,
    tasks: JoinSet<anyhow::Result<()>>,
}

impl Server {
    pub async fn bind(address: SocketAddr, exposure: &Exposure) -> Result<Self, Failure> {
        let tls = exposure.acceptor(address)?;
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.map_err(|cause| anyhow!("cannot listen on {address}: {cause}; choose another with --listen"))?;
        let stop = CancellationToken::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signals, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move { signals.recv().await.map(|()| stop.cancel()) });
        }
        Ok(Self {
            is_behind_proxy: exposure.behind_proxy,
            metrics_access: MetricsAccess::new(exposure.metrics_token.as_deref(), exposure.behind_proxy),
            listener,
            tls,
            stop,
            tiers: Vec::new(),
            tasks: JoinSet::new(),
        })
    }

    pub fn url(&self) -> anyhow::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }

    /// Has the probes and the metrics cover this tier.
    pub fn watch(&mut self, tier: Arc<dyn Tier>) {
        self.tiers.push(tier);
    }

    pub fn host(&mut self, tier: Arc<dyn Tier>, work: impl Future<Output = ()> + Send + 'static) {
        self.watch(tier);
        self.spawn(async {
            work.await;
            Ok(())
        });
    }

    /// If the task fails or panics, the whole process ends, so that it is never half alive.
    pub fn spawn(&mut self, work: impl Future<Output = anyhow::Result<()>> + Send + 'static) {
        self.tasks.spawn(work);
    }

    /// Serves until a signal comes.
    pub async fn serve(self, routes: Router) -> Result<(), Failure> {
        let Self { listener, tls, is_behind_proxy, metrics_access, stop, tiers, mut tasks } = self;
        let is_secure = is_behind_proxy || tls.is_some();
        let note_origin = move |mut request: Request| async move {
            if is_secure {
                // This is what gives a cookie its `Secure`.
                request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static("https"));
            }
            if let Some(client) = forwarded_for(&request).filter(|_| is_behind_proxy) {
                request.extensions_mut().insert(ConnectInfo(SocketAddr::new(client, 0)));
            }
            request
        };
        let routes = probes::routes(tiers.into(), metrics_access).merge(routes).layer(map_request(note_origin));
        let stopping = stop.clone();
        // Otherwise an alert on a live stream could wait until the one before it is acknowledged.
        let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
        tasks.spawn(async {
            match tls {
                Some(tls) => connections::serve(TlsListener::new(listener, tls), routes, stopping).await,
                None => connections::serve(listener, routes, stopping).await,
            }
            Ok(())
        });
        let finishing = async {
            while let Some(ended) = tasks.join_next().await {
                ended.context("a task has crashed")??;
            }
            Ok(())
        };
        tokio::select! {
            outcome = finishing => outcome,
            () = async { stop.cancelled().await; tokio::time::sleep(STOP_GRACE).await } => Ok(()),
        }
    }
}

/// Only the last address is the proxy's own word. Any before it are the client's.
fn forwarded_for(request: &Request) -> Option<IpAddr> {
    let last =
        request.headers().get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?.rsplit(',').next()?.trim();
    last.parse().ok().or_else(|| last.parse::<SocketAddr>().ok().map(|address| address.ip()))
}
