//! Reads one feed from one position, for all the rules that stand there.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use citypro_broker::{Envelope, Message, Subscriber, Topic, WireError, back_off};
use citypro_model::load::{FeedLoad, Resources};
use citypro_model::time::{self, MICROS_PER_SECOND, Watermark};
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;
use citypro_telemetry::Stage;
use futures::future::Fuse;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::checkpoint::Cursor;
use crate::input_batch::{InputBatch, Source};
use crate::meter::{Pace, Rate, cpu_seconds_of};

pub struct Reader {
    pub source: Arc<Source>,
    pub cursor: Cursor,
    arrivals: mpsc::Receiver<Arrival>,
    fetching: Fuse<AbortOnDropHandle<()>>,
    /// The next message, and since when it has been at hand.
    next: Option<(Arrival, Instant)>,
    opened_at: Instant,
    /// When its watermark last rose, by the wall clock.
    pub moved_at: i64,
    /// When each edge's last message was taken.
    heard: HashMap<String, Instant>,
    /// When another message is due, if the feed keeps its pace.
    expected_by: Instant,
    cpu: Rate,
    bytes: Rate,
    rows: Rate,
}

struct Arrival {
    offset: u64,
    envelope: Result<Envelope, WireError>,
    bytes: usize,
    cpu_seconds: f64,
    /// How long the message had been in the log, and when that was.
    age: Option<(Duration, Instant)>,
}

/// One message, with what it cost to read.
pub struct Taken {
    /// Its feed and its offset.
    pub name: String,
    pub batch: InputBatch,
    pub pace: Pace,
    pub bytes: usize,
    pub cpu_seconds: f64,
}

/// One of the tables that a plan reads: a feed's rows, or its revisions, which are timed by when they came.
pub struct Stream<'a> {
    pub reader: &'a Reader,
    pub is_revisions: bool,
}

impl Stream<'_> {
    pub fn watermark(&self) -> Watermark {
        if self.is_revisions { self.reader.cursor.clock } else { self.reader.cursor.watermark }
    }
}

impl Reader {
    pub fn open(log: Arc<dyn Subscriber>, source: Arc<Source>, cursor: Cursor) -> Self {
        let (sender, arrivals) = mpsc::channel(1);
        let fetching = keep_fetching(log, source.contract.feed.clone(), cursor.position.offset, sender);
        let (fetching, now) = (AbortOnDropHandle::new(tokio::spawn(fetching)).fuse(), Instant::now());
        let (next, heard, cpu, bytes, rows) = Default::default();
        // A restart does not begin a wait anew.
        let last_sent = cursor.position.edges.values().filter_map(|edge| sent_at(edge.clock));
        let moved_at = last_sent.fold(time::now(), i64::min);
        Self {
            source,
            cursor,
            arrivals,
            fetching,
            next,
            opened_at: now,
            moved_at,
            heard,
            expected_by: now,
            cpu,
            bytes,
            rows,
        }
    }

    pub fn feed(&self) -> &str {
        &self.source.contract.feed
    }

    pub fn poll(&mut self, context: &mut Context) {
        if self.next.is_none()
            && let Poll::Ready(arrival) = self.arrivals.poll_recv(context)
        {
            self.next = arrival.map(|arrival| (arrival, Instant::now()));
            if self.next.is_none()
                && let Poll::Ready(Err(error)) = self.fetching.poll_unpin(context)
                && let Ok(panic) = error.try_into_panic()
            {
                // Its rules would otherwise wait for ever, on a host that looks healthy.
                std::panic::resume_unwind(panic);
            }
        }
    }

    pub fn ready_since(&self) -> Option<Instant> {
        self.next.as_ref().map(|(_, since)| *since)
    }

    /// A message that is malformed is passed over.
    pub fn take(&mut self, averaging: Duration) -> Option<Taken> {
        let (Arrival { offset, envelope, bytes, cpu_seconds, age }, _) = self.next.take()?;
        if let Some((age, fetched_at)) = age {
            Stage::RuleWait.observe(age.saturating_add(fetched_at.elapsed()));
        }
        let (sent_before, mut rows) = (self.last_sent(), 0);
        let watermark_before = self.cursor.watermark;
        self.cursor.position.offset = offset + 1;
        let (batch, admitting) = cpu_seconds_of(|| {
            let envelope = envelope?;
            rows = envelope.len();
            self.heard.insert(envelope.stamp.edge.clone(), Instant::now());
            InputBatch::admit(&self.source, &mut self.cursor, envelope)
        });
        let batch = batch.unwrap_or_else(|error| {
            tracing::warn!("rules passed over message {offset} of `{}`: {error:#}", self.feed());
            InputBatch::default()
        });
        if self.cursor.watermark > watermark_before {
            self.moved_at = time::now();
        }

        let stretch =
            sent_before.zip(self.last_sent()).map_or(0.0, |(before, now)| seconds(now.saturating_sub(before)));
        let (pace, cpu_seconds) = (Pace::new(stretch, averaging), cpu_seconds + admitting);
        self.expected_by = Instant::now() + Duration::from_secs_f64(2.0 * stretch.min(averaging.as_secs_f64()));
        self.cpu.add(cpu_seconds, pace);
        self.bytes.add(bytes as f64, pace);
        self.rows.add(rows as f64, pace);
        Some(Taken { name: format!("{} {offset}", self.feed()), batch, pace, bytes, cpu_seconds })
    }

    /// Counts what the last message cost the lanes apart from any one rule, such as probing their index.
    pub fn charge(&mut self, cpu_seconds: f64, pace: Pace) {
        self.cpu.add_more(cpu_seconds, pace);
    }

    fn last_sent(&self) -> Option<i64> {
        self.cursor.position.edges.values().map(|edge| edge.clock).max().and_then(sent_at)
    }

    /// How long the next message has waited, by the clock of its edge and that of this machine.
    pub fn lag_seconds(&self) -> f64 {
        let next = self.next.as_ref().and_then(|(arrival, _)| arrival.envelope.as_ref().ok());
        // The first pieces of a split batch bear no clock.
        let sent = next.and_then(|next| sent_at(next.stamp.clock).or(self.last_sent()));
        sent.map_or(0.0, |sent| seconds(time::now().saturating_sub(sent)))
    }

    pub fn silence_of(&self, edge: &str) -> Duration {
        self.heard.get(edge).unwrap_or(&self.opened_at).elapsed()
    }

    /// Averages move only with messages. This is what is left of them when the feed has gone quiet.
    pub fn liveliness(&self, averaging: Duration) -> f64 {
        if self.next.is_some() { 1.0 } else { (-self.expected_by.elapsed().div_duration_f64(averaging)).exp() }
    }

    pub fn load(&self, averaging: Duration) -> FeedLoad {
        let [cpu, network, rows_per_second] =
            [self.cpu, self.bytes, self.rows].map(|rate| rate.per_second() * self.liveliness(averaging));
        FeedLoad { cost: Resources { cpu, memory: 0.0, network }, rows_per_second }
    }
}

fn sent_at(clock: Watermark) -> Option<i64> {
    clock.has_begun().then_some(clock.micros())
}

fn seconds(micros: i64) -> f64 {
    micros.max(0) as f64 / MICROS_PER_SECOND as f64
}

async fn keep_fetching(log: Arc<dyn Subscriber>, feed: String, mut offset: u64, arrivals: mpsc::Sender<Arrival>) {
    let (mut backoff, topic) = (Backoff::new(format!("reading `{feed}` for rules")), Topic::Feed(feed));
    while let Err(error) = fetch(&*log, &topic, &mut offset, &arrivals).await {
        back_off(&mut backoff, error).await;
    }
}

async fn fetch(
    log: &dyn Subscriber,
    topic: &Topic,
    next_offset: &mut u64,
    arrivals: &mpsc::Sender<Arrival>,
) -> anyhow::Result<()> {
    let mut messages = log.subscribe(topic, *next_offset).await?;
    while let Ok(room) = arrivals.reserve().await {
        // A signature is checked within the poll.
        let mut receiving = 0.0;
        let next = poll_fn(|context| {
            let (polled, seconds) = cpu_seconds_of(|| messages.poll_next_unpin(context));
            receiving += seconds;
            polled
        });
        let message = next.await.context("the broker stopped sending")??;
        let age = message.age().map(|age| (age, Instant::now()));
        let Message { offset, payload, .. } = message;
        let bytes = payload.len();
        let (envelope, decoding) = blocking(move || cpu_seconds_of(|| Envelope::decode(&payload))).await;
        if let Err(newer @ WireError::NewerFormat(_)) = envelope {
            // Passing over it would lose its rows for good; waiting loses nothing.
            return Err(newer.into());
        }
        *next_offset = offset + 1;
        room.send(Arrival { offset, envelope, bytes, cpu_seconds: receiving + decoding, age });
    }
    Ok(())
}
