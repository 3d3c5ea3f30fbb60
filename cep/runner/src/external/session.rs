//! The worker's side of the protocol, from an engine's start to its end.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use citypro_engine::portable::{PortablePlan, Row};
use citypro_model::time::{Span, Watermark};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::process::Connection;
use super::protocol::{Event, Hello, MAX_LINE_BYTES, PROTOCOL, Reply, Request};

/// An engine may have to be installed first.
const TIME_TO_START: Duration = Duration::from_secs(600);
/// Between the closing of an engine's output and the end of its process.
const TIME_TO_END: Duration = Duration::from_secs(5);
/// Past this many events for one run, the engine is made to wait.
const EVENTS_AHEAD: usize = 64;

/// Dropping it ends the engine.
pub struct Session {
    pub hello: Hello,
    exchange: Arc<Exchange>,
    ended: Shared<BoxFuture<'static, String>>,
}

struct Exchange {
    /// Needs no bound of its own: a run sends only a few batches ahead.
    requests: mpsc::UnboundedSender<Vec<u8>>,
    runs: Mutex<HashMap<u64, mpsc::Sender<Event>>>,
    last_run: AtomicU64,
}

/// One run of one rule, from no state. Dropping it stops it.
pub struct Run {
    id: u64,
    events: mpsc::Receiver<Event>,
    exchange: Arc<Exchange>,
}

/// Encodes batches for a run, on any thread.
#[derive(Clone)]
pub struct Feeder {
    run: u64,
    exchange: Arc<Exchange>,
}

/// Why another engine will not run a rule.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct RuleRefused(pub String);

struct Replies(BufReader<Box<dyn AsyncRead + Send + Unpin>>);

impl Session {
    /// An engine that does not say that it is alive for as long as `stall_timeout` has stalled.
    pub async fn open(connection: Connection, stall_timeout: Duration) -> anyhow::Result<Self> {
        let Connection { to_engine, from_engine, ending } = connection;
        let mut replies = Replies(BufReader::new(from_engine));
        let greeting = timeout(TIME_TO_START, replies.next::<serde_json::Value>()).await;
        let Some(hello) = greeting.map_err(|_| anyhow!("it has not started in {}", Span(TIME_TO_START)))?? else {
            bail!(how_it_ended(ending).await);
        };
        ensure!(hello["type"] == "hello", "its first message is not `hello`");
        ensure!(
            hello["protocol"] == PROTOCOL,
            "it speaks protocol {}, and this CityPro speaks {PROTOCOL}",
            hello["protocol"]
        );
        let hello = serde_json::from_value(hello).context("its `hello` is malformed")?;

        let (requests, unsent) = mpsc::unbounded_channel();
        let exchange = Arc::new(Exchange { requests, runs: Mutex::default(), last_run: AtomicU64::new(0) });
        let listener = exchange.clone();
        let talking = AbortOnDropHandle::new(tokio::spawn(async move {
            let outcome = tokio::select! {
                heard = listener.listen(replies, stall_timeout) => heard,
                () = keep_sending(unsent, to_engine) => Ok(()),
            };
            match outcome {
                Ok(()) => how_it_ended(ending).await,
                Err(error) => format!("{error:#}"),
            }
        }));
        let ended = talking.map(|cause| cause.unwrap_or_else(|error| error.to_string()));
        Ok(Self { hello, exchange, ended: ended.boxed().shared() })
    }

    /// Gives why. From then on its runs hear nothing more.
    pub async fn ended(&self) -> String {
        self.ended.clone().await
    }

    pub async fn check(&self, plan: &PortablePlan) -> Result<(), RuleRefused> {
        let mut run = self.begin();
        self.exchange.send(&Request::Check { run: run.id, plan });
        loop {
            match run.next().await {
                Event::Accepted => return Ok(()),
                Event::Failed { cause } => return Err(RuleRefused(cause)),
                _ => {}
            }
        }
    }

    /// It takes batches once it has said [`Event::Started`].
    pub fn start(&self, name: &str, plan: &PortablePlan) -> Run {
        let run = self.begin();
        self.exchange.send(&Request::Start { run: run.id, name, plan });
        run
    }

    fn begin(&self) -> Run {
        let (id, (sender, events)) =
            (self.exchange.last_run.fetch_add(1, Ordering::Relaxed) + 1, mpsc::channel(EVENTS_AHEAD));
        self.exchange.runs().insert(id, sender);
        Run { id, events, exchange: self.exchange.clone() }
    }
}

impl Exchange {
    /// Gives its size. If the engine has gone, the session says so.
    fn send(&self, request: &Request) -> usize {
        let mut line = serde_json::to_vec(request).expect("a request has no map and no fallible part");
        line.push(b'\n');
        let bytes = line.len();
        self.requests.send(line).ok();
        bytes
    }

    /// Only time spent waiting for the engine counts against it, and not time in which a run has held it up.
    async fn listen(&self, mut replies: Replies, stall_timeout: Duration) -> anyhow::Result<()> {
        let mut silence = Duration::ZERO;
        loop {
            let began = Instant::now();
            let reply = timeout(stall_timeout.saturating_sub(silence), replies.next()).await;
            let reply = reply.map_err(|_| anyhow!("it stalled, and was silent for {}", Span(stall_timeout)))??;
            silence += began.elapsed();
            match reply {
                None => return Ok(()),
                Some(Reply { event: Event::Alive, .. }) => {
                    silence = Duration::ZERO;
                    self.runs().values().for_each(|run| drop(run.try_send(Event::Alive)));
                }
                Some(Reply { run, event }) => {
                    let run = run.context("it sent a message that names no run")?;
                    // A run that has been stopped may still be heard from.
                    let Some(run) = self.runs().get(&run).cloned() else { continue };
                    run.send(event).await.ok();
                }
            }
        }
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<u64, mpsc::Sender<Event>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Run {
    /// Nothing is lost if it is dropped.
    pub async fn next(&mut self) -> Event {
        self.events.recv().await.expect("a run's sender is removed only when the run is dropped")
    }

    pub fn feeder(&self) -> Feeder {
        Feeder { run: self.id, exchange: self.exchange.clone() }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.exchange.runs().remove(&self.id);
        self.exchange.send(&Request::Stop { run: self.id });
    }
}

impl Feeder {
    /// Gives the batch's size.
    pub fn send(&self, feed: &str, rows: &[Row], watermark: Watermark) -> usize {
        self.exchange.send(&Request::Batch { run: self.run, feed, rows, watermark })
    }
}

impl Replies {
    /// `None` at the end, where a line may have been cut short.
    async fn next<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        let mut line = Vec::new();
        let bytes = (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            ensure!((bytes as u64) < MAX_LINE_BYTES, "it sent a line of over {MAX_LINE_BYTES} bytes");
            return Ok(None);
        }
        serde_json::from_slice(&line).map(Some).context("it sent a line that is not a message")
    }
}

/// Ends when the engine reads no more.
async fn keep_sending(mut requests: mpsc::UnboundedReceiver<Vec<u8>>, mut engine: Box<dyn AsyncWrite + Send + Unpin>) {
    while let Some(line) = requests.recv().await {
        if engine.write_all(&line).await.is_err() || engine.flush().await.is_err() {
            return;
        }
    }
}

async fn how_it_ended(ending: BoxFuture<'static, String>) -> String {
    timeout(TIME_TO_END, ending).await.unwrap_or_else(|_| "it closed its standard input or output".into())
}
