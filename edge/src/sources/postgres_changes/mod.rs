//! A PostgreSQL table's inserts, updates and deletes, by logical replication.
//!
//! Changes are peeked at through SQL, and the slot is advanced only once they are on the edge's disk.

pub mod pgoutput;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use citypro_broker::blocking;
use citypro_model::contract::Field;
use citypro_model::{Contract, source};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgConnection;
use sqlx::{AssertSqlSafe, query, query_as, query_scalar, raw_sql};

use self::pgoutput::{Column, Message, Value};
pub use self::slot::release_removed;
use self::slot::{Capture, Slot};
use super::database::Gathering;
use super::database::connection::{Dialect, as_text, plainly};
use super::database::row::{Cell, Row, read_lines};
use super::{Source, poll_interval};
use crate::delivery::Delivery;
use crate::feed::{Feed, Problem};
use crate::settings::FeedSettings;

/// The server stops after the transaction that passes this.
const MESSAGES_PER_PEEK: i32 = 10_000;
const DELIVERY_BYTES: usize = 1 << 20;

pub struct PostgresChanges {
    capture: Capture,
    interval: Duration,
}

/// The last change that was delivered. A crash can leave the slot behind it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Position {
    commit_lsn: u64,
    change: u64,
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
            self.capture.establish(&mut connection, &slot).await?;
        }
        if position.is_none() {
            // The slot is older than this reading, so its changes replay over it and end at the same rows.
            let closing = Delivery::empty(feed.contract()).at(&name, &Position::default())?;
            self.read_existing(feed, &mut connection).await?.finish().await?.finish(closing).await?;
        }
        if feed.is_trial() {
            return Ok(());
        }
        let mut changes = Changes {
            source: self,
            feed,
            name,
            delivered: position.unwrap_or_default(),
            runs: Vec::new(),
            lookups: None,
        };
        loop {
            let started = feed.now();
            let has_caught_up = changes.take_next(&mut connection, &slot).await?;
            let sql = "SELECT pg_wal_lsn_diff(pg_current_wal_lsn(), restart_lsn)::int8, to_regclass($2)::oid::int8
                       FROM pg_replication_slots WHERE slot_name = $1::name";
            let asking = query_as(sql).bind(&slot.name).bind(self.capture.table());
            let (retained, relation): (Option<i64>, Option<i64>) = asking.fetch_one(&mut connection).await?;
            ensure!(relation == Some(slot.relation.into()), "it has been dropped or replaced");
            feed.set_retained_bytes(retained.unwrap_or(0).max(0).cast_unsigned());
            if has_caught_up {
                feed.caught_up(started).await?;
                tokio::time::sleep(self.interval).await;
            }
        }
    }

    async fn read_existing(&self, feed: &Arc<Feed>, connection: &mut PgConnection) -> anyhow::Result<Gathering> {
        let mut gathering = Gathering::new(feed, &self.input());
        if feed.is_trial() || !self.capture.settings.skip_existing {
            let mut rows = raw_sql(AssertSqlSafe(format!("SELECT * FROM {}", self.capture.table()))).fetch(connection);
            while let Some(row) = rows.try_next().await.map_err(plainly)? {
                if !gathering.add(&as_text(&row), None, false).await? {
                    break;
                }
            }
        }
        Ok(gathering)
    }
}

#[async_trait]
impl Source for PostgresChanges {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        self.follow(feed).await.with_context(|| self.input())
    }
}

struct Changes<'a> {
    source: &'a PostgresChanges,
    feed: &'a Arc<Feed>,
    name: String,
    delivered: Position,
    /// JSON Lines in order of commit, each run marked with whether it is of deleted rows.
    runs: Vec<(bool, String)>,
    /// For values that are not in the log. The other connection is busy with the changes.
    lookups: Option<PgConnection>,
}

impl Changes<'_> {
    /// Gives whether it reached the end of the log.
    async fn take_next(&mut self, connection: &mut PgConnection, slot: &Slot) -> anyhow::Result<bool> {
        let log_end: String =
            query_scalar("SELECT pg_current_wal_flush_lsn()::text").fetch_one(&mut *connection).await?;
        let sql = "SELECT data FROM pg_logical_slot_peek_binary_changes(
                       $1::name, $2::pg_lsn, $3, 'proto_version', '1', 'publication_names', quote_ident($4))";
        let peek = query_scalar::<_, Vec<u8>>(sql)
            .bind(&slot.name)
            .bind(&log_end)
            .bind(MESSAGES_PER_PEEK)
            .bind(&slot.publication);
        let mut messages = peek.fetch(&mut *connection);
        let (mut count, mut at, mut committed, mut columns) = (0_i64, Position::default(), 0, Vec::new());
        while let Some(message) = messages.try_next().await.map_err(plainly)? {
            count += 1;
            match pgoutput::decode(&message)? {
                Message::Begin { commit_lsn } => at = Position { commit_lsn, change: 0 },
                Message::Commit { end_lsn } => committed = end_lsn,
                Message::Relation { relation, columns: described } if relation == slot.relation => columns = described,
                Message::Relation { .. } | Message::Other => {}
                change => {
                    at.change += 1;
                    if at > self.delivered {
                        self.add(change, slot.relation, &columns).await?;
                    }
                }
            }
            if self.runs.iter().map(|(_, lines)| lines.len() + 1024).sum::<usize>() >= DELIVERY_BYTES {
                self.deliver(at).await?;
            }
        }
        drop(messages);
        self.deliver(at).await?;

        // Going on to the end of the log is what lets the server drop it while only other tables are written.
        let has_caught_up = count < MESSAGES_PER_PEEK.into();
        let target = if has_caught_up { log_end } else { format!("{:X}/{:X}", committed >> 32, committed as u32) };
        let sql = "SELECT pg_replication_slot_advance(slot_name, $2::pg_lsn)::text FROM pg_replication_slots
                   WHERE slot_name = $1::name AND confirmed_flush_lsn < $2::pg_lsn";
        query(sql).bind(&slot.name).bind(target).execute(connection).await.map_err(plainly)?;
        Ok(has_caught_up)
    }

    async fn add(&mut self, change: Message, table: u32, columns: &[Column]) -> anyhow::Result<()> {
        match change {
            Message::Insert { relation, new } if relation == table => self.push(false, &row(columns, &new)),
            Message::Delete { relation, old } if relation == table => self.push(true, &row(columns, &old)),
            Message::Update { relation, old, new } if relation == table => {
                let new = self.whole_row(columns, old.as_deref(), new).await?;
                if let Some(old) = old.map(|old| row(columns, &old)).filter(|old| self.has_other_key(old, &new)) {
                    self.push(true, &old);
                }
                self.push(false, &new);
            }
            Message::Truncate { relations } if relations.contains(&table) => {
                tracing::warn!(
                    "{} was truncated, which names no rows, so `{}` keeps them",
                    self.source.input(),
                    self.feed.name()
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// The row after an update. A large value that the update left alone is not in the log, so the table is asked.
    async fn whole_row(
        &mut self,
        columns: &[Column],
        old: Option<&[Value]>,
        mut new: Vec<Value>,
    ) -> anyhow::Result<Row> {
        for (value, old) in new.iter_mut().zip(old.unwrap_or_default()) {
            if *value == Value::Unchanged && *old != Value::Null {
                *value = old.clone();
            }
        }
        let mut whole = row(columns, &new);
        if !new.contains(&Value::Unchanged) {
            return Ok(whole);
        }
        let keys = columns.iter().zip(&whole.0).filter(|(column, _)| column.is_key).filter_map(|(_, (name, cell))| {
            Some(format!(
                " AND {} = E'{}'",
                Dialect::Postgres.quote(name),
                cell.text()?.replace('\\', "\\\\").replace('\'', "''")
            ))
        });
        let capture = &self.source.capture;
        let sql = format!("SELECT * FROM {} WHERE true{} LIMIT 1", capture.table(), keys.collect::<String>());
        let connection = match self.lookups.take() {
            Some(open) => open,
            None => capture.connect().await?,
        };
        let current = raw_sql(AssertSqlSafe(sql)).fetch_all(self.lookups.insert(connection)).await.map_err(plainly)?;
        let current = current.first().map(as_text).unwrap_or_default();
        for ((name, cell), _) in whole.0.iter_mut().zip(&new).filter(|(_, value)| **value == Value::Unchanged) {
            *cell = current.get(name).cloned().unwrap_or(Cell::Null);
        }
        Ok(whole)
    }

    fn has_other_key(&self, old: &Row, new: &Row) -> bool {
        let contract = self.feed.contract();
        let mut columns =
            contract.fields.iter().filter(|field| contract.key.contains(&field.name)).flat_map(Field::columns);
        columns.any(|column| match column {
            citypro_model::contract::Column::Name(name) => {
                old.get(&name).is_some_and(|old| *old != Cell::Null && Some(old) != new.get(&name))
            }
            citypro_model::contract::Column::Position(_) => false,
        })
    }

    fn push(&mut self, is_deleted: bool, row: &Row) {
        match self.runs.last_mut() {
            Some((kind, lines)) if *kind == is_deleted => *lines += &row.to_json_line(),
            _ => self.runs.push((is_deleted, row.to_json_line())),
        }
    }

    async fn deliver(&mut self, at: Position) -> anyhow::Result<()> {
        if self.runs.is_empty() {
            return Ok(());
        }
        let (feed, input, runs) = (self.feed.clone(), self.source.input(), std::mem::take(&mut self.runs));
        let delivery = blocking(move || {
            let of_deleted = only_key_required(feed.contract());
            let parts = runs.iter().map(|&(is_deleted, ref lines)| {
                let mut part = read_lines(
                    if is_deleted { &of_deleted } else { feed.contract() },
                    &input,
                    lines,
                    feed.previous_time(),
                )?;
                part.tags.iter_mut().for_each(|tag| tag.is_deleted = is_deleted);
                Ok(part)
            });
            anyhow::Ok(Delivery::join(feed.contract(), parts.collect::<anyhow::Result<_>>()?)?)
        });
        self.feed.deliver(delivery.await?.at(&self.name, &at)?).await;
        self.delivered = at;
        Ok(())
    }
}

/// A deleted row is logged with its key alone.
fn only_key_required(contract: &Contract) -> Contract {
    let fields =
        contract.fields.iter().map(|field| Field { required: contract.key.contains(&field.name), ..field.clone() });
    Contract { fields: fields.collect(), time: None, ..contract.clone() }
}

fn row(columns: &[Column], values: &[Value]) -> Row {
    let cells = columns.iter().zip(values).map(|(column, value)| {
        let type_name = match column.type_oid {
            16 => "BOOL",
            20 | 21 | 23 | 700 | 701 | 1700 => "NUMERIC",
            114 | 3802 => "JSON",
            _ => "TEXT",
        };
        let text = if let Value::Text(text) = value { Some(text.clone()) } else { None };
        (column.name.clone(), Cell::new(type_name, text))
    });
    Row(cells.collect())
}
