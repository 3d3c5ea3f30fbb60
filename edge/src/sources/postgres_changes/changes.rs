//! From the slot's messages to deliveries.

use std::sync::Arc;

use anyhow::Context;
use citypro_model::contract::Field;
use citypro_runtime::blocking;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::Row as _;

use super::PostgresChanges;
use super::lookup::Lookup;
use super::pgoutput::{self, Column, Message, Value};
use super::slot::Slot;
use crate::delivery::Delivery;
use crate::feed::Feed;
use crate::sources::database::postgres::{Postgres, identifier, literal};
use crate::sources::database::row::{Cell, Row, only_key_required, read_lines};
use crate::sources::database::silence::answer;

/// The server stops after the transaction that passes this.
const MESSAGES_PER_PEEK: i64 = 10_000;
const DELIVERY_BYTES: usize = 1 << 20;
/// An advance costs the server as much as a peek, so one that passes no change waits for this many rounds.
const ROUNDS_PER_IDLE_ADVANCE: u32 = 10;

/// The last change that was delivered. A crash can leave the slot behind it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    commit_lsn: u64,
    change: u64,
}

pub struct Changes<'a> {
    source: &'a PostgresChanges,
    feed: &'a Arc<Feed>,
    slot: &'a Slot,
    name: String,
    delivered: Position,
    /// In order of commit.
    runs: Vec<Run>,
    lookup: Lookup,
    /// The end of the log when it was last reached.
    read_to: String,
    /// Since the slot fell behind that.
    rounds_behind: Option<u32>,
}

struct Run {
    is_deleted: bool,
    /// JSON Lines.
    lines: String,
    /// One for each line, by the edge's clock.
    commit_times: Vec<i64>,
}

impl<'a> Changes<'a> {
    /// `name` is that of the feed's position.
    pub fn new(
        source: &'a PostgresChanges,
        feed: &'a Arc<Feed>,
        slot: &'a Slot,
        name: String,
        delivered: Position,
    ) -> Self {
        let (runs, lookup, read_to, rounds_behind) = Default::default();
        Self { source, feed, slot, name, delivered, runs, lookup, read_to, rounds_behind }
    }

    /// Gives whether it reached `log_end`. `skew` is how far the edge's clock is ahead of the server's.
    pub async fn take_next(&mut self, connection: &mut Postgres, log_end: &str, skew: i64) -> anyhow::Result<bool> {
        let mut count = 0;
        if log_end != self.read_to {
            let committed;
            (count, committed) = self.peek(connection, log_end, skew).await?;
            if count >= MESSAGES_PER_PEEK {
                self.advance(connection, format!("{:X}/{:X}", committed >> 32, committed as u32)).await?;
                return Ok(false);
            }
            self.read_to = log_end.to_owned();
            self.rounds_behind.get_or_insert(0);
        }
        // Going on to the end of the log is what lets the server drop it while only other tables are written.
        self.rounds_behind = self.rounds_behind.map(|rounds| rounds + 1);
        if count > 0 || self.rounds_behind >= Some(ROUNDS_PER_IDLE_ADVANCE) {
            self.advance(connection, log_end.to_owned()).await?;
            self.rounds_behind = None;
        }
        Ok(true)
    }

    /// Delivers the changes. Gives the number of messages, and where the last transaction ended.
    async fn peek(&mut self, connection: &mut Postgres, log_end: &str, skew: i64) -> anyhow::Result<(i64, u64)> {
        let sql = format!(
            "{} SET LOCAL bytea_output = hex; SELECT data FROM pg_logical_slot_peek_binary_changes(
                 {}, {}, {MESSAGES_PER_PEEK}, 'proto_version', '1', 'publication_names', {})",
            self.slot.quietly,
            literal(&self.slot.name),
            literal(log_end),
            literal(&identifier(&self.slot.publication))
        );
        self.lookup.forget_table();
        let mut messages = connection.read(&sql);
        let (mut count, mut at, mut committed, mut columns) = (0, Position::default(), 0, Vec::new());
        let mut commit_time = 0;
        while let Some(message) = answer(self.feed, messages.try_next()).await? {
            count += 1;
            match pgoutput::decode(&message.try_get::<Vec<u8>, _>(0)?)? {
                Message::Begin { commit_lsn, committed_at } => {
                    at = Position { commit_lsn, change: 0 };
                    commit_time = committed_at.saturating_add(skew);
                }
                Message::Commit { end_lsn } => committed = end_lsn,
                Message::Relation { relation, columns: described } if relation == self.slot.relation => {
                    columns = described
                }
                Message::Relation { .. } | Message::Other => {}
                change => {
                    at.change += 1;
                    if at > self.delivered {
                        self.add(change, &columns, commit_time).await?;
                    }
                }
            }
            if self.runs.iter().map(|run| run.lines.len() + 1024).sum::<usize>() >= DELIVERY_BYTES {
                self.deliver(at).await?;
            }
        }
        self.deliver(at).await?;
        Ok((count, committed))
    }

    async fn advance(&mut self, connection: &mut Postgres, target: String) -> anyhow::Result<()> {
        let sql = format!(
            "{} SELECT pg_replication_slot_advance(slot_name, {target}) FROM pg_replication_slots
             WHERE slot_name = {} AND confirmed_flush_lsn < {target}",
            self.slot.quietly,
            literal(&self.slot.name),
            target = literal(&target)
        );
        answer(self.feed, connection.write(&sql)).await
    }

    async fn add(&mut self, change: Message, columns: &[Column], commit_time: i64) -> anyhow::Result<()> {
        let table = self.slot.relation;
        match change {
            // An update that brings a row within the publication's filter comes as an insert that may lack values.
            Message::Insert { relation, new } if relation == table => {
                let new = self.whole_row(columns, None, new).await?;
                self.push(false, &new, commit_time);
            }
            Message::Delete { relation, old } if relation == table => self.push(true, &row(columns, &old), commit_time),
            Message::Update { relation, old, new } if relation == table => {
                let new = self.whole_row(columns, old.as_deref(), new).await?;
                if let Some(old) = old.map(|old| row(columns, &old)).filter(|old| self.has_other_key(old, &new)) {
                    self.push(true, &old, commit_time);
                }
                self.push(false, &new, commit_time);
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

    /// The row after a change, with the values that the log left out.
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
        let logged = whole.0.iter().zip(&new).filter(|(_, value)| **value != Value::Unchanged);
        let logged = Row(logged.map(|(cell, _)| cell.clone()).collect());
        let current =
            self.lookup.current(self.feed, &self.source.capture, self.slot, &logged).await?.unwrap_or_default();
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

    fn push(&mut self, is_deleted: bool, row: &Row, commit_time: i64) {
        match self.runs.last_mut() {
            Some(run) if run.is_deleted == is_deleted => {
                run.lines += &row.to_json_line();
                run.commit_times.push(commit_time);
            }
            _ => self.runs.push(Run { is_deleted, lines: row.to_json_line(), commit_times: vec![commit_time] }),
        }
    }

    async fn deliver(&mut self, at: Position) -> anyhow::Result<()> {
        if self.runs.is_empty() {
            return Ok(());
        }
        let (feed, input, runs) = (self.feed.clone(), self.source.input(), std::mem::take(&mut self.runs));
        let delivery = blocking(move || {
            let of_deleted = only_key_required(feed.contract());
            let parts = runs.iter().map(|run| {
                let contract = if run.is_deleted { &of_deleted } else { feed.contract() };
                let mut part = read_lines(contract, &input, &run.lines, feed.previous_time())?;
                for tag in &mut part.tags {
                    tag.is_deleted = run.is_deleted;
                    tag.committed_at = Some(*run.commit_times.get(tag.line as usize - 1).context("a row spans lines")?);
                }
                Ok(part)
            });
            anyhow::Ok(Delivery::join(feed.contract(), parts.collect::<anyhow::Result<_>>()?)?)
        });
        self.feed.deliver(delivery.await?.at(&self.name, &at)?).await;
        self.delivered = at;
        Ok(())
    }
}

fn row(columns: &[Column], values: &[Value]) -> Row {
    let cells = columns.iter().zip(values).map(|(column, value)| {
        let type_name = match column.type_oid {
            16 => "BOOL",
            20 | 21 | 23 | 700 | 701 | 1700 => "NUMERIC",
            114 | 3802 => "JSON",
            600 => "POINT",
            _ => "TEXT",
        };
        let text = if let Value::Text(text) = value { Some(text.clone()) } else { None };
        (column.name.clone(), Cell::new(type_name, text))
    });
    Row(cells.collect())
}
