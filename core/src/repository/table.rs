//! A stored feed, as a table for DataFusion.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_sql::pseudonyms::{Kinds, kinds_of_feed};
use citypro_sql::zone;
use citypro_store::Store;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use tokio::runtime::Handle;

use super::reader::VerifyingReaders;
use super::schema::{DAY, stored_schema};
use super::verifying::FileVerifier;
use crate::db;
use crate::db::event_files::ListedFile;

/// Where a query's session finds the repository's files.
pub const STORE_URL: &str = "citypro://repository";

/// Every version of every row, with the platform's columns.
#[derive(Debug, Clone)]
pub struct StoredFeed {
    store: Store,
    contract: Contract,
    /// Files with no event time in this span are not opened.
    span: RangeInclusive<i64>,
    /// Nor are those with no row that was received in this one.
    received: RangeInclusive<i64>,
    zone: Tz,
    /// `_backfill` is for rules. `SELECT *` has never given it.
    has_backfill_column: bool,
}

impl StoredFeed {
    pub fn new(store: Store, contract: Contract, span: RangeInclusive<i64>) -> Self {
        Self { store, contract, span, received: i64::MIN..=i64::MAX, zone: Tz::UTC, has_backfill_column: false }
    }

    pub fn in_zone(self, zone: Tz) -> Self {
        Self { zone, ..self }
    }

    pub fn received_in(self, received: RangeInclusive<i64>) -> Self {
        Self { received, ..self }
    }

    pub fn with_backfill_column(self) -> Self {
        Self { has_backfill_column: true, ..self }
    }

    pub fn kinds(&self) -> Kinds {
        kinds_of_feed(&self.contract)
    }

    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    pub fn narrowed(&self, filters: &[Expr]) -> Self {
        let (first, last) = self.span_under(filters);
        Self { span: first..=last, ..self.clone() }
    }

    /// The span, narrowed by each filter that compares the event time with a constant.
    fn span_under(&self, filters: &[Expr]) -> (i64, i64) {
        let (mut first, mut last) = (*self.span.start(), *self.span.end());
        for filter in filters {
            let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { continue };
            let (column, earliest, latest) = match (&**left, right.as_literal()) {
                (column, Some(&ScalarValue::TimestampMicrosecond(Some(time), _))) => (column, time, time),
                // The city's day lies within a day of UTC's.
                (Expr::Cast(cast), Some(&ScalarValue::Date32(Some(day)))) => {
                    (&*cast.expr, (i64::from(day) - 1).saturating_mul(DAY), (i64::from(day) + 2).saturating_mul(DAY))
                }
                _ => continue,
            };
            if column.try_as_col().map(|column| &column.name) == self.contract.time.as_ref() {
                first = if matches!(op, Operator::Gt | Operator::GtEq | Operator::Eq) {
                    first.max(earliest)
                } else {
                    first
                };
                last = if matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq) { last.min(latest) } else { last };
            }
        }
        (first, last)
    }
}

fn names_values(filter: &Expr) -> bool {
    matches!(
        filter,
        Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }) | Expr::InList(InList { negated: false, .. })
    )
}

#[async_trait]
impl TableProvider for StoredFeed {
    fn schema(&self) -> SchemaRef {
        let stored = stored_schema(&self.contract);
        let shown = stored.fields().iter().filter(|field| self.has_backfill_column || field.name() != "_backfill");
        zone::schema_in(&Arc::new(Schema::new(Vec::from_iter(shown.cloned()))), self.zone)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (first, last) = self.span_under(filters);
        let times = first..=last;
        let listed =
            citypro_sql::on_server(db::event_files::to_scan(&self.store, &self.contract.feed, &times, &self.received))
                .await;
        let listed = listed.map_err(|error| DataFusionError::External(error.into()))?;
        if listed.is_empty() {
            let schema =
                projection.map_or(Ok(self.schema()), |columns| self.schema().project(columns).map(Arc::new))?;
            return Ok(Arc::new(EmptyExec::new(schema)));
        }
        if let Some(damaged) = listed.iter().find_map(ListedFile::known_damage) {
            return Err(DataFusionError::External(damaged.into()));
        }
        let url = ObjectStoreUrl::parse(STORE_URL)?;
        let files = Vec::from_iter(listed.iter().map(|file| PartitionedFile::new(file.path.clone(), file.bytes)));
        let readers = VerifyingReaders {
            verifier: FileVerifier { store: self.store.clone(), files: state.runtime_env().object_store(&url)? },
            server: citypro_sql::on_server(async { Handle::current() }).await,
            files: files.iter().map(|file| file.path().clone()).zip(listed.into_iter().map(Arc::new)).collect(),
        };
        // Reading the other columns only for the rows that pass repays its cost if those are few.
        let source = ParquetSource::new(self.schema()).with_pushdown_filters(filters.iter().any(names_values));
        let source = source.with_parquet_file_reader_factory(Arc::new(readers));
        let scan = FileScanConfigBuilder::new(url, Arc::new(source))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_projection_indices(projection.map(<[usize]>::to_vec))?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}
