//! A table, a view or a query that is polled, by id, by modified time or by `rowversion`.

mod bookmark;
pub(super) mod connection;
pub(super) mod row;
mod sql_server;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use citypro_broker::blocking;
use citypro_model::source;
use citypro_model::time::{Span, instant};
use futures::TryStreamExt;

use self::bookmark::{Bookmark, Modified, Poll};
use self::connection::{Connection, Dialect};
use self::row::Row;
use super::{Source, poll_interval};
use crate::delivery::{Delivery, RowId, row_id};
use crate::feed::Feed;
use crate::settings::reveal;
use crate::sweep::Sweep;

const PART_BYTES: usize = 1 << 20;
/// Rows that a poll reads again are dropped here, up to this many. The feed drops any more, and counts them as repeats.
const MAX_REMEMBERED_ROWS: usize = 200_000;
/// A connection that has gone silent is given up after this long.
const ROW_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub struct PolledDatabase {
    url: String,
    folder: PathBuf,
    dialect: Dialect,
    /// What follows `FROM`.
    relation: String,
    name: String,
    column: String,
    start: Bookmark,
    deleted: Option<String>,
    interval: Duration,
    patience: Span,
}

impl PolledDatabase {
    pub fn open(settings: &source::PolledDatabase, folder: &Path) -> anyhow::Result<Self> {
        let url = reveal(&settings.url, folder).context("`url`")?;
        let dialect = Dialect::of(&url)?;
        let relation = dialect.relation(settings.table.as_deref(), settings.query.as_deref())?;
        let name = settings.table.as_ref().map_or("the query".to_owned(), |table| format!("table {table}"));
        let (column, start, patience_seconds) = match (&settings.id, &settings.modified, &settings.rowversion) {
            (Some(id), None, None) => (id, Bookmark::Id { highest: None, gaps: Vec::new() }, 3600),
            (None, Some(modified), None) => (modified, Bookmark::Modified(Modified::default()), 300),
            (None, None, Some(rowversion)) => (rowversion, Bookmark::Rowversion { highest: None }, 0),
            _ => bail!("name the column to poll by, as one of `id`, `modified` and `rowversion`"),
        };
        ensure!(settings.rowversion.is_none() || dialect == Dialect::SqlServer, "only SQL Server has `rowversion`");
        Ok(Self {
            column: column.clone(),
            deleted: settings.deleted.clone(),
            interval: poll_interval(settings.interval, 5)?,
            patience: settings.patience.unwrap_or(Span::seconds(patience_seconds)),
            folder: folder.to_owned(),
            url,
            dialect,
            relation,
            name,
            start,
        })
    }

    async fn keep_polling(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let position = format!("database/{}", self.column);
        let saved = feed.position(&position).await?;
        let is_of_this_kind = |saved: &Bookmark| std::mem::discriminant(saved) == std::mem::discriminant(&self.start);
        let mut bookmark = saved.filter(is_of_this_kind).unwrap_or_else(|| self.start.clone());
        let (mut connection, mut remembered) = (Connection::open(&self.url, &self.folder).await?, HashSet::new());
        loop {
            let now = instant(feed.now());
            let local_now = now.naive_utc().max(now.with_timezone(&feed.contract().timezone()).naive_local());
            let poll = Poll { started: now.timestamp_micros(), patience: self.patience.micros(), local_now };
            let (sweep, moved) = self.poll(feed, &mut connection, &bookmark, poll, &mut remembered).await?;
            let closing = Delivery::empty(feed.contract());
            sweep.finish(if moved == bookmark { closing } else { closing.at(&position, &moved)? }).await?;
            bookmark = moved;
            feed.caught_up(poll.started).await?;
            tokio::time::sleep(self.interval).await;
        }
    }

    async fn poll(
        &self,
        feed: &Arc<Feed>,
        connection: &mut Connection,
        bookmark: &Bookmark,
        poll: Poll,
        remembered: &mut HashSet<RowId>,
    ) -> anyhow::Result<(Sweep, Bookmark)> {
        let column = self.dialect.quote(&self.column);
        let sql = format!("SELECT * FROM {} WHERE {} ORDER BY {column}", self.relation, bookmark.condition(&column));
        let mut rows = connection.rows(sql).await?;
        let (mut gathering, mut moved, earlier) =
            (Gathering::new(feed, &self.name), bookmark.clone(), std::mem::take(remembered));
        // Equal rows have equal values in the polled column, so only those of one value need counting.
        let (mut value, mut occurrences) = (String::new(), HashMap::<RowId, u64>::new());
        while let Some(row) =
            tokio::time::timeout(ROW_TIMEOUT, rows.try_next()).await.context("it does not answer")??
        {
            let cell = |column: &str| row.get(column).with_context(|| format!("there is no column `{column}`"));
            let next_value = cell(&self.column)?.text().unwrap_or_default();
            // It goes back into SQL, where MySQL takes no `Z`.
            let next_value = if self.dialect == Dialect::MySql { next_value.trim_end_matches('Z') } else { next_value };
            if next_value != value {
                value = next_value.to_owned();
                occurrences.clear();
            }
            moved.pass(&value, poll).with_context(|| format!("column `{}`", self.column))?;
            let line = row.to_json_line();
            let occurrence = occurrences.entry(row_id(&[line.as_bytes()])).and_modify(|count| *count += 1).or_insert(0);
            let id = row_id(&[line.as_bytes(), &occurrence.to_le_bytes()]);
            if remembered.len() < MAX_REMEMBERED_ROWS {
                remembered.insert(id);
            }
            if bookmark.wants(&value) && !earlier.contains(&id) {
                let mark = self.deleted.as_deref().map(cell).transpose()?.and_then(row::Cell::text);
                if !gathering.add(&row, Some(id), mark.is_some_and(means_deleted)).await? {
                    break;
                }
            }
        }
        moved.conclude(poll);
        Ok((gathering.finish().await?, moved))
    }
}

#[async_trait]
impl Source for PolledDatabase {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        self.keep_polling(feed).await.with_context(|| self.name.clone())
    }
}

fn means_deleted(mark: &str) -> bool {
    let is_mysql_zero_date = mark.starts_with("0000-00-00");
    !is_mysql_zero_date && !["", "0", "false", "f", "n", "no"].contains(&&*mark.trim().to_lowercase())
}

/// Reads a query's rows into a sweep, a part at a time.
pub(super) struct Gathering {
    feed: Arc<Feed>,
    input: String,
    sweep: Sweep,
    lines: String,
    tags: Vec<(Option<RowId>, bool)>,
}

impl Gathering {
    pub fn new(feed: &Arc<Feed>, input: &str) -> Self {
        Self {
            feed: feed.clone(),
            input: input.to_owned(),
            sweep: Sweep::new(feed),
            lines: String::new(),
            tags: Vec::new(),
        }
    }

    /// Gives whether more rows are wanted.
    pub async fn add(&mut self, row: &Row, id: Option<RowId>, is_deleted: bool) -> anyhow::Result<bool> {
        self.lines += &row.to_json_line();
        self.tags.push((id, is_deleted));
        if self.lines.len() >= PART_BYTES {
            self.flush().await?;
        }
        Ok(!self.sweep.has_enough())
    }

    pub async fn finish(mut self) -> anyhow::Result<Sweep> {
        if !self.tags.is_empty() {
            self.flush().await?;
        }
        Ok(self.sweep)
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        let (feed, input, lines) = (self.feed.clone(), self.input.clone(), std::mem::take(&mut self.lines));
        let mut part = blocking(move || row::read_lines(feed.contract(), &input, &lines, None)).await?;
        let tags = std::mem::take(&mut self.tags);
        for tag in &mut part.tags {
            (tag.id, tag.is_deleted) = *tags.get(tag.line as usize - 1).context("a row spans lines")?;
        }
        self.sweep.add(part).await
    }
}
