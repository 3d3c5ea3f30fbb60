//! A check on every batch that passes from one operator of a query to the next.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{AsArray, RecordBatch};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, execute_stream,
    replace_children_if_necessary,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{STEP_BYTES, claim, sizes};

/// A join whose batch of results cannot pass this size is left to run at its full speed.
const WIDE_JOIN_BYTES: usize = 4 * STEP_BYTES;
/// In a batch of a join's results. That many copies of the widest row that an edge takes fit in a query's memory.
const JOIN_BATCH_ROWS: usize = 1_024;

struct Contexts {
    of_joins: Arc<TaskContext>,
    of_others: Arc<TaskContext>,
}

pub fn execute_metered(plan: Arc<dyn ExecutionPlan>, state: &SessionState) -> Result<SendableRecordBatchStream> {
    let for_joins = state.config().clone().with_batch_size(state.config().batch_size().min(JOIN_BATCH_ROWS));
    let of_joins = Arc::new(TaskContext::from(state).with_session_config(for_joins));
    let contexts = Contexts { of_joins, of_others: Arc::new(state.into()) };
    execute_stream(meter(plan, Consumer::Other, &contexts)?, contexts.of_others)
}

fn meter(plan: Arc<dyn ExecutionPlan>, consumer: Consumer, contexts: &Contexts) -> Result<Arc<dyn ExecutionPlan>> {
    let (held, is_join) = (Arc::<HeldSide>::default(), plan.name().contains("Join"));
    let inputs = plan.children().into_iter().enumerate().map(|(index, input)| {
        let consumer = match (index, plan.downcast_ref::<UnnestExec>()) {
            (_, Some(unnest)) => {
                Consumer::Unnest(unnest.list_column_indices().iter().map(|list| list.index_in_input_schema).collect())
            }
            (0, _) if is_join => Consumer::JoinHolding(held.clone()),
            _ if is_join => Consumer::JoinProbing(held.clone()),
            _ => Consumer::Other,
        };
        meter(input.clone(), consumer, contexts)
    });
    let inputs = inputs.collect::<Result<_>>()?;
    let context = if is_join { &contexts.of_joins } else { &contexts.of_others }.clone();
    Ok(Arc::new(Metered { input: replace_children_if_necessary(plan, inputs)?, context, consumer }))
}

/// The operator that a batch goes to. All but the last can copy one row many times in a single step.
#[derive(Debug, Clone)]
enum Consumer {
    JoinHolding(Arc<HeldSide>),
    JoinProbing(Arc<HeldSide>),
    /// With the columns of its lists.
    Unnest(Arc<[usize]>),
    Other,
}

/// The side of a join that is read whole before the other.
#[derive(Debug, Default)]
struct HeldSide {
    rows: AtomicUsize,
    bytes: AtomicUsize,
    widest_row: AtomicUsize,
}

impl Consumer {
    /// How many of the batch's rows it may be given at a time.
    fn admit(&self, batch: &RecordBatch, batch_rows: usize) -> Result<usize> {
        let bytes = batch.columns().iter().map(|column| sizes::copied_bytes(column)).sum();
        claim(bytes)?;
        let widths = || batch.columns().iter().map(|column| sizes::widest_value(column));
        match self {
            Self::JoinHolding(held) => {
                held.rows.fetch_add(batch.num_rows(), Relaxed);
                held.bytes.fetch_add(bytes, Relaxed);
                held.widest_row.fetch_max(widths().sum(), Relaxed);
            }
            Self::JoinProbing(held) => {
                let widest_row: usize = widths().sum();
                // A cross join gives a held row to the whole of this batch at once.
                let of_held_rows = batch.num_rows().max(JOIN_BATCH_ROWS).saturating_mul(held.widest_row.load(Relaxed));
                let of_a_batch = of_held_rows.saturating_add(JOIN_BATCH_ROWS.saturating_mul(widest_row));
                if of_a_batch > WIDE_JOIN_BYTES {
                    let copies = held.rows.load(Relaxed).min(JOIN_BATCH_ROWS);
                    let of_a_row = held.bytes.load(Relaxed).saturating_add(copies.saturating_mul(widest_row));
                    claim(of_a_row.min(of_a_batch))?;
                    return Ok((STEP_BYTES / of_a_row.max(1)).clamp(1, batch_rows));
                }
            }
            Self::Unnest(lists) => {
                let lengths =
                    lists.iter().filter_map(|list| batch.column(*list).as_list_opt::<i32>()?.offsets().lengths().max());
                let others = widths().enumerate().filter(|(column, _)| !lists.contains(column));
                let of_a_row =
                    others.map(|(_, width)| width).sum::<usize>().saturating_mul(lengths.fold(1, usize::max));
                claim(of_a_row)?;
                return Ok((STEP_BYTES / of_a_row.max(1)).clamp(1, batch_rows));
            }
            Self::Other => {}
        }
        Ok(batch_rows)
    }
}

#[derive(Debug)]
struct Metered {
    input: Arc<dyn ExecutionPlan>,
    /// The input's, in place of its consumer's.
    context: Arc<TaskContext>,
    consumer: Consumer,
}

impl DisplayAs for Metered {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for Metered {
    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (consumer, batch_rows) = (self.consumer.clone(), self.context.session_config().batch_size());
        let slices = self.input.execute(partition, self.context.clone())?.map(move |batch| -> Result<_> {
            let batch = batch?;
            let (rows, step) = (batch.num_rows(), consumer.admit(&batch, batch_rows)?);
            let slice = move |start: usize| claim(0).map(|()| batch.slice(start, step.min(rows - start)));
            Ok(stream::iter((0..rows).step_by(step).map(slice)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.input.schema(), slices.try_flatten())))
    }

    fn name(&self) -> &str {
        "Metered"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            context: self.context.clone(),
            consumer: self.consumer.clone(),
        }))
    }
}
