//! Top-N in a condition: ranking functions, and `ORDER BY` with `LIMIT`.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, Ident, LimitClause, OrderByKind, Query, SelectItem, SetExpr, Spanned, Value,
};

use super::binder::Binder;
use super::diagnostics::{Result, start_of};
use super::expand::{arguments, function_name, reference};
use super::relation::{Relation, names};
use crate::RuleError;
use crate::plan::{Column, Over, OverCall, OverFunction, Scalar, SortKey, Step};
use crate::syntax::INTERNAL_QUOTE;

impl Binder<'_> {
    pub(super) fn ranking_function(&self, function: &Function) -> Result<OverFunction> {
        match (function_name(function).as_str(), &arguments(function)[..]) {
            ("rank", []) => Ok(OverFunction::Rank),
            ("dense_rank", []) => Ok(OverFunction::DenseRank),
            ("row_number", []) => Ok(OverFunction::RowNumber),
            (name, _) => {
                let form = format!("{} with OVER", name.to_uppercase());
                self.require_events(function.name.span(), &form).map(|()| OverFunction::RowNumber)
            }
        }
    }

    /// Gives a column for each of `functions`.
    pub(super) fn rank(
        &mut self,
        relation: &mut Relation,
        keys: Vec<Column>,
        order: Vec<SortKey>,
        functions: Vec<OverFunction>,
    ) -> Vec<Column> {
        let columns = Vec::from_iter(functions.iter().map(|_| self.new_column(DataType::Int64)));
        let calls = functions.into_iter().map(|function| OverCall { function, arguments: Vec::new() });
        let calls = columns.iter().cloned().zip(calls).collect();
        relation.node.then(Step::Over(Over { keys, order, calls, retention: None, cites_frames: false }));
        columns
    }

    pub(super) fn keep_top(
        &mut self,
        relation: &mut Relation,
        keys: Vec<Column>,
        order: Vec<SortKey>,
        function: OverFunction,
        places: RangeInclusive<i64>,
    ) {
        let columns = self.rank(relation, keys, order, vec![function]);
        for expr in [columns[0].expr().gt_eq(lit(*places.start())), columns[0].expr().lt_eq(lit(*places.end()))] {
            relation.node.filter(Scalar { expr, data_type: DataType::Boolean, columns: columns.clone() });
        }
    }

    /// A query's body under its `ORDER BY` and `LIMIT`. Results have no order, so the first alone does nothing.
    pub(super) fn limited(&mut self, query: &Query) -> Result<Relation> {
        let Some((function, places)) = self.places(query)? else { return self.body(&query.body) };
        let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|order| &order.kind) else {
            // The body shows whether the rule is a condition at all, and so whether this is its mistake.
            self.body(&query.body)?;
            return Err(RuleError::at(start_of(query), "this does not say which rows to keep").suggest("add ORDER BY"));
        };
        // A key that is not selected is selected too, under a name that no rule can write, and dropped afterwards.
        let (mut body, mut written) = ((*query.body).clone(), Vec::new());
        for (index, key) in keys.iter().enumerate() {
            written.push(match &mut body {
                SetExpr::Select(select) if select.distinct.is_none() && !is_selected(&key.expr, &select.projection) => {
                    let alias = Ident::new(format!("{INTERNAL_QUOTE}order {index}"));
                    select.projection.push(SelectItem::ExprWithAlias { expr: key.expr.clone(), alias: alias.clone() });
                    Expr::Identifier(alias)
                }
                _ => key.expr.clone(),
            });
        }
        let (mut relation, mut order) = (self.body(&body)?, Vec::new());
        let added = keys.iter().zip(&written).filter(|(key, written)| key.expr != **written).count();
        let selected = relation.names.len() - added;
        for (key, written) in keys.iter().zip(&written) {
            let resolved = match position(written) {
                None => self.resolved(written, &[&relation.names])?,
                Some(place @ 1..) if place <= selected => reference(&relation.names[place - 1].column, written.span()),
                Some(place) => return Err(RuleError::at(written.span(), format!("no column {place} is selected"))),
            };
            order.push(self.sort_key(&mut relation, key, &resolved)?);
        }
        self.keep_top(&mut relation, Vec::new(), order, function, places);
        relation.names.truncate(selected);
        Ok(relation)
    }

    /// The places in order that `LIMIT`, `OFFSET` and `FETCH` keep, and what numbers them.
    fn places(&mut self, query: &Query) -> Result<Option<(OverFunction, RangeInclusive<i64>)>> {
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(RuleError::at(other.span(), "use ROW_NUMBER to keep some rows of each group")),
        };
        let mut count = |expr: Option<&Expr>| expr.map(|expr| self.count(expr).map(|count| count as i64)).transpose();
        let (skipped, mut kept) = (count(offset)?, count(limit)?);
        let mut function = OverFunction::RowNumber;
        if let Some(fetch) = &query.fetch {
            if fetch.percent || (fetch.with_ties && skipped.is_some()) {
                return Err(RuleError::at(start_of(query), "FETCH takes no PERCENT, and no OFFSET beside WITH TIES"));
            }
            kept = count(fetch.quantity.as_ref())?.or(Some(1));
            function = if fetch.with_ties { OverFunction::Rank } else { function };
        }
        let first = skipped.unwrap_or(0) + 1;
        Ok(skipped.or(kept).map(|_| (function, first..=kept.map_or(i64::MAX, |kept| first + kept - 1))))
    }
}

fn position(key: &Expr) -> Option<usize> {
    let Expr::Value(literal) = key else { return None };
    if let Value::Number(digits, _) = &literal.value { digits.parse().ok() } else { None }
}

/// Whether a key of `ORDER BY` is a selected item's position or alias.
fn is_selected(key: &Expr, items: &[SelectItem]) -> bool {
    let is_alias = |item: &SelectItem| matches!((key, item), (Expr::Identifier(name), SelectItem::ExprWithAlias { alias, .. }) if names(name, &alias.value));
    position(key).is_some() || items.iter().any(is_alias)
}
