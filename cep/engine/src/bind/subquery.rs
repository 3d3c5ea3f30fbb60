//! `EXISTS` and `IN`, which become joins that only tell whether there is a match.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{self, lit, when};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, SelectItem, SetExpr, Spanned, UnaryOperator};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::{Result, start_of};
use super::expand::{reference, rewrite, search};
use super::relation::Relation;
use super::select::is_plain;
use crate::RuleError;
use crate::error::cause;
use crate::plan::{Column, JoinKind, Node, Scalar, Step};

pub fn has_subquery(expr: &Expr) -> bool {
    let is_subquery = |node: &Expr| matches!(node, Expr::Exists { .. } | Expr::InSubquery { .. } | Expr::Subquery(_));
    search(expr, |node| is_subquery(node).then_some(())).is_some()
}

/// A subquery's rows, the conditions that tie them to the outer row, and what it selects.
struct Inner {
    relation: Relation,
    conditions: Vec<Scalar>,
    selected: Vec<Expr>,
    span: Span,
}

impl Binder<'_> {
    /// Applies a resolved condition that may hold subqueries.
    pub(super) fn filter(&mut self, relation: &mut Relation, condition: &Expr) -> Result<()> {
        let passes = match condition {
            Expr::Exists { subquery, negated: true } => return self.absence(relation, subquery),
            Expr::UnaryOp { op: UnaryOperator::Not, expr }
                if let Expr::Exists { subquery, negated: false } = &**expr =>
            {
                return self.absence(relation, subquery);
            }
            // Here unknown is as good as false, which saves telling them apart.
            Expr::InSubquery { expr, subquery, negated: false } => {
                let inner = self.inner(relation, subquery)?;
                let is_equal = self.condition(&equal(expr, inner.only_column()?))?;
                reference(&self.mark(relation, &inner, Some(is_equal))?, condition.span())
            }
            _ => self.without_subqueries(relation, condition)?,
        };
        self.condition(&passes)?.conjuncts().into_iter().for_each(|conjunct| relation.node.filter(conjunct));
        Ok(())
    }

    /// Replaces each subquery, and each comparison with the current time, with a column of `relation` that holds its answer.
    pub(super) fn without_subqueries(&mut self, relation: &mut Relation, expr: &Expr) -> Result<Expr> {
        let mut expr = expr.clone();
        rewrite(&mut expr, &mut |node| {
            let (answer, is_negated) = match &*node {
                Expr::Exists { subquery, negated } => {
                    let inner = self.inner(relation, subquery)?;
                    (self.mark(relation, &inner, None)?, *negated)
                }
                Expr::InSubquery { expr, subquery, negated } => (self.membership(relation, expr, subquery)?, *negated),
                Expr::Subquery(query) if self.is_condition => (self.single_value(relation, query)?, false),
                _ => return Ok(()),
            };
            let answer = reference(&answer, node.span());
            *node = if is_negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(answer) } } else { answer };
            Ok(())
        })?;
        self.without_now(&mut [relation], &expr)
    }

    /// Joins a subquery that always has one row.
    fn single_value(&mut self, relation: &mut Relation, query: &Query) -> Result<Column> {
        let inner = self.query(query)?;
        let is_one_row = |node: &Node| matches!(&node.step, Step::Group(group) if group.keys.is_empty());
        let mut steps = std::iter::successors(Some(&inner.node), |node| node.inputs.first());
        let below = steps.find(|node| !matches!(node.step, Step::Extend(_) | Step::Filter(_) | Step::Passed(_)));
        let ([value], true) = (&inner.names[..], below.is_some_and(is_one_row)) else {
            let error = RuleError::at(start_of(query), "a subquery here must be one aggregate, with no GROUP BY");
            return Err(error.suggest("use IN or EXISTS, or join with it"));
        };
        let value = value.column.clone();
        *relation = self.join(relation.clone(), inner, JoinKind::Left, Vec::new())?;
        Ok(value)
    }

    fn absence(&mut self, relation: &mut Relation, subquery: &Query) -> Result<()> {
        let Inner { relation: inner, conditions, span, .. } = self.inner(relation, subquery)?;
        *relation =
            self.join(relation.clone(), inner, JoinKind::Anti, conditions).map_err(|error| error.within(span))?;
        Ok(())
    }

    /// `IN` is unknown, and not false, when there is no match but a null on either side might have been one.
    fn membership(&mut self, relation: &mut Relation, value: &Expr, subquery: &Query) -> Result<Column> {
        let inner = self.inner(relation, subquery)?;
        let (listed, is_null) = (inner.only_column()?, |expr: &Expr| Expr::IsNull(Box::new(expr.clone())));
        let has_match = self.mark(relation, &inner, Some(self.condition(&equal(value, listed))?))?;
        let has_null = self.mark(relation, &inner, Some(self.condition(&is_null(listed))?))?;
        let has_any = self.mark(relation, &inner, None)?;
        let lacks_value = self.column(relation, &is_null(value))?;
        let is_unknown = has_null.expr().or(lacks_value.expr().and(has_any.expr()));
        let unknown = logical_expr::lit(datafusion::common::ScalarValue::Boolean(None));
        let expr = when(has_match.expr(), lit(true)).when(is_unknown, unknown).otherwise(lit(false));
        let expr = expr.map_err(|error| RuleError::at(inner.span, cause(&error)))?;
        let columns = vec![has_match, has_null, has_any, lacks_value];
        self.materialise(relation, Scalar { expr, data_type: DataType::Boolean, columns }, inner.span)
    }

    fn mark(&mut self, relation: &mut Relation, inner: &Inner, also: Option<Scalar>) -> Result<Column> {
        let mark = self.new_column(DataType::Boolean);
        let conditions = inner.conditions.iter().cloned().chain(also).collect();
        let marked = self.join(relation.clone(), inner.relation.clone(), JoinKind::Mark(mark.clone()), conditions);
        *relation = marked.map_err(|error| error.within(inner.span))?;
        Ok(mark)
    }

    /// Only a plain `SELECT ... FROM ... WHERE` may read the outer row.
    fn inner(&mut self, outer: &mut Relation, query: &Query) -> Result<Inner> {
        let span = start_of(query);
        let all_of =
            |relation: &Relation| relation.names.iter().map(|name| reference(&name.column, span)).collect::<Vec<_>>();
        self.nested(span, |this| match &*query.body {
            SetExpr::Select(select)
                if is_plain(select)
                    && query.with.is_none()
                    && query.limit_clause.is_none()
                    && query.fetch.is_none() =>
            {
                let (mut relation, correlated) = this.rows_of(&select.from, select.selection.as_ref(), &outer.names)?;
                let (mut conditions, mut selected) = (Vec::new(), Vec::new());
                for condition in &correlated {
                    let condition = this.without_now(&mut [&mut relation, outer], condition)?;
                    conditions.extend(this.condition(&condition)?.conjuncts());
                }
                for item in &select.projection {
                    match item {
                        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                            selected.push(this.resolved(expr, &[&relation.names, &outer.names])?);
                        }
                        _ => selected.extend(all_of(&relation)),
                    }
                }
                Ok(Inner { relation, conditions, selected, span })
            }
            _ => this.query(query).map(|relation| Inner {
                selected: all_of(&relation),
                relation,
                conditions: Vec::new(),
                span,
            }),
        })
    }
}

impl Inner {
    fn only_column(&self) -> Result<&Expr> {
        let [column] = &self.selected[..] else {
            return Err(RuleError::at(self.span, "a subquery after IN must select one column"));
        };
        Ok(column)
    }
}

fn equal(left: &Expr, right: &Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left.clone()), op: BinaryOperator::Eq, right: Box::new(right.clone()) }
}
