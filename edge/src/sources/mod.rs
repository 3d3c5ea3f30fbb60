//! Where rows come from. A source reads them, and moves its position only with the delivery that holds them.

mod body_budget;
mod database;
mod files;
mod http;
mod kafka;
mod listener;
mod mqtt;
mod postgres_changes;
mod pulse;
mod tail;
mod tcp;
mod url;
pub mod web;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{bail, ensure};
use async_trait::async_trait;
use citypro_model::source::Source as Settings;
use citypro_model::time::Span;
use citypro_runtime::retry::Backoff;

pub use self::database::connection::{Connection, Dialect, widened};
pub use self::database::row::{Cell, Row};
pub use self::files::{file_pattern, finished_files};
pub use self::kafka::read_kept_messages;
pub use self::postgres_changes::{pgoutput, release_removed};
use crate::feed::{Feed, Problem};
use crate::sample::Sampled;
use crate::settings::FeedSettings;
use crate::supervision::caught;
use crate::wording;

#[async_trait]
pub trait Source: Send + Sync {
    /// Returns when the source has ended for good, or has failed. It may be dropped at any point, as by a crash.
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()>;

    /// Where it listens, if senders come to it.
    fn address(&self) -> Option<SocketAddr> {
        None
    }

    /// The least time to leave its server alone after a failure.
    fn rest(&self) -> Duration {
        Duration::ZERO
    }
}

/// Checks the settings, and binds a source that listens. It connects to nothing.
pub fn open(feed: &FeedSettings) -> anyhow::Result<Arc<dyn Source>> {
    let folder = &feed.folder;
    Ok(match &feed.source {
        Settings::Http(settings) => Arc::new(http::Http::open(settings, folder)?),
        Settings::Tcp(settings) => Arc::new(tcp::Tcp::open(settings, folder)?),
        Settings::File(settings) => Arc::new(files::Files::open(settings, folder)?),
        Settings::Tail(settings) => Arc::new(tail::Tail::open(settings, folder)),
        Settings::Url(settings) => Arc::new(url::PolledUrl::open(settings, folder)?),
        Settings::Mqtt(settings) => Arc::new(mqtt::Mqtt::open(settings, &feed.contract.feed, folder)?),
        Settings::Kafka(settings) => Arc::new(kafka::Kafka::open(settings, folder)?),
        Settings::Database(settings) => Arc::new(database::PolledDatabase::open(settings, folder)?),
        Settings::PostgresChanges(settings) => Arc::new(postgres_changes::PostgresChanges::open(settings, feed)?),
    })
}

/// Stands for a source that could not be opened, and tries again: its port may come free, or its secret's file be made.
#[derive(Default)]
pub struct Unopened(OnceLock<Arc<dyn Source>>);

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct NotOpened(anyhow::Error);

#[async_trait]
impl Source for Unopened {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        if let Some(source) = self.0.get() {
            return source.run(feed).await;
        }
        let source = open(feed.settings()).map_err(NotOpened)?;
        feed.set_problem(Problem::SourceFailed, None);
        self.0.get_or_init(|| source).run(feed).await
    }

    fn address(&self) -> Option<SocketAddr> {
        self.0.get()?.address()
    }

    fn rest(&self) -> Duration {
        self.0.get().map_or(Duration::ZERO, |source| source.rest())
    }
}

/// Takes some rows with no contract, and leaves no trace on the server.
pub async fn sample(source: &Settings, folder: &Path, wait: Duration) -> anyhow::Result<Sampled> {
    match source {
        Settings::Http(_) | Settings::Tcp(_) => {
            bail!("a source that listens has no rows to ask for; save one of its sender's bodies, and give that file")
        }
        Settings::File(_) | Settings::Tail(_) => bail!("its rows are in files; give one of those"),
        Settings::Url(settings) => url::PolledUrl::open(settings, folder)?.sample().await,
        Settings::Mqtt(settings) => mqtt::Mqtt::open(settings, "", folder)?.sample(wait).await,
        Settings::Kafka(settings) => kafka::Kafka::open(settings, folder)?.sample(wait).await,
        Settings::Database(settings) => database::sample(settings, folder).await,
        Settings::PostgresChanges(settings) => postgres_changes::sample(settings, folder).await,
    }
}

pub async fn keep_running(source: Arc<dyn Source>, feed: Arc<Feed>) {
    let mut backoff = Backoff::new(format!("the source of `{}`", feed.name()));
    while let Err(error) = caught(source.run(&feed)).await {
        let problem = match error.downcast_ref() {
            Some(NotOpened(cause)) => format!("Its source cannot be opened: {}.", wording::of_settings(cause)),
            None => wording::with_plain_cause("Its source is failing", &error),
        };
        feed.set_problem(Problem::SourceFailed, Some(problem));
        tokio::join!(backoff.after(error), tokio::time::sleep(source.rest()));
    }
}

fn poll_interval(setting: Option<Span>, default_seconds: u64) -> anyhow::Result<Duration> {
    let interval = setting.unwrap_or(Span::seconds(default_seconds)).0;
    ensure!(!interval.is_zero(), "`interval` must be more than zero");
    Ok(interval)
}
