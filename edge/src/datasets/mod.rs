//! Datasets: rows that stay at the agency, and are read for each question.
//!
//! ```text
//! source ─► contract ─► conditions ─► aggregates ─► limit
//! ```
//!
//! The edge itself tests every condition, on typed and masked values. A database is asked to leave rows out only where
//! it cannot lose one that would pass, so its collations and conversions never decide what is disclosed.

mod cached;
mod decoding;
mod files;
mod mongo;
mod narrowing;
mod sql;

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use citypro_model::Contract;
use citypro_model::contract::{Field, OnError};
use citypro_model::dataset::{DatasetOffer, DatasetSource};
use citypro_model::selection::{Condition, Selection};
use citypro_sql::federation;
use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::{ident, lit};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::feed::Feed;
use crate::settings::DatasetSettings;
use crate::shape::Shaper;

pub const MEMORY_BYTES: usize = 128 << 20;

pub type Batches = BoxStream<'static, anyhow::Result<RecordBatch>>;

pub struct Dataset {
    pub settings: DatasetSettings,
    pub offer: DatasetOffer,
    source: Source,
}

enum Source {
    Sql(sql::Database),
    Mongo(mongo::Collection),
    Files(files::Files),
    Cached(cached::Cached),
}

/// One reading of a source.
struct Reading<'a> {
    settings: &'a DatasetSettings,
    selection: &'a Selection,
    /// As much of the dataset's contract as the selection needs.
    contract: Contract,
    losses: Losses,
}

enum Fetched {
    /// With the fields that a provider gives. They include every row that meets the conditions.
    Provided(Batches),
    /// With the whole contract's fields, computed and masked.
    Shaped(Batches),
    /// The selection's groups and aggregates.
    Aggregated(Batches),
}

/// What a reading could not give. It reaches the core, so it quotes no row and no path.
#[derive(Clone, Default)]
pub struct Losses(Arc<Mutex<(u64, Vec<String>)>>);

impl Losses {
    fn count_refused(&self, rows: usize, reason: Option<&str>) {
        let mut losses = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(reason) = reason.filter(|_| losses.0 == 0) {
            tracing::debug!("a dataset's row breaks its contract: {reason}");
        }
        losses.0 += rows as u64;
    }

    pub fn note(&self, notice: String) {
        let (_, notices) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    /// Each goes on from the dataset's name.
    pub fn notices(&self) -> Vec<String> {
        let (refused, notices) = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let refused = (refused > 0).then(|| format!("has rows that break its contract, and {refused} were left out"));
        notices.into_iter().chain(refused).collect()
    }
}

impl Dataset {
    /// It connects to nothing.
    pub fn open(settings: &DatasetSettings, feeds: &[Arc<Feed>]) -> anyhow::Result<Self> {
        let DatasetSettings { contract, folder, .. } = settings;
        citypro_formats::check_readable(&contract.provided())?;
        Shaper::new(contract, &settings.keys)?;
        let source = match &settings.source {
            DatasetSource::Database { url, table, query, .. } => {
                Source::Sql(sql::Database::open(url, table.as_deref(), query.as_deref(), folder)?)
            }
            DatasetSource::Mongodb { url, collection, .. } => {
                Source::Mongo(mongo::Collection::open(url, collection, folder)?)
            }
            DatasetSource::File { path } => Source::Files(files::Files::open(path, folder)?),
            DatasetSource::Feed { keep } => {
                let feed =
                    feeds.iter().find(|feed| feed.name() == contract.feed).context("this edge has no such feed")?;
                ensure!(feed.settings().contract == *contract, "its contract must be the feed's own");
                Source::Cached(cached::Cached { feed: feed.clone(), keep: *keep })
            }
        };
        Ok(Self { offer: settings.offer(), settings: settings.clone(), source })
    }

    /// The first offset of a feed's cache that it needs kept.
    pub fn needs_from(&self, feed: &str) -> u64 {
        match &self.source {
            Source::Cached(cached) if cached.feed.name() == feed => cached.start(),
            _ => u64::MAX,
        }
    }

    /// Whether a selection's columns and values fit the fields on offer.
    pub fn check(&self, selection: &Selection) -> Result<(), DataFusionError> {
        let schema = self.offer.contract().schema();
        selection.conditions.iter().try_for_each(|condition| federation::to_expr(condition, &schema).map(drop))
    }

    /// The policy is the caller's to apply.
    pub async fn read(&self, selection: &Selection, losses: &Losses) -> anyhow::Result<Batches> {
        let contract = match self.source {
            Source::Cached(_) => self.settings.contract.clone(),
            _ => part_needed(&self.settings.contract, selection),
        };
        let reading = Reading { settings: &self.settings, selection, contract, losses: losses.clone() };
        let fetched = match &self.source {
            Source::Sql(database) => database.fetch(&reading).await?,
            Source::Mongo(collection) => collection.fetch(&reading).await?,
            Source::Files(files) => files.fetch(&reading)?,
            Source::Cached(cached) => cached.fetch(&reading).await?,
        };
        let batches = match fetched {
            Fetched::Provided(rows) => reading.select(reading.shape(rows)?).await?,
            Fetched::Shaped(rows) => reading.select(rows).await?,
            Fetched::Aggregated(groups) => groups,
        };
        Ok(limited(batches, selection.limit.unwrap_or(u64::MAX)))
    }
}

/// A dataset has no event time, key or required field: a row is judged only by the cells that are read.
fn part_needed(contract: &Contract, selection: &Selection) -> Contract {
    let read = selection.columns_read();
    let is_read = |field: &Field| read.contains(field.name.as_str());
    let needs_all =
        contract.filter.is_some() || contract.fields.iter().any(|field| is_read(field) && field.sql.is_some());
    let needed = contract.fields.iter().filter(|field| needs_all || is_read(field));
    let mut fields: Vec<_> = needed.map(|field| Field { required: false, ..field.clone() }).collect();
    if fields.is_empty() {
        // Rows are only counted, but a reader needs some field.
        let any = contract.provided().fields.into_iter().next();
        fields.extend(any.map(|field| Field { required: false, on_error: OnError::Null, ..field }));
    }
    Contract { time: None, key: Vec::new(), incident: None, fields, ..contract.clone() }
}

impl Reading<'_> {
    fn shape(&self, rows: Batches) -> anyhow::Result<Batches> {
        let shaper = Shaper::new(&self.contract, &self.settings.keys)?;
        let losses = self.losses.clone();
        let shape = move |rows: anyhow::Result<RecordBatch>| {
            let shaped = shaper.apply(&rows?, |_| false)?;
            losses.count_refused(shaped.refused.len(), shaped.refused.first().map(|(.., reason)| reason.as_str()));
            Ok(shaped.rows)
        };
        Ok(rows.map(shape).boxed())
    }

    async fn select(&self, rows: Batches) -> anyhow::Result<Batches> {
        let (schema, context) = (self.contract.schema(), citypro_sql::query_context(chrono_tz::UTC, MEMORY_BYTES)?);
        let all = federation::to_expr(&Condition::All(self.selection.conditions.clone()), &schema)?;
        let test = context.create_physical_expr(all, &DFSchema::try_from(schema.clone())?)?;
        let passing = rows.map(move |rows| {
            let rows = rows?;
            Ok(filter_record_batch(&rows, test.evaluate(&rows)?.into_array(rows.num_rows())?.as_boolean())?)
        });
        let Some(aggregates) = &self.selection.aggregates else {
            let places =
                self.selection.columns.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
            return Ok(passing.map(move |rows: anyhow::Result<RecordBatch>| Ok(rows?.project(&places)?)).boxed());
        };
        let calls = aggregates.iter().enumerate().map(|(index, aggregate)| {
            let argument = aggregate.column.as_ref().map_or(lit(1), ident);
            Ok(context.udaf(aggregate.function.name())?.call(vec![argument]).alias(format!("aggregate {index}")))
        });
        let calls = calls.collect::<Result<_, DataFusionError>>()?;
        let passing = passing.map_err(|error: anyhow::Error| DataFusionError::External(error.into()));
        let table = context.read_table(federation::stream_table(schema, passing.boxed())?)?;
        let groups = table.aggregate(self.selection.columns.iter().map(ident).collect(), calls)?;
        Ok(groups.execute_stream().await?.err_into().boxed())
    }
}

/// The source is dropped, and so cancelled, as soon as it has given enough.
fn limited(batches: Batches, limit: u64) -> Batches {
    let next = async |(mut batches, left): (Batches, u64)| {
        let rows = if left == 0 { None } else { batches.try_next().await? };
        Ok(rows.map(|rows| {
            let taken = left.min(rows.num_rows() as u64);
            (rows.slice(0, taken as usize), (batches, left - taken))
        }))
    };
    futures::stream::try_unfold((batches, limit), next).boxed()
}
