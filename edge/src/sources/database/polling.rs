//! One connection's polls of a table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use citypro_model::Contract;
use citypro_model::contract::{Column, Field};
use citypro_model::name::mentioned_in;
use citypro_model::time::{MICROS_PER_SECOND, instant};
use futures::TryStreamExt;

use super::bookmark::{Bookmark, Poll};
use super::connection::{Connection, Dialect};
use super::counter::{Extent, Stamped};
use super::row::{Cell, Row};
use super::silence::answer;
use super::witnesses::{Evidence, MAX_LATEST, Witness, Witnesses};
use super::{Gathering, PolledDatabase};
use crate::delivery::{Delivery, RowId, row_id};
use crate::external_sort::ExternalSort;
use crate::feed::{Feed, Problem};

/// Rows that a poll reads again are dropped here, up to this many. The feed drops any more, and counts them as repeats.
const MAX_REMEMBERED_ROWS: usize = 200_000;
/// Polls look back about once a minute, and at least once in so many.
const MOST_POLLS_PER_LOOK_BACK: u128 = 12;
const REPORTED_FOR: i64 = 86_400 * MICROS_PER_SECOND;
/// Longer than a tick of any database's clock.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(1100);

pub struct Polling<'a> {
    source: &'a PolledDatabase,
    feed: &'a Arc<Feed>,
    connection: Connection,
    /// The polled column, in quotes.
    column: String,
    select_list: String,
    last_poll: HashSet<RowId>,
    /// Nothing until there has been one.
    since_look_back: Option<HashSet<RowId>>,
    is_time_volatile: bool,
    went_back_at: Option<i64>,
    /// That was the counter's doing, and not a clock's.
    has_restarted: bool,
}

struct Found {
    sort: ExternalSort,
    moved: Bookmark,
    rows: HashSet<RowId>,
    /// By id: the last row that was read before is still there.
    is_anchored: bool,
    has_gone_back: bool,
}

impl<'a> Polling<'a> {
    pub async fn connect(source: &'a PolledDatabase, feed: &'a Arc<Feed>) -> anyhow::Result<Self> {
        let mut connection = Connection::open(&source.url, &source.folder).await?;
        Ok(Self {
            select_list: answer(feed, connection.all_columns(&source.relation)).await?,
            column: source.dialect.quote(&source.column),
            source,
            feed,
            connection,
            last_poll: HashSet::new(),
            since_look_back: None,
            is_time_volatile: false,
            went_back_at: None,
            has_restarted: false,
        })
    }

    pub async fn run(&mut self) -> anyhow::Result<()> {
        let (source, feed) = (self.source, self.feed);
        let position = format!("database/{}", source.column);
        let is_of_this_kind = |saved: &Bookmark| std::mem::discriminant(saved) == std::mem::discriminant(&source.start);
        let mut bookmark =
            feed.position(&position).await?.filter(is_of_this_kind).unwrap_or_else(|| source.start.clone());
        let polls_per_look_back =
            (Duration::from_secs(60).as_nanos() / source.interval.as_nanos()).clamp(1, MOST_POLLS_PER_LOOK_BACK);
        for count in 0.. {
            let (now, zone) = (instant(feed.now()), feed.contract().timezone());
            let is_in_repeated_hour = bookmark.is_in_repeated_hour(zone);
            let poll = Poll {
                started: now.timestamp_micros(),
                patience: source.patience.micros(),
                local_now: now.naive_utc().max(now.with_timezone(&zone).naive_local()),
                looks_back: count % polls_per_look_back == 0 || is_in_repeated_hour,
            };
            let Found { sort, moved, rows, has_gone_back, .. } = self.poll(bookmark.clone(), poll).await?;
            self.remember(rows, poll);
            self.report(has_gone_back && !is_in_repeated_hour, poll);
            let closing = Delivery::empty(feed.contract());
            sort.finish(if moved == bookmark { closing } else { closing.at(&position, &moved)? }).await?;
            bookmark = moved;
            feed.caught_up(poll.started).await?;
            tokio::time::sleep(source.interval).await;
        }
        Ok(())
    }

    async fn poll(&mut self, mut bookmark: Bookmark, poll: Poll) -> anyhow::Result<Found> {
        if self.has_started_again(&mut bookmark, poll).await? {
            // Nothing says which rows bear new stamps, so all are read. The feed drops those that it has had.
            (self.last_poll, self.since_look_back, self.has_restarted) = (HashSet::new(), None, true);
            return Ok(Found { has_gone_back: true, ..self.read(&self.source.start, poll).await? });
        }
        loop {
            let found = self.read(&bookmark, poll).await?;
            let Some((highest, witnesses)) = bookmark.anchor().filter(|_| !found.is_anchored) else {
                return Ok(found);
            };
            let evidence = self.evidence(highest, witnesses).await?;
            if !bookmark.reconcile(&evidence) {
                return Ok(found);
            }
        }
    }

    async fn read(&mut self, bookmark: &Bookmark, poll: Poll) -> anyhow::Result<Found> {
        let (source, feed) = (self.source, self.feed);
        let (mut gathering, mut moved) = (Gathering::new(feed, &source.name), bookmark.clone());
        let (mut read, mut is_anchored, mut has_gone_back) = (HashSet::new(), false, false);
        let knows_all_read = self.since_look_back.as_ref().is_some_and(|rows| rows.len() < MAX_REMEMBERED_ROWS);
        // Equal rows have equal values in the polled column, so only those of one value need counting.
        let (mut value, mut occurrences) = (String::new(), HashMap::<RowId, u64>::new());
        for condition in bookmark.conditions(&self.column, poll) {
            let sql = self.selecting(&condition);
            let mut rows = answer(feed, self.connection.rows(sql)).await?;
            while let Some(row) = answer(feed, rows.try_next()).await? {
                let cell = |column: &str| row.get(column).with_context(|| format!("there is no column `{column}`"));
                let next_value = cell(&source.column)?.text().unwrap_or_default();
                // It goes back into SQL, where MySQL takes no `Z`.
                let next_value =
                    if source.dialect == Dialect::MySql { next_value.trim_end_matches('Z') } else { next_value };
                if next_value != value {
                    value = next_value.to_owned();
                    occurrences.clear();
                }
                moved.pass(&value, poll).with_context(|| format!("column `{}`", source.column))?;
                let line = row.to_json_line();
                let values = row_id(&[line.as_bytes()]);
                if let (Bookmark::Id { witnesses, .. }, Ok(id)) = (&mut moved, value.parse()) {
                    let witness = witness(&feed.settings().contract, id, &row, values);
                    is_anchored |=
                        bookmark.anchor().is_some_and(|(_, known)| known.ends_with(witness, self.is_time_volatile));
                    witnesses.note(witness);
                }
                if let Some((counter, stamp)) = moved.counter().zip(stamp(&value)) {
                    counter.note((stamp, short(values)));
                }
                let occurrence = occurrences.entry(values).and_modify(|count| *count += 1).or_insert(0);
                let id = row_id(&[line.as_bytes(), &occurrence.to_le_bytes()]);
                if read.len() < MAX_REMEMBERED_ROWS {
                    read.insert(id);
                }
                let is_known = self.since_look_back.iter().chain([&self.last_poll]).any(|rows| rows.contains(&id));
                if bookmark.wants(&value) && !is_known {
                    has_gone_back |= bookmark.is_reused(&value) || knows_all_read && bookmark.is_behind(&value);
                    let mark = source.deleted.as_deref().map(cell).transpose()?.and_then(Cell::text);
                    if !gathering.add(&row, Some(id), mark.is_some_and(means_deleted)).await? {
                        break;
                    }
                }
            }
        }
        moved.conclude(poll);
        Ok(Found { sort: gathering.finish().await?, moved, rows: read, is_anchored, has_gone_back })
    }

    fn selecting(&self, condition: &str) -> String {
        format!("SELECT {} FROM {} WHERE {condition} ORDER BY {}", self.select_list, self.source.relation, self.column)
    }

    async fn has_started_again(&mut self, bookmark: &mut Bookmark, poll: Poll) -> anyhow::Result<bool> {
        let is_rowversion = matches!(bookmark, Bookmark::Rowversion { .. });
        let latest = bookmark.latest().and_then(stamp);
        let Some((latest, counter)) = latest.zip(bookmark.counter()) else { return Ok(false) };
        // With no index on the column, this takes a scan of the table.
        let extent =
            if poll.looks_back || counter.is_empty() { self.extent(is_rowversion).await? } else { Extent::default() };
        if counter.is_empty() {
            // A bookmark of version 0.1.0 has its place and no more.
            let known = Vec::from_iter(extent.ends.into_iter().flat_map(|(least, _)| [least, latest]));
            self.stamped(&known, is_rowversion).await?.into_iter().for_each(|row| counter.note(row));
            return Ok(extent.is_below(latest));
        }
        let rows = self.stamped(&counter.witnessed(), is_rowversion).await?;
        if counter.is_given_out_again(&rows) {
            tokio::time::sleep(SECOND_LOOK_AFTER).await;
            let again = self.stamped(&counter.witnessed(), is_rowversion).await?;
            if again.len() == rows.len() && again.iter().all(|row| !rows.contains(row)) {
                counter.disregard_values();
            }
        }
        Ok(counter.has_fallen(extent) || counter.is_given_out_again(&rows))
    }

    async fn extent(&mut self, is_rowversion: bool) -> anyhow::Result<Extent> {
        let end = |function: &str| format!("(SELECT {function}({}) FROM {})", self.column, self.source.relation);
        let next = if is_rowversion { "MIN_ACTIVE_ROWVERSION()" } else { "NULL" };
        let sql = format!("SELECT {} AS lowest, {} AS highest, {next} AS upcoming", end("MIN"), end("MAX"));
        let found = self.all(sql).await?.pop().unwrap_or_default();
        let [lowest, highest, next] = ["lowest", "highest", "upcoming"].map(|name| stamp(found.get(name)?.text()?));
        Ok(Extent { ends: lowest.zip(highest), next })
    }

    async fn stamped(&mut self, stamps: &[i64], is_rowversion: bool) -> anyhow::Result<Vec<Stamped>> {
        if stamps.is_empty() {
            return Ok(Vec::new());
        }
        let spell = |stamp: &i64| if is_rowversion { format!("0x{stamp:016X}") } else { stamp.to_string() };
        let stamps = Vec::from_iter(stamps.iter().map(spell)).join(", ");
        let rows = self.all(self.selecting(&format!("{} IN ({stamps})", self.column))).await?;
        let of_row = |row: &Row| {
            Some((stamp(row.get(&self.source.column)?.text()?)?, short(row_id(&[row.to_json_line().as_bytes()]))))
        };
        Ok(rows.iter().filter_map(of_row).collect())
    }

    async fn evidence(&mut self, highest: i64, witnesses: &Witnesses) -> anyhow::Result<Evidence> {
        let (column, relation) = (&self.column, &self.source.relation);
        let end = |function: &str| format!("(SELECT {function}({column}) FROM {relation} WHERE {column} <= {highest})");
        let sql = format!("SELECT {} AS lowest, {} AS highest", end("MIN"), end("MAX"));
        let ends = self.all(sql).await?.into_iter().flat_map(|row| row.0);
        let ends: Vec<i64> = ends.filter_map(|(_, cell)| cell.text()?.parse().ok()).collect();
        let last_few = ends.last().into_iter().flat_map(|last| last.saturating_sub(MAX_LATEST as i64)..*last);
        let ids: Vec<_> = ends.iter().copied().chain(last_few).chain(witnesses.ids()).chain([highest]).collect();
        let rows = if ends.is_empty() { Vec::new() } else { self.witnesses(&ids).await? };
        if !self.is_time_volatile && rows.iter().any(|row| witnesses.has_another_time_for(row)) {
            tokio::time::sleep(SECOND_LOOK_AFTER).await;
            let again = self.witnesses(&ids).await?;
            let has_changed = |row: &Witness| !rows.iter().any(|first| first.time == row.time);
            self.is_time_volatile = again.len() == rows.len() && again.iter().all(has_changed);
        }
        Ok(Evidence { rows, is_time_volatile: self.is_time_volatile })
    }

    async fn witnesses(&mut self, ids: &[i64]) -> anyhow::Result<Vec<Witness>> {
        let ids = Vec::from_iter(ids.iter().map(i64::to_string)).join(", ");
        let rows = self.all(self.selecting(&format!("{} IN ({ids})", self.column))).await?;
        let of_row = |row: &Row| {
            let id = row.get(&self.source.column)?.text()?.parse().ok()?;
            Some(witness(&self.feed.settings().contract, id, row, row_id(&[row.to_json_line().as_bytes()])))
        };
        Ok(rows.iter().filter_map(of_row).collect())
    }

    async fn all(&mut self, sql: String) -> anyhow::Result<Vec<Row>> {
        let rows = answer(self.feed, self.connection.rows(sql)).await?;
        answer(self.feed, rows.try_collect()).await
    }

    fn remember(&mut self, rows: HashSet<RowId>, poll: Poll) {
        let kept = self.since_look_back.get_or_insert_default();
        if poll.looks_back {
            kept.clear();
        }
        kept.extend(rows.iter().take(MAX_REMEMBERED_ROWS.saturating_sub(kept.len())));
        self.last_poll = rows;
    }

    fn report(&mut self, has_gone_back: bool, poll: Poll) {
        if has_gone_back {
            self.went_back_at = Some(poll.started);
        }
        let problem = match self.source.start {
            Bookmark::Id { .. } => {
                "Its table's ids have gone back, as after a truncation, so the edge read them again."
            }
            _ if self.has_restarted => {
                "Its table's counter has gone back, as after a restore, so the edge read the table again."
            }
            _ => "Rows came with times that had gone back, as when a clock is set. The edge looks an hour back.",
        };
        let is_recent = self.went_back_at.is_some_and(|at| poll.started.saturating_sub(at) < REPORTED_FOR);
        self.feed.set_problem(Problem::CursorWentBack, is_recent.then(|| problem.into()));
    }
}

fn witness(contract: &Contract, id: i64, row: &Row, values: RowId) -> Witness {
    let time = contract.time_index().map(|time| &contract.fields[time]);
    let inputs = time.and_then(|time| time.sql.as_deref()).map(mentioned_in).unwrap_or_default();
    let gives_time = |field: &&Field| time == Some(field) || inputs.contains(&field.name.to_lowercase());
    let columns = Vec::from_iter(contract.fields.iter().filter(gives_time).flat_map(Field::columns));
    let cells = columns.iter().filter_map(|column| match column {
        Column::Name(name) => Some(row.get(name)?.text()?.as_bytes()),
        Column::Position(_) => None,
    });
    Witness { id, time: short(row_id(&cells.collect::<Vec<_>>())), values: short(values) }
}

fn short(hash: RowId) -> u32 {
    u128::from_le_bytes(hash) as u32
}

/// A whole number, or a `rowversion`.
fn stamp(value: &str) -> Option<i64> {
    value.strip_prefix("0x").map_or_else(|| value.parse().ok(), |digits| i64::from_str_radix(digits, 16).ok())
}

fn means_deleted(mark: &str) -> bool {
    let is_mysql_zero_date = mark.starts_with("0000-00-00");
    !is_mysql_zero_date && !["", "0", "false", "f", "n", "no"].contains(&&*mark.trim().to_lowercase())
}
