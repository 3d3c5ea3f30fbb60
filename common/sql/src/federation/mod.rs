//! Queries over datasets that are somewhere else.
//!
//! A dataset is a [`RemoteTable`], which turns a scan into a [`Selection`]: columns, filters and a limit. Once
//! DataFusion has optimised a plan, two more steps give its edge whole aggregates, and the keys of a join.

mod aggregates;
mod conditions;
mod keys;
mod table;

use citypro_model::selection::Selection;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;

pub use self::conditions::to_expr;
pub use self::keys::MAX_KEYS;
pub use self::table::{DatasetReader, RemoteTable, stream_table};

pub async fn execute(state: &SessionState, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let plan = aggregates::push_down(state.optimize(plan)?)?;
    start(state, &keys::send(plan, Some(state)).await?).await
}

/// Optimising again would undo the work of this module.
async fn start(state: &SessionState, optimised: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    crate::memory::execute(state, optimised).await
}

pub struct Explained {
    pub plan: LogicalPlan,
    pub requests: Vec<Request>,
}

/// What one scan would ask of a dataset.
pub struct Request {
    pub table: String,
    pub selection: Selection,
    /// The columns for which a join would send values.
    pub keys: Vec<String>,
}

/// Reads nothing.
pub async fn explain(state: &SessionState, plan: &LogicalPlan) -> Result<Explained> {
    let plan = keys::send(aggregates::push_down(state.optimize(plan)?)?, None).await?;
    let mut requests = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) = RemoteTable::of(scan)
        {
            let selection = table.selection_of(scan);
            requests.push(Request { table: scan.table_name.to_string(), selection, keys: table.keyed });
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(Explained { plan, requests })
}
