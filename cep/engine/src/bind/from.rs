//! `FROM` and `WHERE`, which are bound together because a join's bound may be written in either.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Spanned, TableFactor, TableWithJoins,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::Result;
use super::expand::{conjuncts, find, reference, referenced, search};
use super::now::reads_now;
use super::relation::{Name, Relation};
use super::subquery::has_subquery;
use crate::RuleError;
use crate::limits::MAX_RELATIONS;
use crate::plan::{JoinKind, Scalar};
use crate::syntax::{INTERNAL_QUOTE, Lifted};

/// A relation that is to be joined to those before it.
struct Addition {
    relation: Relation,
    manner: Manner,
    conditions: Vec<Expr>,
    span: Span,
}

#[derive(PartialEq)]
enum Manner {
    Inner,
    Left,
    Right,
    Full,
    AsOf(Box<Expr>),
}

impl Binder<'_> {
    /// Also gives, unapplied, the conditions that read the `outer` query's columns.
    pub(super) fn rows_of(
        &mut self,
        from: &[TableWithJoins],
        selection: Option<&Expr>,
        outer: &[Name],
    ) -> Result<(Relation, Vec<Expr>)> {
        let cross = JoinOperator::CrossJoin(JoinConstraint::None);
        let mut factors = from.iter().flat_map(|TableWithJoins { relation, joins }| {
            std::iter::once((relation, &cross)).chain(joins.iter().map(|join| (&join.relation, &join.join_operator)))
        });
        let (first, _) =
            factors.next().ok_or_else(|| RuleError::at(Span::empty(), "a SELECT needs FROM and a feed"))?;
        let mut relation = self.factor(first)?;
        let mut names = relation.names.clone();
        let additions = factors.map(|(factor, operator)| self.addition(factor, operator, &mut names));
        let additions = additions.collect::<Result<Vec<_>>>()?;

        let (mut correlated, mut with_subqueries, mut filters) = (Vec::new(), Vec::new(), Vec::new());
        let selection = selection.map(|selection| self.resolved(selection, &[&names, outer])).transpose()?;
        for condition in selection.into_iter().flat_map(conjuncts) {
            let is_outer =
                |expr: &Expr| referenced(expr).filter(|id| outer.iter().any(|name| *name.column.id == **id)).map(drop);
            if search(&condition, is_outer).is_some() {
                correlated.push(condition);
            } else if has_subquery(&condition) || (self.is_condition && reads_now(&condition)) {
                with_subqueries.push(condition);
            } else {
                filters.extend(self.condition(&condition)?.conjuncts());
            }
        }

        // A right join brings back rows that an earlier filter took away.
        let can_filter_early =
            additions.iter().all(|addition| !matches!(addition.manner, Manner::Right | Manner::Full));
        for addition in additions {
            let columns = [&relation.node.columns[..], &addition.relation.node.columns].concat();
            let is_ready = |filter: &mut Scalar| {
                can_filter_early && addition.manner == Manner::Inner && filter.reads_only(&columns)
            };
            let early = filters.extract_if(.., is_ready).collect();
            let span = addition.span;
            relation = self.add(relation, addition, early).map_err(|error| error.within(span))?;
        }
        relation.names = names;
        filters.into_iter().for_each(|filter| relation.node.filter(filter));
        with_subqueries.iter().try_for_each(|condition| self.filter(&mut relation, condition))?;
        Ok((relation, correlated))
    }

    /// Binds the right side of a join, and adds its names to `names`.
    fn addition(&mut self, factor: &TableFactor, operator: &JoinOperator, names: &mut Vec<Name>) -> Result<Addition> {
        use JoinOperator::*;
        let (relation, span) = (self.factor(factor)?, factor.span());
        let mut added = relation.names.clone();
        if let Some(taken) = added.first().and_then(|name| name.qualifier.as_ref())
            && names.iter().any(|name| name.qualifier.as_ref() == Some(taken))
        {
            return Err(
                RuleError::at(span, format!("`{taken}` is in FROM twice")).suggest("give each its own name with AS")
            );
        }
        let (manner, constraint) = match operator {
            Join(constraint) | Inner(constraint) | CrossJoin(constraint) => (Manner::Inner, constraint),
            Left(constraint) | LeftOuter(constraint) => (Manner::Left, constraint),
            Right(constraint) | RightOuter(constraint) => (Manner::Right, constraint),
            // With USING, the shared column would be neither side's.
            FullOuter(JoinConstraint::Using(_)) if self.is_condition => {
                return Err(RuleError::at(span, "a FULL JOIN takes ON"));
            }
            FullOuter(constraint) if self.is_condition => (Manner::Full, constraint),
            AsOf { match_condition, constraint } => {
                self.require_events(span, "an ASOF JOIN")?;
                (Manner::AsOf(Box::new(self.resolved(match_condition, &[&[&names[..], &added].concat()])?)), constraint)
            }
            _ => {
                let error = RuleError::at(span, "a rule's joins are inner, LEFT, RIGHT or ASOF");
                return Err(error.suggest("write a full join as a LEFT JOIN, UNION ALL the other side's NOT EXISTS"));
            }
        };
        let conditions = match constraint {
            JoinConstraint::On(condition) => conjuncts(self.resolved(condition, &[&[&names[..], &added].concat()])?),
            JoinConstraint::Using(columns) => columns
                .iter()
                .map(|column| using(column, names, &mut added, manner == Manner::Right))
                .collect::<Result<_>>()?,
            JoinConstraint::None => Vec::new(),
            JoinConstraint::Natural => {
                return Err(RuleError::at(span, "a NATURAL join would change with its feeds").suggest("use ON"));
            }
        };
        names.extend(added);
        Ok(Addition { relation, manner, conditions, span })
    }

    fn add(&mut self, mut left: Relation, mut addition: Addition, filters: Vec<Scalar>) -> Result<Relation> {
        let mut conditions = Vec::new();
        for condition in &addition.conditions {
            let condition = self.without_now(&mut [&mut addition.relation, &mut left], condition)?;
            conditions.extend(self.condition(&condition)?.conjuncts());
        }
        conditions.extend(filters);
        match addition.manner {
            Manner::Inner => self.join(left, addition.relation, JoinKind::Inner, conditions),
            Manner::Left => self.join(left, addition.relation, JoinKind::Left, conditions),
            Manner::Right => self.join(addition.relation, left, JoinKind::Left, conditions),
            Manner::Full => self.full_join(left, addition.relation, conditions),
            Manner::AsOf(order) => self.as_of(left, addition.relation, &order, conditions),
        }
    }

    pub(super) fn factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        self.relations += 1;
        if self.relations > MAX_RELATIONS {
            let message = format!("with its views written out, the rule reads more than {MAX_RELATIONS} relations");
            return Err(RuleError::at(factor.span(), message));
        }
        let (mut relation, alias) = match factor {
            TableFactor::Table { name, alias, args: None, version: None, sample: None, .. } => {
                (self.named(single(name)?)?, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => (self.query(subquery)?, alias),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.rows_of(std::slice::from_ref(table_with_joins), None, &[])?.0, alias)
            }
            _ => {
                let error = RuleError::at(factor.span(), "a rule cannot read this");
                return Err(error.suggest("name a feed, table, view or rule, or use TUMBLE, HOP, SESSION or TICKS"));
            }
        };
        alias.iter().try_for_each(|alias| relation.alias(alias))?;
        Ok(relation)
    }

    fn named(&mut self, name: &Ident) -> Result<Relation> {
        let script = self.script.clone();
        let lifted = name.value.parse().ok().filter(|_| name.quote_style == Some(INTERNAL_QUOTE));
        match lifted.and_then(|index: usize| script.lifted.get(index)) {
            Some(Lifted::Window(call)) => self.nested(call.span, |this| this.window(call)),
            Some(Lifted::Pattern(clause)) => self.nested(clause.span, |this| this.recognize(clause)),
            Some(Lifted::State(call)) => self.state(call),
            None => self.source(name),
        }
    }
}

fn single(name: &ObjectName) -> Result<&Ident> {
    let ident = if let [part] = &name.0[..] { part.as_ident() } else { None };
    ident.ok_or_else(|| RuleError::at(name.span(), format!("`{name}` is not a plain name")))
}

/// The equality that `USING (column)` stands for. Only the preserved side's copy keeps its bare name.
fn using(column: &ObjectName, left: &mut [Name], right: &mut [Name], preserves_right: bool) -> Result<Expr> {
    let name = std::slice::from_ref(single(column)?);
    let sides = [find(name, &[left])?.column.clone(), find(name, &[right])?.column.clone()];
    let (hidden, copy) = if preserves_right { (left, &sides[0]) } else { (right, &sides[1]) };
    hidden.iter_mut().filter(|name| name.column == *copy).for_each(|name| name.is_hidden = true);
    let [left, right] = sides.map(|side| Box::new(reference(&side, column.span())));
    Ok(Expr::BinaryOp { left, op: BinaryOperator::Eq, right })
}
