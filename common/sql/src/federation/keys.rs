//! Has a join send its keys to a dataset, in place of pulling the dataset.
//!
//! The join's other side is started first. If it ends soon, its keys become a condition on the dataset. Either way the
//! join then reads the rows that were held, so that side runs once, and keys and rows cannot disagree.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use citypro_model::selection::Condition;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, Result, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, JoinType, LogicalPlan, TableScan};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::aggregates::scanned_column;
use super::conditions::value_of;
use super::table::{RemoteTable, scan_in_place_of, stream_table};

pub const MAX_KEYS: usize = 10_000;
const MAX_HELD_ROWS: usize = 200_000;
const MAX_HELD_BYTES: usize = 64 << 20;

/// With no `state` nothing runs, and each dataset only notes the columns for which it would get keys.
pub fn send(plan: LogicalPlan, state: Option<&SessionState>) -> BoxFuture<'_, Result<LogicalPlan>> {
    let sending = async move {
        if matches!(plan, LogicalPlan::RecursiveQuery(_)) {
            return Ok(plan);
        }
        let mut inputs = Vec::new();
        for input in plan.inputs() {
            inputs.push(send(input.clone(), state).await?);
        }
        let mut inputs = inputs.into_iter();
        match plan.map_children(|input| Ok(Transformed::yes(inputs.next().unwrap_or(input))))?.data {
            LogicalPlan::Join(join) => send_across(join, state).await.map(LogicalPlan::Join),
            other => Ok(other),
        }
    };
    sending.boxed()
}

/// A side of a join that is a dataset, and whose rows with no partner play no part in the answer.
struct Receiver {
    is_left: bool,
    table: RemoteTable,
    /// The dataset's column, and what gives its values on the other side.
    keys: Vec<(String, Expr)>,
    lacks_required_filter: bool,
    has_no_filter: bool,
}

impl Receiver {
    fn of(join: &Join, is_left: bool) -> Option<Self> {
        let drops_unmatched = match join.join_type {
            JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => true,
            JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => !is_left,
            JoinType::Right | JoinType::RightAnti | JoinType::RightMark => is_left,
            JoinType::Full => false,
        };
        if !drops_unmatched || join.null_aware || join.null_equality != NullEquality::NullEqualsNothing {
            return None;
        }
        let side = if is_left { &join.left } else { &join.right };
        let keys = join.on.iter().filter_map(|(left, right)| {
            let (own, other) = if is_left { (left, right) } else { (right, left) };
            // A float has two zeros, and numbers that JSON cannot carry.
            let is_exact = own.get_type(side.schema()).is_ok_and(|kind| !kind.is_floating() && !kind.is_nested());
            Some((scanned_column(side, own).filter(|_| is_exact && !other.is_volatile())?, other.clone()))
        });
        let keys = Some(keys.collect::<Vec<_>>()).filter(|keys| !keys.is_empty())?;
        let scan = only_scan(side)?;
        let table = RemoteTable::of(scan)?;
        let selection = table.selection_of(scan);
        Some(Self {
            lacks_required_filter: !table.required.is_empty() && selection.values_named(&table.required).is_none(),
            has_no_filter: selection.conditions.is_empty(),
            is_left,
            table,
            keys,
        })
    }
}

fn only_scan(plan: &LogicalPlan) -> Option<&TableScan> {
    match (plan, &plan.inputs()[..]) {
        (LogicalPlan::TableScan(scan), _) => Some(scan),
        (_, [input]) => only_scan(input),
        _ => None,
    }
}

async fn send_across(mut join: Join, state: Option<&SessionState>) -> Result<Join> {
    let receivers = [true, false].into_iter().filter_map(|is_left| Receiver::of(&join, is_left));
    let Some(Receiver { is_left, mut table, keys, .. }) =
        receivers.max_by_key(|side| (side.lacks_required_filter, side.has_no_filter))
    else {
        return Ok(join);
    };
    let (receiving, sending) =
        if is_left { (&mut join.left, &mut join.right) } else { (&mut join.right, &mut join.left) };
    table.keyed.extend(keys.iter().map(|(column, _)| column.clone()));
    if let Some(state) = state {
        let (mut rest, mut held, mut rows, mut bytes) = (super::start(state, sending).await?.fuse(), Vec::new(), 0, 0);
        while rows <= MAX_HELD_ROWS
            && bytes <= MAX_HELD_BYTES
            && let Some(batch) = rest.try_next().await?
        {
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
            held.push(batch);
        }
        for (column, expr) in keys.into_iter().filter(|_| rest.is_done()) {
            let key = state.create_physical_expr(expr, sending.schema())?;
            table
                .base
                .conditions
                .extend(among(column, &held, |batch| key.evaluate(batch)?.into_array(batch.num_rows()))?);
        }
        let replayed = stream_table(sending.schema().inner().clone(), stream::iter(held).map(Ok).chain(rest).boxed())?;
        *sending = Arc::new(scan_in_place_of(sending.schema(), "held".into(), replayed));
    }
    let source = provider_as_source(Arc::new(table));
    let keyed = (**receiving).clone().transform_up(|node| match node {
        LogicalPlan::TableScan(scan) => {
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: source.clone(), ..scan })))
        }
        other => Ok(Transformed::no(other)),
    });
    *receiving = Arc::new(keyed?.data);
    Ok(join)
}

/// Nothing if there are too many keys to send. They are sorted, so that an approval covers the query when it runs again.
fn among(
    column: String,
    batches: &[RecordBatch],
    keys_of: impl Fn(&RecordBatch) -> Result<arrow::array::ArrayRef>,
) -> Result<Option<Condition>> {
    let mut distinct = HashSet::new();
    for batch in batches {
        let keys = keys_of(batch)?;
        for row in (0..keys.len()).filter(|row| keys.is_valid(*row)) {
            distinct.insert(ScalarValue::try_from_array(&keys, row)?);
        }
        if distinct.len() > MAX_KEYS {
            return Ok(None);
        }
    }
    let mut keys = Vec::from_iter(distinct.into_iter().filter(|key| !key.is_null()));
    keys.sort_by(|one, other| one.partial_cmp(other).unwrap_or(std::cmp::Ordering::Equal));
    Ok(keys.iter().map(value_of).collect::<Option<_>>().map(|values| Condition::In(column, values)))
}
