//! Plans an inquiry's SQL, and runs it.

use arrow::array::Array;
use arrow::datatypes::SchemaRef;
use citypro_model::api::{Explanation, Read, Role};
use citypro_sql::{federation, on_server};
use citypro_store::definitions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;

use super::answer::{Answer, AnswerLimit};
use super::blame::blame;
use super::inquiry::Inquiry;
use super::sql::Sql;
use super::tables::Tables;
use crate::db::data_requests::QueryRun;
use crate::error::{Error, Result};
use crate::federation::run_of;
use crate::{alerts, db};

impl Inquiry {
    /// SQL of one's own is for analysts, and for an operator whose alert is still open.
    fn require_sql(&self) -> Result<()> {
        if self.user.has(Role::Analyst) || self.alert.as_ref().and_then(alerts::supplied_purpose).is_some() {
            return Ok(());
        }
        Err(Error::Forbidden("only an analyst can query without naming an open `alert` that they are following".into()))
    }

    /// Runs the query, and logs it. `finish` runs in the same turn, since spelling out many rows is heavy too.
    pub async fn ask<T: Send + 'static>(
        &self,
        sql: Sql,
        limit: AnswerLimit,
        finish: impl FnOnce(Answer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (access, inquiry) = self.begin_access("query", &sql.for_the_log());
        let text = sql.text.clone();
        let answering = async move {
            let answer = inquiry.answer(&sql, limit).await?;
            let rows = answer.rows();
            Ok((finish(answer)?, rows))
        };
        access
            .disclose(async {
                if let Err(refusal) = self.require_sql() {
                    let named = definitions::names_in(&mut *self.queries.store.reader().await?, &text).await?;
                    let feeds = db::feeds::names(&mut *self.queries.store.reader().await?).await?;
                    access.feeds.add(feeds.iter().filter(|feed| named.contains(&feed.to_lowercase())));
                    return Err(refusal);
                }
                self.queries.run(answering).await
            })
            .await
    }

    /// It must run under `Queries::run`, as part of a [data access](Self::begin_access).
    pub async fn answer(&self, sql: &Sql, limit: AnswerLimit) -> Result<Answer> {
        let run = on_server(run_of(&self.queries.store, &self.asker, &sql.for_the_log())).await?;
        let client = self.agency_client(run.clone());
        let mut tables = Tables::new(self, client.clone())?;
        let (mut state, plan) = tables.plan(sql).await?;
        state.execution_props_mut().query_execution_start_time = Some(run.now);
        let plan = LogicalPlanBuilder::from(plan).limit(0, Some(limit.rows + 1)).and_then(LogicalPlanBuilder::build);
        let on_rows = |error: DataFusionError| {
            if matches!(error.find_root(), DataFusionError::ArrowError(..) | DataFusionError::Execution(_)) {
                self.seen.note_quoted();
            }
            blame(error)
        };
        let mut batches = federation::execute(&state, &plan.map_err(blame)?).await.map_err(on_rows)?;
        let mut answer = Answer { schema: batches.schema(), batches: Vec::new(), notices: Vec::new() };
        let (mut rows, mut bytes) = (0, 0);
        while let Some(batch) = batches.try_next().await.map_err(on_rows)? {
            let size: usize =
                batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum();
            let fitting = (limit.rows - rows).min((limit.bytes - bytes).saturating_mul(batch.num_rows()) / size.max(1));
            answer.batches.push(batch.slice(0, fitting.min(batch.num_rows())));
            if fitting < batch.num_rows() {
                answer.notices.push(format!("Only the first {} rows fit in one answer.", rows + fitting));
                break;
            }
            (rows, bytes) = (rows + batch.num_rows(), (bytes + size).min(limit.bytes));
        }
        answer.notices.extend(client.notices());
        Ok(answer)
    }

    /// Gives the plan's columns, and the feeds and datasets that it reads. It must run under `Queries::run`.
    pub async fn describe(&self, sql: &Sql) -> Result<(SchemaRef, Vec<String>)> {
        let mut tables = Tables::new(self, self.agency_client(QueryRun::default()))?;
        let (state, plan) = tables.plan(sql).await?;
        Ok((state.optimize(&plan).map_err(blame)?.schema().inner().clone(), tables.grants_used()))
    }

    pub async fn explain(&self, sql: Sql) -> Result<Explanation> {
        let mut tables = Tables::new(self, self.agency_client(QueryRun::default()))?;
        let (state, plan) = tables.plan(&sql).await?;
        let federation::Explained { plan, requests } = federation::explain(&state, &plan).await.map_err(blame)?;
        let mut reads = Vec::new();
        for federation::Request { table, selection, keys } in requests {
            let by_keys = format!(
                ", for the join's values of {}, if there are at most {}",
                keys.join(" and "),
                federation::MAX_KEYS
            );
            let work = format!("{selection}{}", if keys.is_empty() { "" } else { &by_keys });
            reads.push(Read { edge: tables.edge_of(&table), table, work });
        }
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && tables.edge_of(&scan.table_name.to_string()).is_none()
            {
                let columns = Vec::from_iter(scan.projected_schema.fields().iter().map(|field| field.name().as_str()));
                let work = if columns.is_empty() { "the number of rows".into() } else { columns.join(", ") };
                reads.push(Read { table: scan.table_name.to_string(), edge: None, work });
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Explanation { reads, plan: plan.display_indent().to_string() })
    }
}
