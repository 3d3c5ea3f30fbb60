//! A table, a view or a query that is polled, by id, by modified time or by `rowversion`.

mod bookmark;
pub(super) mod connection;
mod counter;
mod polling;
pub(super) mod postgres;
pub(super) mod row;
pub(super) mod sample;
pub(super) mod silence;
mod sql_server;
mod witnesses;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use citypro_model::source;
use citypro_model::time::Span;
use citypro_runtime::blocking;

use self::bookmark::{Bookmark, Modified};
use self::connection::Dialect;
use self::counter::Counter;
use self::polling::Polling;
use self::row::Row;
pub use self::sample::sample;
use self::witnesses::Witnesses;
use super::{Source, poll_interval};
use crate::delivery::RowId;
use crate::external_sort::ExternalSort;
use crate::feed::Feed;
use crate::settings::reveal;

const PART_BYTES: usize = 1 << 20;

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
            (Some(id), None, None) => {
                (id, Bookmark::Id { highest: None, gaps: Vec::new(), witnesses: Witnesses::default() }, 3600)
            }
            (None, Some(modified), None) => (modified, Bookmark::Modified(Modified::default()), 300),
            (None, None, Some(rowversion)) => {
                (rowversion, Bookmark::Rowversion { highest: None, counter: Counter::default() }, 0)
            }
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
        Polling::connect(self, feed).await?.run().await
    }
}

#[async_trait]
impl Source for PolledDatabase {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        self.keep_polling(feed).await.with_context(|| self.name.clone())
    }
}

/// Reads a query's rows into an external sort, a part at a time.
pub(super) struct Gathering {
    feed: Arc<Feed>,
    input: String,
    sort: ExternalSort,
    lines: String,
    tags: Vec<(Option<RowId>, bool)>,
}

impl Gathering {
    pub fn new(feed: &Arc<Feed>, input: &str) -> Self {
        Self {
            feed: feed.clone(),
            input: input.to_owned(),
            sort: ExternalSort::new(feed),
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
        Ok(!self.sort.has_enough())
    }

    pub async fn finish(mut self) -> anyhow::Result<ExternalSort> {
        if !self.tags.is_empty() {
            self.flush().await?;
        }
        Ok(self.sort)
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        let (feed, input, lines) = (self.feed.clone(), self.input.clone(), std::mem::take(&mut self.lines));
        let mut part = blocking(move || row::read_lines(feed.contract(), &input, &lines, None)).await?;
        let tags = std::mem::take(&mut self.tags);
        for tag in &mut part.tags {
            (tag.id, tag.is_deleted) = *tags.get(tag.line as usize - 1).context("a row spans lines")?;
        }
        self.sort.add(part).await
    }
}
