//! The agent at each agency.
//!
//! ```text
//! source ─► contract ─► intake ─► cache ──── batches ────► broker
//!                                   └► rules ─► alerts ──┘
//! databases, files ─► contract ─► policy ── answers ──► core
//! ```
//!
//! Sources and rules need only the edge's own disk, so both go on while the core and the broker are down.

mod clock;
mod credentials;
mod database;
mod datasets;
mod delivery;
mod draining;
mod external_sort;
mod feed;
mod forward;
mod journal;
mod link;
mod local_rules;
mod machine;
mod opening;
mod orders;
mod pause;
mod privacy;
mod questions;
mod resend;
mod restrictions;
mod sample;
mod sealed_rows;
mod send_ahead;
mod settings;
mod shape;
mod sources;
mod state_store;
mod summary;
mod supervision;
mod transport;
mod trial;
mod uplink;
mod wording;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use citypro_broker::embedded::Log;
use citypro_broker::{Publisher, Topic};
use citypro_model::api::FileLoad;
use citypro_model::link::FeedProgress;
use citypro_runner::Runner;
use citypro_runtime::file_formats;
use citypro_telemetry::Sample;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
pub use crate::credentials::Credentials;
pub use crate::feed::loads::{Declined, Target};
use crate::feed::{ConcealedCache, Feed};
pub use crate::feed::{KeptRefusal, check_succession, forget_adopted, kept_refusals, last_contract, running_contract};
pub use crate::journal::{Journal, JournalEntry};
pub use crate::link::CoreLink;
use crate::link::LinkState;
pub use crate::machine::{Machine, ThisMachine};
use crate::opening::{Opened, Opener};
pub use crate::opening::{is_of_the_machine, is_running};
use crate::orders::LoadWorker;
pub use crate::orders::{Order, OrderQueue, Request};
pub use crate::pause::Pause;
pub use crate::privacy::{KeyError, PseudonymKeys, Pseudonyms, WeakSecret, check_secret};
use crate::questions::QuestionServer;
pub use crate::questions::Requests;
pub use crate::sample::{SourceSample, sample_source};
pub use crate::settings::{DatasetSettings, EdgeSettings, FeedSettings, reveal};
pub use crate::shape::{ExpressionError, ShapeError, Shaped, Shaper};
use crate::sources::Source;
pub use crate::sources::pgoutput;
pub use crate::sources::{file_pattern, finished_files};
use crate::state_store::StateStore;
use crate::summary::Summary;
pub use crate::summary::summary_contract;
pub use crate::transport::{HttpTransport, LinkError, Transport};
pub use crate::trial::{Trial, try_dataset, try_source};
pub use crate::uplink::Uplink;

/// Alerts that have been sent are kept up to these, to be sent again if the broker loses them.
const SENT_ALERTS_LIFE: std::time::Duration = std::time::Duration::from_secs(3 * 86_400);
const SENT_ALERTS_BYTES: u64 = 32 << 20;

pub struct Edge {
    settings: EdgeSettings,
    feeds: Vec<Arc<Feed>>,
    sources: Vec<(Arc<Feed>, Arc<dyn Source>)>,
    /// One for each source.
    closing: Vec<CancellationToken>,
    summaries: Vec<Arc<Summary>>,
    /// One for each feed.
    workers: Vec<LoadWorker>,
    /// Those that do not run, with what the core is told.
    failed_feeds: BTreeMap<String, String>,
    failures: Vec<anyhow::Error>,
    has_working_source: bool,
    alerts: Arc<Log>,
    /// The first offset of `alerts` that the broker has not acknowledged.
    alerts_sent: watch::Sender<u64>,
    runner: Runner,
    state_store: Arc<StateStore>,
    link_state: LinkState,
    journal: Journal,
    question_server: Arc<QuestionServer>,
}

impl Edge {
    /// Recovers the cache in `folder`, and binds the sources that listen. It connects to nothing.
    ///
    /// A feed whose contract or source is wrong is reported as failing, and the others run.
    pub fn open(settings: EdgeSettings, folder: &Path, machine: Arc<dyn Machine>) -> anyhow::Result<Self> {
        file_formats::check(folder)?;
        let cache = opening::open_cache(&settings, folder)?;
        database::check_cipher(folder, settings.cipher)?;
        let state_store = Arc::new(StateStore::open(folder, &settings.name, settings.cipher, cache.clone())?);
        let clock = Arc::new(Clock::new(machine));
        let Opened { feeds, sources, summaries, failed_feeds, failures, has_working_source } =
            Opener { settings: &settings, folder, cache: &cache, state_store: &state_store, clock }.open_feeds()?;
        let (alerts, link_state) = (cache.log(&Topic::Alerts)?, LinkState::restore(&state_store)?);
        let alerts_sent = watch::Sender::new(state_store.get(forward::ALERTS_SENT)?.unwrap_or(0));
        let input = Arc::new(ConcealedCache { cache: cache.clone(), feeds: feeds.clone() });
        let runner = Runner::new(input, cache, state_store.clone()).with_crash_log(folder.join("rule"));
        Ok(Self {
            question_server: Arc::new(QuestionServer::open(&settings, &feeds, &failed_feeds, folder)?),
            workers: feeds.iter().map(|feed| LoadWorker::new(feed, folder)).collect(),
            closing: sources.iter().map(|_| CancellationToken::new()).collect(),
            failed_feeds,
            failures,
            has_working_source,
            settings,
            feeds,
            sources,
            summaries,
            alerts,
            alerts_sent,
            runner,
            state_store,
            link_state,
            journal: Journal::in_folder(folder),
        })
    }

    /// Fails with the first feed's cause, if no source or dataset at all could be opened.
    pub fn unless_nothing_runs(mut self) -> anyhow::Result<Self> {
        let has_work = self.has_working_source || self.question_server.has_datasets();
        if has_work || self.failures.is_empty() { Ok(self) } else { Err(self.failures.remove(0)) }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Where each feed that listens can be reached.
    pub fn addresses(&self) -> BTreeMap<String, SocketAddr> {
        self.sources.iter().filter_map(|(feed, source)| Some((feed.name().to_owned(), source.address()?))).collect()
    }

    pub fn progress(&self, feed: &str) -> Option<FeedProgress> {
        self.feed(feed).ok().map(|feed| feed.progress())
    }

    /// Runs until `stop`, through any outage of the core, the broker or a source.
    pub async fn run(self: Arc<Self>, core: Arc<dyn CoreLink>, broker: Arc<dyn Publisher>, stop: CancellationToken) {
        for failure in &self.failures {
            tracing::error!("edge `{}` goes on without one of its feeds: {failure:#}", self.name());
        }
        let mut tasks = JoinSet::new();
        for place in 0..self.workers.len() {
            let edge = self.clone();
            let working = async move { edge.workers[place].run(&edge.link_state.hurry).await };
            tasks.spawn(stop.clone().run_until_cancelled_owned(working));
        }
        for ((feed, source), closing) in self.sources.iter().zip(&self.closing) {
            let reading =
                closing.clone().run_until_cancelled_owned(sources::keep_running(source.clone(), feed.clone()));
            tasks.spawn(stop.clone().run_until_cancelled_owned(async move { _ = reading.await }));
        }
        let upkeep = async {
            tokio::join!(
                forward::everything(&self, &*broker),
                link::keep_sending_heartbeats(&self, &*core, broker.is_kafka()),
                sources::release_removed(&self.settings, &self.state_store),
                restrictions::keep_following(&self),
                self.free_space(),
                forward::keep_journal(&self),
                self.question_server.clone().keep_answering(core.clone()),
            )
        };
        let summaries = futures::future::join_all(self.summaries.iter().map(|summary| summary.run(&stop)));
        // Awaited together, so that a panic in any of them ends the edge at once.
        tokio::join!(stop.run_until_cancelled(upkeep), local_rules::run(&self, &stop), summaries, tasks.join_all());
        forward::note_alerts_sent(&self).await.ok();
        forward::journal_what_was_sent(&self).await.ok();
        for feed in &self.feeds {
            // Without it the next start reads a little more of the cache.
            feed.sync().await.ok();
        }
    }

    /// For an edge that is not running, which sends the result when it starts. A running one takes its orders from
    /// each feed's [`OrderQueue`]. Gives what was done.
    pub async fn carry_out(&self, feed: &str, order: &Order) -> anyhow::Result<String> {
        let feed = self.feed(feed)?;
        let worker = self.workers.iter().find(|worker| Arc::ptr_eq(&worker.feed, feed)).context("it has no worker")?;
        let begun = worker.begin(order).await?;
        feed.sync().await.map(|()| begun.describe(None))
    }

    /// Offers the feed its kept refusals again, and gives what became of them.
    pub async fn resend_refused(&self, feed: &str) -> anyhow::Result<citypro_model::tally::Tally> {
        self.feed(feed)?.resend_refused(false).await
    }

    /// Oldest first, each with its whole path. It waits for a scan that is under way.
    pub async fn loads(&self, feed: &str) -> anyhow::Result<Vec<FileLoad>> {
        let feed = self.feed(feed)?;
        feed.lock_catalog().await?.release();
        Ok(feed.loads.listing.borrow().loads.clone())
    }

    pub fn metrics(&self) -> Vec<Sample> {
        let samples = self.feeds.iter().flat_map(|feed| {
            let FeedProgress { tally, backlog, retained_bytes, .. } = feed.progress();
            let rows = |outcome, count| {
                Sample::new("citypro_edge_rows_total", "Rows received", count).label("outcome", outcome)
            };
            let samples = [
                rows("accepted", tally.accepted),
                rows("refused", tally.refused),
                rows("repeated", tally.repeated),
                Sample::new("citypro_edge_late_rows_total", "Accepted rows that were late", tally.late),
                Sample::new("citypro_edge_backlog_rows", "Rows that the broker has yet to take", backlog),
                Sample::new("citypro_edge_cache_bytes", "Size of the cache", feed.log().bytes()),
                Sample::new(
                    "citypro_edge_retained_bytes",
                    "Kept for the edge by its source",
                    retained_bytes.unwrap_or(0),
                ),
            ];
            samples.map(|sample| sample.label("edge", self.name()).label("feed", feed.name()))
        });
        samples.collect()
    }

    fn feed(&self, name: &str) -> anyhow::Result<&Arc<Feed>> {
        if let Some(cause) = self.failed_feeds.get(name) {
            return Err(Declined(format!("feed `{name}` cannot run: {cause}")).into());
        }
        self.feeds.iter().find(|feed| feed.name() == name).with_context(|| {
            let hint = citypro_model::name::did_you_mean(name, self.feeds.iter().map(|feed| feed.name()));
            format!("edge `{}` has no feed `{name}`{hint}", self.name())
        })
    }

    /// A segment goes once the core has stored it, every rule has checkpointed past it, and no dataset keeps it.
    async fn free_space(&self) {
        let mut backoff = citypro_runtime::retry::Backoff::new("freeing the cache's space");
        loop {
            for feed in &self.feeds {
                let summaries = self.summaries.iter().map(|summary| summary.needs_from(feed.name()));
                let needed_from = self.runner.needs_from(feed.name()).min(self.question_server.needs_from(feed.name()));
                if let Err(error) = feed.tidy(summaries.fold(needed_from, u64::min)).await {
                    backoff.after(error).await;
                }
            }
            let retentions = self.feeds.iter().filter_map(|feed| Some(feed.running().retention?.0));
            let kept_for = retentions.fold(SENT_ALERTS_LIFE, std::time::Duration::min);
            let (alerts, sent) = (self.alerts.clone(), *self.alerts_sent.borrow());
            let tidy_alerts = move || {
                alerts.expire_before(kept_for, sent)?;
                alerts.release(sent.min(alerts.start_of_recent(kept_for, SENT_ALERTS_BYTES)))
            };
            if let Err(error) = citypro_runtime::blocking(tidy_alerts).await {
                backoff.after(error).await;
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    }
}
