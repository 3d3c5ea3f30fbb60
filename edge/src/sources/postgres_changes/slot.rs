//! The replication slot and the publication that an edge keeps on the agency's server.
//!
//! A slot that nobody reads holds the server's log until its disk is full, so the edge remembers each one that it
//! may have made, and drops it when its source is no longer in the file.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use citypro_broker::retry::Backoff;
use citypro_model::source::{PostgresChanges, Source};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgConnection;
use sqlx::{AssertSqlSafe, Connection, query, query_as, query_scalar, raw_sql};

use crate::notebook::Notebook;
use crate::settings::{EdgeSettings, FeedSettings, reveal};
use crate::sources::database::connection::{Dialect, plainly};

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

    pub async fn connect(&self) -> anyhow::Result<PgConnection> {
        PgConnection::connect(&self.url()?).await.map_err(plainly).context("cannot connect")
    }

    pub fn table(&self) -> String {
        Dialect::Postgres.quote_table(&self.settings.table)
    }

    /// Slots are named across the whole server, and only in lower case.
    async fn name(&self, connection: &mut PgConnection) -> anyhow::Result<String> {
        let database: String = query_scalar("SELECT current_database()::text").fetch_one(connection).await?;
        let hash = blake3::hash(format!("{database}\0{}\0{}", self.settings.table, self.feed).as_bytes());
        Ok(format!("citypro_{:.40}_{:.8}", self.feed.to_lowercase().replace('-', "_"), hash.to_hex().as_str()))
    }

    /// Checks that the table can be captured. It changes nothing.
    pub async fn inspect(&self, connection: &mut PgConnection) -> anyhow::Result<Slot> {
        let level: String = query_scalar("SELECT current_setting('wal_level')").fetch_one(&mut *connection).await?;
        ensure!(
            level == "logical",
            "the server has wal_level = {level}; set it to logical, or poll with type = \"database\""
        );
        let relation: Option<i64> =
            query_scalar("SELECT to_regclass($1)::oid::int8").bind(self.table()).fetch_one(&mut *connection).await?;
        let relation = relation.context("there is no such table")?;
        let sql = "WITH RECURSIVE family (id) AS (
                       SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
                   SELECT bool_or(id <> $1::oid AND NOT relispartition),
                       bool_and(relkind = 'p' OR relreplident = 'f' OR EXISTS (
                           SELECT FROM pg_index WHERE indrelid = id AND indisvalid AND indimmediate
                           AND (indisreplident OR (indisprimary AND relreplident = 'd'))))
                   FROM family JOIN pg_class ON pg_class.oid = id";
        let (has_heirs, has_identity): (bool, bool) = query_as(sql).bind(relation).fetch_one(&mut *connection).await?;
        ensure!(!has_heirs, "other tables inherit from it, and their changes would be missed; capture each by itself");
        // Published without one, the table would refuse the agency's own updates.
        ensure!(
            has_identity,
            "it has no primary key that is not deferrable; add one, or set its REPLICA IDENTITY to FULL, on each partition too"
        );
        let name = self.name(connection).await?;
        let publication = self.settings.publication.clone().unwrap_or_else(|| name.clone());
        Ok(Slot { name, publication, relation: relation as u32 })
    }

    /// Whether the slot has kept every change. A server gives up one that holds more than `max_slot_wal_keep_size`,
    /// and a table that is dropped and made again is no longer published.
    pub async fn is_intact(&self, connection: &mut PgConnection, slot: &Slot) -> anyhow::Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname
                                  JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
                                  WHERE pubname = $1 AND c.oid = $2::oid),
                          EXISTS (SELECT FROM pg_replication_slots
                                  WHERE slot_name = $3::name AND wal_status IS DISTINCT FROM 'lost')";
        let asking = query_as(sql).bind(&slot.publication).bind(i64::from(slot.relation)).bind(&slot.name);
        let (is_published, has_slot): (bool, bool) = asking.fetch_one(connection).await?;
        ensure!(
            is_published || self.settings.publication.is_none(),
            "there is no publication `{}` that has it; for a partitioned table, it needs publish_via_partition_root",
            slot.publication
        );
        Ok(is_published && has_slot)
    }

    /// Makes the slot anew. It comes last, since it cannot read changes that are older than its publication.
    pub async fn establish(&self, connection: &mut PgConnection, slot: &Slot) -> anyhow::Result<()> {
        drop_slot(connection, &slot.name).await?;
        if self.settings.publication.is_none() {
            drop_publication(connection, &slot.name).await?;
            let sql = format!(
                "CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root)",
                slot.name,
                self.table()
            );
            let made = raw_sql(AssertSqlSafe(sql)).execute(&mut *connection).await.map_err(plainly);
            made.context("cannot publish it; have its owner do so, and name that as `publication`")?;
        }
        let create = query("SELECT pg_create_logical_replication_slot($1::name, 'pgoutput')::text");
        create.bind(&slot.name).execute(connection).await.map(drop).map_err(plainly)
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

async fn drop_slot(connection: &mut PgConnection, name: &str) -> anyhow::Result<()> {
    let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1::name";
    query(sql).bind(name).execute(connection).await.map(drop).map_err(plainly)
}

async fn drop_publication(connection: &mut PgConnection, name: &str) -> anyhow::Result<()> {
    let sql = format!("DROP PUBLICATION IF EXISTS {name}");
    raw_sql(AssertSqlSafe(sql)).execute(connection).await.map(drop).map_err(plainly)
}

pub async fn release_removed(edge: &EdgeSettings, notebook: &Notebook) {
    let captures = edge.feeds.iter().filter_map(|feed| match &feed.source {
        Source::PostgresChanges(settings) => Some(Capture::new(feed, settings)),
        _ => None,
    });
    let current: Vec<_> = captures.collect();
    let mut backoff = Backoff::new("dropping the replication slot of a source that was removed");
    while let Err(error) = release_all_but(&current, notebook).await {
        backoff.after(error).await;
    }
}

async fn release_all_but(current: &[Capture], notebook: &Notebook) -> anyhow::Result<()> {
    let mut removed: Vec<Capture> = notebook.recall(CAPTURES)?.unwrap_or_default();
    removed.retain(|old| {
        !current.iter().any(|kept| (&kept.feed, &kept.settings.table) == (&old.feed, &old.settings.table))
    });
    loop {
        notebook.note(CAPTURES, &[current, &removed].concat()).await?;
        let Some(capture) = removed.pop() else { return Ok(()) };
        capture.release().await.with_context(|| format!("table {}", capture.settings.table))?;
    }
}
