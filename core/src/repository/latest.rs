//! A feed that keeps revisions, with only the latest version of each row.
//!
//! A filter on the event time cannot simply be applied first, since a revision may have moved a row out of its span.
//! So it chooses the files, along with every file that holds such a revision, and is applied afterwards.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use citypro_model::contract::OnRepeat;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlanBuilder, TableProviderFilterPushDown, TableType, when,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{DataFrame, SessionContext, ident, lit};

use super::table::StoredFeed;

#[derive(Debug)]
pub struct LatestVersions(pub StoredFeed);

#[async_trait]
impl TableProvider for LatestVersions {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut key: Vec<Expr> = self.0.contract().key.iter().map(ident).collect();
        // Rows with no key at all are not versions of one another.
        let has_no_key = key.iter().fold(lit(true), |all, part| all.and(part.clone().is_null()));
        key.push(when(has_no_key, ident("_sequence")).end()?);
        let newest_first = ["_received_at", "_sequence"].map(|column| ident(column).sort(false, false));
        let age = row_number().partition_by(key).order_by(newest_first.to_vec()).build()?;
        let schema = projection.map_or(Ok(self.schema()), |columns| self.schema().project(columns).map(Arc::new))?;
        let plan = LogicalPlanBuilder::scan("versions", provider_as_source(Arc::new(self.0.narrowed(filters))), None)?
            .window([age.alias("_age")])?
            .filter(ident("_age").eq(lit(1_u64)).and(ident("_change").not_eq(lit("delete"))))?
            .project(schema.fields().iter().map(|field| ident(field.name())))?;
        state.create_physical_plan(&plan.build()?).await
    }
}

impl StoredFeed {
    /// The feed as people mean it: the contract's columns, and only the latest version of each row that is not deleted.
    pub fn latest(self, context: &SessionContext) -> Result<DataFrame> {
        let contract = self.contract().clone();
        let table: Arc<dyn TableProvider> =
            if contract.on_repeat == OnRepeat::Update { Arc::new(LatestVersions(self)) } else { Arc::new(self) };
        // The scan bears the feed's name, by which its pseudonyms are found in a plan.
        let scan =
            LogicalPlanBuilder::scan(TableReference::bare(contract.feed.as_str()), provider_as_source(table), None)?;
        DataFrame::new(context.state(), scan.build()?).select(contract.fields.iter().map(|field| ident(&field.name)))
    }
}
