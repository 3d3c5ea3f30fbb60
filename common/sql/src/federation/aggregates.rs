//! Has an edge compute an aggregate of its dataset's own columns, so that the rows never leave.

use std::sync::Arc;

use arrow::datatypes::DataType;
use citypro_model::selection::{self, Function, Selection};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, TableScan};

use super::table::{RemoteTable, scan_in_place_of};

pub fn push_down(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let pushed = if let LogicalPlan::Aggregate(aggregate) = &node { at_the_edge(aggregate) } else { None };
        Ok(pushed.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(rewritten?.data)
}

fn at_the_edge(aggregate: &Aggregate) -> Option<LogicalPlan> {
    let scan = scan_under(&aggregate.input).filter(|scan| scan.fetch.is_none())?;
    let mut table = RemoteTable::of(scan).filter(|table| table.pushes_down && table.base.aggregates.is_none())?;
    let column = |expr: &Expr| scanned_column(&aggregate.input, expr);
    let aggregates = aggregate.aggr_expr.iter().map(|expr| {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return None };
        let function = Function::ALL.into_iter().find(|function| function.name() == call.func.name())?;
        let is_plain = !call.params.distinct && call.params.filter.is_none() && call.params.order_by.is_empty();
        let column =
            match (function, &call.params.args[..]) {
                (Function::Count, [Expr::Literal(value, _)]) if !value.is_null() => None,
                // The edge's own planner adds this cast again.
                (Function::Avg, [Expr::Cast(cast)]) if *cast.field.data_type() == DataType::Float64 => {
                    let name = column(&cast.expr)?;
                    Some(Some(name).filter(|name| {
                        table.schema.field_with_name(name).is_ok_and(|of| of.data_type().is_integer())
                    })?)
                }
                (_, [argument]) => Some(column(argument)?),
                _ => return None,
            };
        is_plain.then_some(selection::Aggregate { function, column })
    });
    let aggregates = Some(aggregates.collect::<Option<_>>()?);
    let columns = aggregate.group_expr.iter().map(column).collect::<Option<_>>()?;
    table.base = Selection { columns, aggregates, ..table.selection_of(scan) };
    table.schema = aggregate.schema.inner().clone();
    Some(scan_in_place_of(&aggregate.schema, scan.table_name.clone(), Arc::new(table)))
}

/// Through steps that keep every row.
fn scan_under(plan: &LogicalPlan) -> Option<&TableScan> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan),
        LogicalPlan::SubqueryAlias(alias) => scan_under(&alias.input),
        LogicalPlan::Projection(projection) => scan_under(&projection.input),
        _ => None,
    }
}

/// The dataset's column whose values `expr` has, where `expr` reads the rows of `plan`. Dropping the dataset's rows
/// that have some value there drops just those rows of `plan` that have it.
pub fn scanned_column(plan: &LogicalPlan, expr: &Expr) -> Option<String> {
    let index = match expr {
        Expr::Alias(alias) => return scanned_column(plan, &alias.expr),
        other => plan.schema().maybe_index_of_column(other.try_as_col()?)?,
    };
    let in_the_same_place =
        |input: &LogicalPlan| scanned_column(input, &Expr::from(input.schema().qualified_field(index)));
    match plan {
        LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
            RemoteTable::of(scan).filter(|table| table.pushes_down)?.selection_of(scan).columns.get(index).cloned()
        }
        LogicalPlan::SubqueryAlias(alias) => in_the_same_place(&alias.input),
        LogicalPlan::Filter(filter) => in_the_same_place(&filter.input),
        LogicalPlan::Projection(projection) => scanned_column(&projection.input, &projection.expr[index]),
        LogicalPlan::Aggregate(aggregate) => scanned_column(&aggregate.input, aggregate.group_expr.get(index)?),
        _ => None,
    }
}
