//! A PostgreSQL table's inserts, updates and deletes, by logical replication.
//!
//! Changes are peeked at through SQL, and the slot is advanced only once they are on the edge's disk.

mod changes;
mod lookup;
pub mod pgoutput;
mod slot;
mod table;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use citypro_model::source;
use citypro_model::time::MICROS_PER_SECOND;
use futures::TryStreamExt;

use self::changes::{Changes, Position};
pub use self::slot::release_removed;
use self::slot::{Capture, Slot};
use self::table::{Partitions, Published};
use super::database::Gathering;
use super::database::connection::{Dialect, as_text};
use super::database::postgres::{Postgres, literal};
use super::database::sample::sample_relation;
use super::database::silence::answer;
use super::{Source, poll_interval};
use crate::delivery::Delivery;
use crate::feed::{Feed, Problem};
use crate::sample::Sampled;
use crate::settings::{FeedSettings, reveal};

/// Allows for a commit that is stamped before it reaches the log, and for two clocks that nearly agree.
const SLACK: i64 = MICROS_PER_SECOND;

pub struct PostgresChanges {
    capture: Capture,
    interval: Duration,
}

impl PostgresChanges {
    pub fn open(settings: &source::PostgresChanges, feed: &FeedSettings) -> anyhow::Result<Self> {
        ensure!(
            !feed.contract.key.is_empty(),
            "to follow a table's changes, the contract needs a `key`, such as the table's own"
        );
        let capture = Capture::new(feed, settings);
        capture.url()?;
        Ok(Self { capture, interval: poll_interval(settings.interval, 1)? })
    }

    fn input(&self) -> String {
        format!("table {}", self.capture.settings.table)
    }

    async fn follow(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let mut connection = self.capture.connect().await?;
        let slot = self.capture.inspect(&mut connection).await?;
        let name = format!("postgres/{}", slot.name);
        let mut position: Option<Position> = feed.position(&name).await?;
        if !self.capture.is_intact(&mut connection, &slot).await? && !feed.is_trial() {
            if position.take().is_some() {
                let problem = "Its replication slot was lost, or its table replaced, so some changes may be missing.";
                feed.set_problem(Problem::InputSkipped, Some(problem.into()));
                // First, so that the table is read again even if the edge stops once the new slot is there.
                feed.deliver(Delivery { positions: [(name.clone(), None)].into(), ..Delivery::empty(feed.contract()) })
                    .await;
            }
            answer(feed, self.capture.establish(&mut connection, &slot)).await?;
        }
        let partitions_name = format!("{name}/partitions");
        let saved: Option<Partitions> = feed.position(&partitions_name).await?.filter(|_| position.is_some());
        let mut partitions = match saved {
            Some(saved) => saved,
            None => {
                let partitions = table::partitions(&mut connection, &slot).await?;
                let closing = Delivery::empty(feed.contract()).at(&partitions_name, &partitions)?;
                let closing = closing.at(&name, &position.unwrap_or_default())?;
                if position.is_none() && (feed.is_trial() || !self.capture.settings.skip_existing) {
                    // The slot is older than this reading, so its changes replay over it and end at the same rows.
                    self.read_table(feed, &mut connection, &slot, "true", closing).await?;
                } else {
                    feed.deliver(closing).await;
                }
                partitions
            }
        };
        if feed.is_trial() {
            return Ok(());
        }
        let mut changes = Changes::new(self, feed, &slot, name, position.unwrap_or_default());
        loop {
            let started = feed.now();
            let status = slot.status(&mut connection).await?;
            let skew = skew(started, feed.now(), status.clock);
            let has_caught_up = changes.take_next(&mut connection, &status.log_end, skew).await?;
            feed.set_retained_bytes(status.retained_bytes);
            if !has_caught_up {
                continue;
            }
            ensure!(status.is_same_table, "it has been dropped or replaced");
            let present = table::partitions(&mut connection, &slot).await?;
            if present != partitions {
                let attached = Vec::from_iter(present.difference(&partitions).map(|(id, _)| *id));
                let closing = Delivery::empty(feed.contract()).at(&partitions_name, &present)?;
                self.read_attached(feed, &mut connection, &slot, &attached, closing).await?;
                partitions = present;
            }
            feed.caught_up(started - SLACK).await?;
            tokio::time::sleep(self.interval).await;
        }
    }

    /// The rows that a partition brings with it are not in the log.
    async fn read_attached(
        &self,
        feed: &Arc<Feed>,
        connection: &mut Postgres,
        slot: &Slot,
        attached: &[i64],
        closing: Delivery,
    ) -> anyhow::Result<()> {
        if attached.is_empty() {
            feed.deliver(closing).await;
            return Ok(());
        }
        // One with no key would now refuse the agency's own updates.
        self.capture.inspect(connection).await?;
        let condition = table::within_partitions(connection, attached).await?;
        self.read_table(feed, connection, slot, &condition, closing).await
    }

    async fn read_table(
        &self,
        feed: &Arc<Feed>,
        connection: &mut Postgres,
        slot: &Slot,
        condition: &str,
        closing: Delivery,
    ) -> anyhow::Result<()> {
        let published = match self.capture.settings.publication {
            // A trial makes no publication.
            None => Published::find(connection, slot).await?.unwrap_or_else(Published::whole),
            Some(_) => Published::get(connection, slot).await?,
        };
        let mut gathering = Gathering::new(feed, &self.input());
        let mut rows = connection.read(&published.selecting(slot, condition));
        while let Some(row) = answer(feed, rows.try_next()).await? {
            if !gathering.add(&as_text(&row), None, false).await? {
                break;
            }
        }
        gathering.finish().await?.finish(closing).await
    }
}

#[async_trait]
impl Source for PostgresChanges {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        self.follow(feed).await.with_context(|| self.input())
    }
}

/// Reads only what the publication lets out, and makes no slot.
pub async fn sample(settings: &source::PostgresChanges, folder: &Path) -> anyhow::Result<Sampled> {
    let url = reveal(&settings.url, folder).context("`url`")?;
    let mut relation = Dialect::Postgres.quote_table(&settings.table);
    if let Some(publication) = settings.publication.clone() {
        let mut connection = Postgres::connect(&url).await.context("cannot connect")?;
        let (id,): (i64,) = connection.one(&format!("SELECT {}::regclass::oid::int8", literal(&relation))).await?;
        let slot = Slot { name: String::new(), publication, relation: id as u32, table: relation, quietly: "" };
        let published = Published::get(&mut connection, &slot).await?.selecting(&slot, "true");
        relation = Dialect::Postgres.relation(None, Some(&published))?;
    }
    Ok(Sampled { has_revisions: true, ..sample_relation(&url, folder, &relation, Some(&settings.table)).await? })
}

/// How far the edge's clock is ahead of the server's, which was read between `asked` and `answered`.
fn skew(asked: i64, answered: i64, server: i64) -> i64 {
    let least = server.max(asked).min(answered).saturating_sub(server);
    if least.saturating_abs() > SLACK { least } else { 0 }
}
