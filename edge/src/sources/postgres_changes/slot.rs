//! The replication slot and the publication that an edge keeps on the agency's server.
//!
//! A slot that nobody reads holds the server's log until its disk is full, so the edge remembers each one that it
//! may have made, and drops it when its source is no longer in the file.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use citypro_model::source::{PostgresChanges, Source};
use citypro_runtime::retry::Backoff;
use serde::{Deserialize, Serialize};

use super::table::{Published, with_family};
use crate::settings::{EdgeSettings, FeedSettings, reveal};
use crate::sources::database::connection::Dialect;
use crate::sources::database::postgres::{Postgres, literal};
use crate::state_store::StateStore;

const CAPTURES: &str = "captures";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    feed: String,
    folder: PathBuf,
    pub settings: PostgresChanges,
}

pub struct Slot {
    pub name: String,
    pub publication: String,
    pub relation: u32,
    /// Its name, in quotes.
    pub table: String,
    /// Begins each statement that decodes the log. The server would note every one of them in its own log.
    pub quietly: &'static str,
}

pub struct Status {
    pub log_end: String,
    /// The server's.
    pub clock: i64,
    pub retained_bytes: u64,
    pub is_same_table: bool,
}

impl Slot {
    pub async fn status(&self, connection: &mut Postgres) -> anyhow::Result<Status> {
        let sql = format!(
            "SELECT pg_current_wal_flush_lsn()::text, (extract(epoch FROM clock_timestamp()) * 1000000)::int8,
                    pg_wal_lsn_diff(pg_current_wal_lsn(), restart_lsn)::int8, to_regclass({})::oid::int8
             FROM pg_replication_slots WHERE slot_name = {}",
            literal(&self.table),
            literal(&self.name)
        );
        let found: Option<(String, i64, Option<i64>, Option<i64>)> = connection.all(&sql).await?.pop();
        let (log_end, clock, retained, relation) = found.context("its replication slot has been dropped")?;
        let retained_bytes = retained.unwrap_or(0).max(0).cast_unsigned();
        Ok(Status { log_end, clock, retained_bytes, is_same_table: relation == Some(self.relation.into()) })
    }
}

impl Capture {
    pub fn new(feed: &FeedSettings, settings: &PostgresChanges) -> Self {
        let folder = std::path::absolute(feed.folder.join(".")).unwrap_or_else(|_| feed.folder.clone());
        Self { feed: feed.contract.feed.clone(), folder, settings: settings.clone() }
    }

    pub fn url(&self) -> anyhow::Result<String> {
        let url = reveal(&self.settings.url, &self.folder).context("`url`")?;
        ensure!(Dialect::of(&url).ok() == Some(Dialect::Postgres), "`url` must start with postgres://");
        Ok(url)
    }

    pub async fn connect(&self) -> anyhow::Result<Postgres> {
        Postgres::connect(&self.url()?).await.context("cannot connect")
    }

    /// Slots are named across the whole server, and only in lower case.
    async fn name(&self, connection: &mut Postgres) -> anyhow::Result<String> {
        let (database,): (String,) = connection.one("SELECT current_database()::text").await?;
        let hash = blake3::hash(format!("{database}\0{}\0{}", self.settings.table, self.feed).as_bytes());
        Ok(format!("citypro_{:.40}_{:.8}", self.feed.to_lowercase().replace('-', "_"), hash.to_hex().as_str()))
    }

    /// Checks that the table can be captured. It changes nothing.
    pub async fn inspect(&self, connection: &mut Postgres) -> anyhow::Result<Slot> {
        let sql = "SELECT current_setting('wal_level'), current_setting('server_version_num')::int";
        let (level, version): (String, i32) = connection.one(sql).await?;
        ensure!(
            level == "logical",
            "the server has wal_level = {level}; set it to logical, or poll with type = \"database\""
        );
        let table = Dialect::Postgres.quote_table(&self.settings.table);
        let sql = format!("SELECT to_regclass({})::oid::int8", literal(&table));
        let (relation,): (Option<i64>,) = connection.one(&sql).await?;
        let relation = relation.context("there is no such table")? as u32;
        let sql = format!(
            "{} SELECT bool_or(id <> {relation}::oid AND NOT relispartition),
                 bool_and(relkind = 'p' OR relreplident = 'f' OR EXISTS (
                     SELECT FROM pg_index WHERE indrelid = id AND indisvalid AND indimmediate
                     AND (indisreplident OR (indisprimary AND relreplident = 'd'))))
             FROM family JOIN pg_class ON pg_class.oid = id",
            with_family(relation)
        );
        let (has_heirs, has_identity): (bool, bool) = connection.one(&sql).await?;
        ensure!(!has_heirs, "other tables inherit from it, and their changes would be missed; capture each by itself");
        // Published without one, the table would refuse the agency's own updates.
        ensure!(
            has_identity,
            "it has no primary key that is not deferrable; add one, or set its REPLICA IDENTITY to FULL, on each partition too"
        );
        let name = self.name(connection).await?;
        let publication = self.settings.publication.clone().unwrap_or_else(|| name.clone());
        let sql = match version {
            150_000.. => "SELECT has_parameter_privilege('log_min_messages', 'SET')",
            _ => "SELECT current_setting('is_superuser')::bool",
        };
        let (may_be_quiet,): (bool,) = connection.one(sql).await?;
        // Those notes are of the level LOG, which ranks above ERROR. The edge is still told of any error.
        let quietly = if may_be_quiet { "SET LOCAL log_min_messages = fatal;" } else { "" };
        Ok(Slot { name, publication, relation, table, quietly })
    }

    /// Whether the slot has kept every change. A server gives up one that holds more than `max_slot_wal_keep_size`,
    /// and a table that is dropped and made again is no longer published.
    pub async fn is_intact(&self, connection: &mut Postgres, slot: &Slot) -> anyhow::Result<bool> {
        let is_published = Published::find(connection, slot).await?.is_some();
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_replication_slots
                            WHERE slot_name = {} AND wal_status IS DISTINCT FROM 'lost')",
            literal(&slot.name)
        );
        let (has_slot,): (bool,) = connection.one(&sql).await?;
        ensure!(
            is_published || self.settings.publication.is_none(),
            "there is no publication `{}` that has it; for a partitioned table, it needs publish_via_partition_root",
            slot.publication
        );
        Ok(is_published && has_slot)
    }

    /// Makes the slot anew. It comes last, since it cannot read changes that are older than its publication.
    pub async fn establish(&self, connection: &mut Postgres, slot: &Slot) -> anyhow::Result<()> {
        drop_slot(connection, &slot.name).await?;
        if self.settings.publication.is_none() {
            drop_publication(connection, &slot.name).await?;
            let sql =
                format!("CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root)", slot.name, slot.table);
            let made = connection.write(&sql).await;
            made.context("cannot publish it; have its owner do so, and name that as `publication`")?;
        }
        let sql = format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", literal(&slot.name));
        connection.write(&sql).await
    }

    async fn release(&self) -> anyhow::Result<()> {
        let mut connection = self.connect().await?;
        let name = self.name(&mut connection).await?;
        drop_slot(&mut connection, &name).await?;
        drop_publication(&mut connection, &name).await?;
        tracing::info!(
            "dropped replication slot {name}, since `{}` no longer captures {}",
            self.feed,
            self.settings.table
        );
        Ok(())
    }
}

async fn drop_slot(connection: &mut Postgres, name: &str) -> anyhow::Result<()> {
    let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name =";
    connection.write(&format!("{sql} {}", literal(name))).await
}

async fn drop_publication(connection: &mut Postgres, name: &str) -> anyhow::Result<()> {
    connection.write(&format!("DROP PUBLICATION IF EXISTS {name}")).await
}

pub async fn release_removed(edge: &EdgeSettings, state_store: &StateStore) {
    let captures = edge.feeds.iter().filter_map(|feed| match &feed.source {
        Source::PostgresChanges(settings) => Some(Capture::new(feed, settings)),
        _ => None,
    });
    let current: Vec<_> = captures.collect();
    let mut backoff = Backoff::new("dropping the replication slot of a source that was removed");
    while let Err(error) = release_all_but(&current, edge.unreadable.is_empty(), state_store).await {
        backoff.after(error).await;
    }
}

/// Unless the edge `knows_its_feeds`, a source that seems to have been removed may be one whose contract has a typo.
async fn release_all_but(current: &[Capture], knows_its_feeds: bool, state_store: &StateStore) -> anyhow::Result<()> {
    let mut removed: Vec<Capture> = state_store.get(CAPTURES)?.unwrap_or_default();
    removed.retain(|old| {
        !current.iter().any(|kept| (&kept.feed, &kept.settings.table) == (&old.feed, &old.settings.table))
    });
    loop {
        state_store.put(CAPTURES, &[current, &removed].concat()).await?;
        let Some(capture) = removed.pop().filter(|_| knows_its_feeds) else { return Ok(()) };
        capture.release().await.with_context(|| format!("table {}", capture.settings.table))?;
    }
}
