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
        let sql = "SELECT oid::int8, relreplident = 'f' OR EXISTS (
                       SELECT FROM pg_index WHERE indrelid = pg_class.oid
                       AND (indisreplident OR (indisprimary AND relreplident = 'd')))
                   FROM pg_class WHERE oid = to_regclass($1)";
        let found: Option<(i64, bool)> = query_as(sql).bind(self.table()).fetch_optional(&mut *connection).await?;
        let (relation, has_identity) = found.context("there is no such table")?;
        // Published without one, the table would refuse the agency's own updates.
        ensure!(has_identity, "it has no primary key; add one, or set its REPLICA IDENTITY to FULL");
        let name = self.name(connection).await?;
        let publication = self.settings.publication.clone().unwrap_or_else(|| name.clone());
        Ok(Slot { name, publication, relation: relation as u32 })
    }

    /// Gives whether the slot had to be made.
    pub async fn establish(&self, connection: &mut PgConnection, slot: &Slot) -> anyhow::Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)";
        if !query_scalar::<_, bool>(sql).bind(&slot.publication).fetch_one(&mut *connection).await? {
            ensure!(self.settings.publication.is_none(), "there is no publication {:?}", slot.publication);
            let sql = format!(
                "CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root)",
                slot.name,
                self.table()
            );
            let made = raw_sql(AssertSqlSafe(sql)).execute(&mut *connection).await.map_err(plainly);
            made.context("cannot publish it; have its owner do so, and name that as `publication`")?;
        }
        let sql = "SELECT pg_create_logical_replication_slot($1::name, 'pgoutput')::text
                   WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1::name)";
        Ok(query(sql).bind(&slot.name).fetch_optional(connection).await.map_err(plainly)?.is_some())
    }

    async fn release(&self) -> anyhow::Result<()> {
        let mut connection = self.connect().await?;
        let name = self.name(&mut connection).await?;
        let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1::name";
        query(sql).bind(&name).execute(&mut connection).await.map_err(plainly)?;
        raw_sql(AssertSqlSafe(format!("DROP PUBLICATION IF EXISTS {name}")))
            .execute(&mut connection)
            .await
            .map_err(plainly)?;
        tracing::info!(
            "dropped replication slot {name}, since `{}` no longer captures {}",
            self.feed,
            self.settings.table
        );
        Ok(())
    }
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
