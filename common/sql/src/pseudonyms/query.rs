//! Follows kinds through the plan of an analyst's query, before it is optimised.

use std::cell::RefCell;
use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DataFusionError, Result, Span};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{AsOfJoin, Distinct, Expr, Join, LogicalPlan, RecursiveQuery};

use super::{Kind, Kinds, Scope, kind_of};

/// Refuses a query that misuses a pseudonym. `sources` is by the whole names in the plan's scans, in lower case. A refusal has
/// its line and column if the plan was made with `collect_spans`.
pub fn check_query(plan: &LogicalPlan, sources: HashMap<String, Kinds>) -> Result<()> {
    let walk = Walk { sources: RefCell::new(sources) };
    walk.columns(plan, None).map(drop)
}

struct Walk {
    sources: RefCell<HashMap<String, Kinds>>,
}

/// The inputs of one step of the plan.
struct Inputs<'a> {
    walk: &'a Walk,
    sides: Vec<(&'a DFSchema, Vec<Kind>)>,
    outer: Option<&'a Inputs<'a>>,
}

impl Walk {
    /// The kind of each of the plan's columns.
    fn columns(&self, plan: &LogicalPlan, outer: Option<&Inputs>) -> Result<Vec<Kind>> {
        let names = || plan.schema().fields().iter().map(|field| field.name());
        match plan {
            LogicalPlan::TableScan(scan) => {
                let sources = self.sources.borrow();
                let kind = |name| sources.get(&scan.table_name.to_string().to_lowercase())?.get(name).cloned();
                Ok(names().map(|name| kind(name).unwrap_or_default()).collect())
            }
            LogicalPlan::RecursiveQuery(RecursiveQuery { name, static_term, recursive_term, .. }) => {
                // The recursive term reads the rows so far as a table. A first column of nulls takes its later kind.
                let name = &name.to_lowercase();
                let (mut kinds, hidden) = (self.columns(static_term, outer)?, self.sources.borrow_mut().remove(name));
                loop {
                    self.sources.borrow_mut().insert(name.clone(), names().cloned().zip(kinds.clone()).collect());
                    let grown = united("`UNION`", [kinds.clone(), self.columns(recursive_term, outer)?], plan)?;
                    if std::mem::replace(&mut kinds, grown) == kinds {
                        self.sources.borrow_mut().insert(name.clone(), hidden.unwrap_or_default());
                        return Ok(kinds);
                    }
                }
            }
            _ => {
                let mut inputs = Inputs { walk: self, sides: Vec::new(), outer };
                for side in plan.inputs() {
                    // A lateral join's right side reads its left.
                    let kinds =
                        self.columns(side, if matches!(plan, LogicalPlan::Join(_)) { Some(&inputs) } else { outer })?;
                    inputs.sides.push((side.schema(), kinds));
                }
                inputs.through(plan)
            }
        }
    }
}

impl Inputs<'_> {
    fn through(&self, plan: &LogicalPlan) -> Result<Vec<Kind>> {
        let sides = self.sides.iter().map(|(_, kinds)| kinds.clone());
        match plan {
            LogicalPlan::Projection(projection) => return self.kinds(&projection.expr),
            LogicalPlan::Union(_) => return united("`UNION`", sides, plan),
            LogicalPlan::Values(values) => {
                let rows = values.values.iter().map(|row| self.kinds(row)).collect::<Result<Vec<_>>>()?;
                return united("`VALUES`", rows, plan);
            }
            LogicalPlan::Window(window) => {
                return Ok(sides.flatten().chain(self.kinds(&window.window_expr)?).collect());
            }
            LogicalPlan::Aggregate(aggregate) => {
                let mut keys = self.kinds(grouping_set_to_exprlist(&aggregate.group_expr)?)?;
                // Grouping sets add a column of their own.
                keys.resize(aggregate.group_expr_len()?, Kind::Plain);
                return Ok([keys, self.kinds(&aggregate.aggr_expr)?].concat());
            }
            LogicalPlan::Join(Join { on, .. }) | LogicalPlan::AsOfJoin(AsOfJoin { on, .. }) => {
                self.kinds(&Vec::from_iter(on.iter().map(|(left, right)| left.clone().eq(right.clone()))))?;
            }
            _ => {}
        }
        plan.apply_expressions(|expr| kind_of(expr, self).map(|_| TreeNodeRecursion::Continue))?;
        match plan {
            LogicalPlan::SubqueryAlias(_) => Ok(sides.flatten().collect()),
            LogicalPlan::Distinct(Distinct::On(distinct)) => self.kinds(&distinct.select_expr),
            _ => Ok(plan.schema().columns().iter().map(|column| self.find(column).unwrap_or_default()).collect()),
        }
    }

    fn kinds<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Kind>> {
        exprs.into_iter().map(|expr| kind_of(expr, self)).collect()
    }

    fn find(&self, column: &Column) -> Option<Kind> {
        let own = self.sides.iter().find_map(|(schema, kinds)| kinds.get(schema.maybe_index_of_column(column)?));
        own.cloned().or_else(|| self.outer?.find(column))
    }
}

impl Scope for Inputs<'_> {
    fn kind_of_input(&self, input: &Expr) -> Result<Kind> {
        let kind = match input {
            Expr::Column(column) => self.find(column),
            Expr::OuterReferenceColumn(_, column) => self.outer.and_then(|outer| outer.find(column)),
            Expr::ScalarSubquery(subquery)
            | Expr::Exists(Exists { subquery, .. })
            | Expr::InSubquery(InSubquery { subquery, .. })
            | Expr::SetComparison(SetComparison { subquery, .. }) => {
                self.walk.columns(&subquery.subquery, Some(self))?.into_iter().next()
            }
            _ => None,
        };
        Ok(kind.unwrap_or_default())
    }

    fn locate(&self, error: DataFusionError, within: &Expr) -> DataFusionError {
        let mut first = None;
        let _ = within.apply(|node| {
            let (Expr::Column(column) | Expr::OuterReferenceColumn(_, column)) = node else {
                return Ok(TreeNodeRecursion::Continue);
            };
            first = Some(column);
            Ok(TreeNodeRecursion::Stop)
        });
        placed(error, first)
    }
}

/// The kinds of columns that take their values from each of `sides`.
fn united(form: &str, sides: impl IntoIterator<Item = Vec<Kind>>, plan: &LogicalPlan) -> Result<Vec<Kind>> {
    let columns = plan.schema().columns();
    sides.into_iter().try_fold(vec![Kind::Unknown; columns.len()], |kinds, side| {
        let pairs = kinds.into_iter().zip(side).zip(&columns);
        pairs
            .map(|((one, other), column)| one.or(other, form).map_err(|misuse| placed(misuse.into(), Some(column))))
            .collect()
    })
}

/// Turns a misuse into an error of planning that names `column`. Any other error has its place already.
fn placed(error: DataFusionError, column: Option<&Column>) -> DataFusionError {
    let DataFusionError::External(misuse) = error else { return error };
    let position = |Span { start, .. }| format!("line {}, column {}, ", start.line, start.column);
    let place = column
        .map(|column| format!("{}at `{}`: ", column.spans.first().map(position).unwrap_or_default(), column.name));
    DataFusionError::Plan(format!("{}{misuse}", place.unwrap_or_default()))
}
