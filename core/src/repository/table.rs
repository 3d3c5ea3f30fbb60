//! A stored feed, as a table for DataFusion.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use citypro_model::Contract;
use citypro_model::contract::OnRepeat;
use citypro_sql::pseudonyms::{Kinds, kinds_of_feed};
use citypro_store::Store;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::common::TableReference;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::provider_as_source;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprFunctionExt, Operator, TableProviderFilterPushDown, TableType, when,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::{DataFrame, SessionContext, ident, lit};

use super::files::stored_schema;

/// Where a query's session finds the repository's files.
pub const STORE_URL: &str = "citypro://repository";

/// Every version of every row, with the platform's columns.
#[derive(Debug)]
pub struct StoredFeed {
    store: Store,
    contract: Contract,
    /// Files with no event time in this span are not opened.
    span: RangeInclusive<i64>,
}

impl StoredFeed {
    pub fn new(store: Store, contract: Contract, span: RangeInclusive<i64>) -> Self {
        Self { store, contract, span }
    }

    pub fn kinds(&self) -> Kinds {
        kinds_of_feed(&self.contract)
    }

    /// The feed as people mean it: the contract's columns, and only the latest version of each row that is not deleted.
    pub fn latest(self, context: &SessionContext) -> Result<DataFrame> {
        let contract = self.contract.clone();
        // The scan bears the feed's name, by which its pseudonyms are found in a plan.
        let scan = LogicalPlanBuilder::scan(
            TableReference::bare(contract.feed.as_str()),
            provider_as_source(Arc::new(self)),
            None,
        )?;
        let mut rows = DataFrame::new(context.state(), scan.build()?);
        if contract.on_repeat == OnRepeat::Update {
            let mut key: Vec<Expr> = contract.key.iter().map(ident).collect();
            // Rows with no key at all are not versions of one another.
            let has_no_key = key.iter().fold(lit(true), |all, part| all.and(part.clone().is_null()));
            key.push(when(has_no_key, ident("_sequence")).end()?);
            let newest_first = ["_received_at", "_sequence"].map(|column| ident(column).sort(false, false));
            let age = row_number().partition_by(key).order_by(newest_first.to_vec()).build()?;
            rows = rows
                .with_column("_age", age)?
                .filter(ident("_age").eq(lit(1_u64)).and(ident("_change").not_eq(lit("delete"))))?;
        }
        rows.select(contract.fields.iter().map(|field| ident(&field.name)))
    }

    /// The span, narrowed by each filter that compares the event time with a constant.
    fn span_under(&self, filters: &[Expr]) -> (i64, i64) {
        let (mut first, mut last) = (*self.span.start(), *self.span.end());
        for filter in filters {
            let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { continue };
            let (Expr::Column(column), Expr::Literal(ScalarValue::TimestampMicrosecond(Some(time), _), _)) =
                (&**left, &**right)
            else {
                continue;
            };
            if self.contract.time.as_ref() == Some(&column.name) {
                first =
                    if matches!(op, Operator::Gt | Operator::GtEq | Operator::Eq) { first.max(*time) } else { first };
                last = if matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq) { last.min(*time) } else { last };
            }
        }
        (first, last)
    }
}

#[async_trait]
impl TableProvider for StoredFeed {
    fn schema(&self) -> SchemaRef {
        stored_schema(&self.contract)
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
        let sql = "SELECT path, byte_count FROM event_files WHERE feed = $1 AND retired_at IS NULL AND latest >= $2 AND earliest <= $3
                   ORDER BY earliest";
        let query = sqlx::query_as::<_, (String, i64)>(sql).bind(&self.contract.feed).bind(first).bind(last);
        let listed = citypro_sql::on_server(query.fetch_all(self.store.pool())).await;
        let listed = listed.map_err(|error| DataFusionError::External(error.into()))?;
        if listed.is_empty() {
            let schema =
                projection.map_or(Ok(self.schema()), |columns| self.schema().project(columns).map(Arc::new))?;
            return Ok(Arc::new(EmptyExec::new(schema)));
        }
        let files = listed.into_iter().map(|(path, bytes)| PartitionedFile::new(path, bytes.cast_unsigned()));
        let scan =
            FileScanConfigBuilder::new(ObjectStoreUrl::parse(STORE_URL)?, Arc::new(ParquetSource::new(self.schema())))
                .with_file_groups(FileGroup::new(files.collect()).split_files(state.config().target_partitions()))
                .with_projection_indices(projection.map(<[usize]>::to_vec))?
                .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}
