//! The stages between a source's socket and an operator. Each has a latency histogram, and a span where it does work.
//!
//! Spans have the target `stage`, which the default log filter leaves out.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tracing::{Instrument, Span};

use crate::metrics::text_of;

type Labels = [(&'static str, &'static str); 1];

/// From an eighth of a millisecond to about two minutes.
static LATENCIES: LazyLock<Family<Labels, Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_125, 2.0, 21))));

/// In the order in which a row meets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// An edge checks rows against their contract, and syncs them to its cache.
    Intake,
    /// Cached rows wait for their batch to leave the edge.
    BatchWait,
    /// The broker takes a batch of rows.
    PublishRows,
    /// Rows wait in the edge's cache, or in the broker, until the rules read them.
    RuleWait,
    /// The rules run on a batch.
    Evaluate,
    /// The broker takes results.
    PublishResults,
    /// Results wait in the broker until the core reads them.
    ResultWait,
    /// The core commits results, with their alerts and notifications.
    Raise,
    /// A change to an alert reaches a live stream.
    LiveStream,
    /// A notification waits in the outbox until its first try.
    NotifyWait,
    /// A mail server or a webhook takes a notification.
    Notify,
    /// The core writes rows to the repository. No alert waits for this.
    StoreRows,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Intake => "intake",
            Self::BatchWait => "batch_wait",
            Self::PublishRows => "publish_rows",
            Self::RuleWait => "rule_wait",
            Self::Evaluate => "evaluate",
            Self::PublishResults => "publish_results",
            Self::ResultWait => "result_wait",
            Self::Raise => "raise",
            Self::LiveStream => "live_stream",
            Self::NotifyWait => "notify_wait",
            Self::Notify => "notify",
            Self::StoreRows => "store_rows",
        }
    }

    pub fn observe(self, latency: Duration) {
        LATENCIES.get_or_create(&[("stage", self.name())]).observe(latency.as_secs_f64());
    }

    pub async fn measure<F: Future>(self, work: F) -> F::Output {
        let started = Instant::now();
        let output = work.instrument(self.span()).await;
        self.observe(started.elapsed());
        output
    }

    pub fn measure_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let output = self.span().in_scope(work);
        self.observe(started.elapsed());
        output
    }

    fn span(self) -> Span {
        tracing::info_span!(target: "stage", "stage", stage = %self.name())
    }
}

/// The histograms of the stages that this process has run, in Prometheus's text format.
pub fn stage_latencies() -> String {
    let mut registry = Registry::default();
    registry.register("citypro_stage_seconds", "Time in each stage from a source to an operator", LATENCIES.clone());
    text_of(&registry)
}
