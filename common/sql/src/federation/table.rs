//! A dataset, as a table for DataFusion.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use chrono_tz::Tz;
use citypro_model::dataset::DatasetOffer;
use citypro_model::selection::{Condition, Selection};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchemaRef, Result, TableReference, exec_datafusion_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::conditions;
use crate::zone;

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub trait DatasetReader: Send + Sync {
    /// Exactly the selection's rows, with its columns in order and then its aggregates. Dropping them cancels it.
    fn read(&self, selection: Selection) -> Batches;
}

#[derive(Clone)]
pub struct RemoteTable {
    reader: Arc<dyn DatasetReader>,
    pub(super) schema: SchemaRef,
    /// What is settled before a scan adds its own wishes. Its columns are the schema's first.
    pub(super) base: Selection,
    /// The columns of the policy's required filter.
    pub(super) required: Vec<String>,
    pub(super) keyed: Vec<String>,
    pub(super) pushes_down: bool,
}

impl RemoteTable {
    pub fn new(offer: &DatasetOffer, zone: Tz, reader: Arc<dyn DatasetReader>, pushes_down: bool) -> Self {
        let columns = offer.fields.iter().map(|field| field.name.clone()).collect();
        Self {
            reader,
            schema: zone::schema_in(&offer.contract().schema(), zone),
            base: Selection { dataset: offer.name.clone(), columns, ..Selection::default() },
            required: offer.policy.required_filter.iter().flat_map(|filter| filter.columns.clone()).collect(),
            keyed: Vec::new(),
            pushes_down,
        }
    }

    pub(super) fn of(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    pub(super) fn selection_of(&self, scan: &TableScan) -> Selection {
        self.selection(scan.projection.as_deref(), &scan.filters, scan.fetch)
    }

    fn selection(&self, projection: Option<&[usize]>, filters: &[Expr], limit: Option<usize>) -> Selection {
        let mut selection = self.base.clone();
        if let Some(wanted) = projection {
            selection.columns = wanted.iter().map(|index| self.base.columns[*index].clone()).collect();
        }
        selection.conditions.extend(filters.iter().filter_map(|filter| conditions::from_expr(filter, &self.schema)));
        Selection { limit: limit.filter(|_| self.pushes_down).map(|limit| limit as u64), ..selection }
    }
}

impl fmt::Debug for RemoteTable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.base.outline())
    }
}

#[async_trait]
impl TableProvider for RemoteTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match conditions::from_expr(filter, &self.schema) {
            Some(_) if self.pushes_down => TableProviderFilterPushDown::Exact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = projection.map_or(Ok(self.schema()), |columns| self.schema.project(columns).map(Arc::new))?;
        let (selection, reader) = (self.selection(projection, filters, limit), self.reader.clone());
        if self.base.conditions.iter().any(|keys| matches!(keys, Condition::In(_, values) if values.is_empty())) {
            // A join with no keys is no reason to trouble an agency.
            return Ok(Arc::new(EmptyExec::new(schema)));
        }
        let batches = stream::once(async move { reader.read(selection) }).flatten().boxed();
        let partition = Arc::new(Once { schema: schema.clone(), batches: Mutex::new(Some(batches)) });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None)?))
    }
}

/// A table of these batches, which can be read once. Their columns are taken in order, and cast to `schema`.
pub fn stream_table(schema: SchemaRef, batches: Batches) -> Result<Arc<dyn TableProvider>> {
    let partition = Arc::new(Once { schema: schema.clone(), batches: Mutex::new(Some(batches)) });
    Ok(Arc::new(StreamingTable::try_new(schema, vec![partition])?))
}

/// A scan that stands in for a plan with this schema, whose columns keep their qualifiers.
pub(super) fn scan_in_place_of(
    schema: &DFSchemaRef,
    name: TableReference,
    table: Arc<dyn TableProvider>,
) -> LogicalPlan {
    LogicalPlan::TableScan(TableScan {
        table_name: name,
        source: provider_as_source(table),
        projection: None,
        projected_schema: schema.clone(),
        filters: Vec::new(),
        fetch: None,
        skip: None,
        statistics_requests: Box::default(),
    })
}

struct Once {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for Once {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a stream")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spent = || exec_datafusion_err!("the recursive part of a query cannot read a dataset");
        let batches = self.batches.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (batches, schema) = (stream::iter([batches.ok_or_else(spent)]).try_flatten(), self.schema.clone());
        let batches = batches.map(move |batch| Ok(zone::cast_to(&batch?, &schema)?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
