//! Holds SQL to the memory that it really takes.
//!
//! DataFusion's pool counts only what sorts, joins and groups choose to tell it. Here the allocator counts everything,
//! and the count is checked between steps. That is enough where a step adds little, so each step that could multiply
//! its input first claims what it is about to make.

mod functions;
mod growth;
mod operators;
mod sizes;
mod windows;

pub use citypro_memory::Account;
use citypro_memory::Shortage;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, resources_datafusion_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use self::functions::bound_if_multiplying;
pub use self::functions::bounded;
pub use self::sizes::{copied_bytes, taken_bytes};

/// Work that can be cut into steps is cut so that each makes about this much at most.
const STEP_BYTES: usize = 64 << 20;

/// Fails unless the query or rule on this thread has room for `bytes` more.
pub fn claim(bytes: usize) -> Result<()> {
    citypro_memory::claim(bytes).map_err(|shortage| match shortage {
        Shortage::OwnLimit => resources_datafusion_err!("it needs more memory than it may have"),
        Shortage::GroupLimit => exec_datafusion_err!("other large queries hold the memory that it needs; try again"),
    })
}

/// Whether less input at a time might do.
pub fn is_shortage(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

/// What the constants of `expr` may take for each row, since many kernels write a constant out as a column.
pub fn constant_bytes(expr: &Expr) -> usize {
    match expr {
        Expr::Literal(value, _) => sizes::of_value(value),
        Expr::InList(list) => constant_bytes(&list.expr),
        _ => {
            let mut bytes = 0;
            let _ = expr.apply_children(|child| {
                bytes += constant_bytes(child);
                Ok(TreeNodeRecursion::Continue)
            });
            bytes
        }
    }
}

/// Runs a plan that has been optimised. All that it holds may come to half as much again as the session's pool.
pub(crate) async fn execute(state: &SessionState, optimised: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    if let MemoryLimit::Finite(bytes) = state.runtime_env().memory_pool.memory_limit() {
        citypro_memory::set_limit(bytes + bytes / 2);
    }
    let mut constants = 1;
    let plan = optimised.clone().transform_up_with_subqueries(|node| {
        // What a scan is asked for is not computed here, and a dataset must be able to read it.
        let (schema, is_scan) = (merge_schema(&node.inputs()), matches!(node, LogicalPlan::TableScan(_)));
        node.map_expressions(|expr| {
            constants += constant_bytes(&expr);
            let expr = if is_scan { expr } else { windows::bounded(bounded(expr, &schema)?, &schema)? };
            Ok(Transformed::yes(expr))
        })
    })?;
    let (mut state, batch_rows) = (state.clone(), (STEP_BYTES / constants).clamp(1, state.config().batch_size()));
    *state.config_mut() = state.config().clone().with_batch_size(batch_rows);
    let physical = state.query_planner().create_physical_plan(&plan.data, &state).await?;
    operators::execute_metered(physical, &state)
}
