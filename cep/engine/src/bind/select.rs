//! Queries, unions and the order of a `SELECT`'s clauses.

use std::rc::Rc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{cast, lit};
use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator,
    SetQuantifier, Spanned, Value, WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::{Result, describe, start_of};
use super::expand::{conjuncts, find, reference, resolve, rewrite, search};
use super::function_names::has_aggregate;
use super::over::inline_named_windows;
use super::relation::{Name, Relation, names};
use crate::RuleError;
use crate::data::storable;
use crate::plan::{Clock, Column, Node, Scalar, Step};
use crate::syntax::View;

/// Whether each of a `SELECT`'s rows comes from one row of its `FROM`.
pub fn is_plain(select: &Select) -> bool {
    let needs_other_rows = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            has_aggregate(expr)
                || search(expr, |node| matches!(node, Expr::Function(call) if call.over.is_some()).then_some(()))
                    .is_some()
        }
        _ => false,
    };
    let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    !is_grouped
        && select.having.is_none()
        && select.qualify.is_none()
        && !select.projection.iter().any(needs_other_rows)
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &Query) -> Result<Relation> {
        let span = start_of(query);
        if !self.is_condition && (query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some()) {
            let place = query.order_by.as_ref().map(Spanned::span).or(query.limit_clause.as_ref().map(Spanned::span));
            return Err(RuleError::at(
                place.unwrap_or(span),
                "ORDER BY and LIMIT over a whole feed could never be final",
            )
            .suggest("rank within a window: ROW_NUMBER() OVER (PARTITION BY window_end ORDER BY ...)")
            .within(span));
        }
        if query.with.as_ref().is_some_and(|with| with.recursive) || !query.pipe_operators.is_empty() {
            return Err(RuleError::at(span, "a rule cannot use WITH RECURSIVE or pipe operators"));
        }
        let outer_views = self.views.len();
        self.views.extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| {
            let columns = cte.alias.columns.iter().map(|column| column.name.clone()).collect();
            Rc::new(View { name: cte.alias.name.clone(), columns, query: cte.query.clone() })
        }));
        let relation = self.nested(span, |this| this.limited(query));
        self.views.truncate(outer_views);
        relation
    }

    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select).map_err(|error| error.within(select.select_token.0.span)),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier: quantifier, left, right }
                if *quantifier == SetQuantifier::All
                    || (self.is_condition && matches!(quantifier, SetQuantifier::None | SetQuantifier::Distinct)) =>
            {
                let sides = [self.body(left)?, self.body(right)?];
                let mut relation = self.union(sides).map_err(|error| error.within(right.span()))?;
                if *quantifier != SetQuantifier::All {
                    self.distinct(&mut relation)?;
                }
                Ok(relation)
            }
            SetExpr::SetOperation { op, right, .. } if self.is_condition => {
                Err(RuleError::at(right.span(), format!("a rule does not take this {op}"))
                    .suggest("use EXISTS or NOT EXISTS"))
            }
            SetExpr::SetOperation { op, right, .. } => {
                let error = RuleError::at(right.span(), format!("{op} would have to remember every row for ever"));
                Err(error.suggest("use UNION ALL, or EXISTS with a bound on time"))
            }
            _ => Err(RuleError::at(body.span(), "only a SELECT can go here")
                .suggest("put constant rows in a reference table")),
        }
    }

    fn select(&mut self, select: &Select) -> Result<Relation> {
        let has_foreign_clause = select.into.is_some()
            || select.top.is_some()
            || select.prewhere.is_some()
            || matches!(select.distinct, Some(Distinct::On(_)))
            || [select.lateral_views.len(), select.connect_by.len(), select.sort_by.len(), select.cluster_by.len()]
                != [0; 4];
        if has_foreign_clause {
            return Err(RuleError::at(
                Span::empty(),
                "this SELECT has a clause that rules do not take, such as INTO, TOP or DISTINCT ON",
            ));
        }
        let (mut relation, _) = self.rows_of(&select.from, select.selection.as_ref(), &[])?;
        let mut items = Vec::new();
        for item in &select.projection {
            items.extend(self.items(select, item, &relation.names)?);
        }
        let mut clause = |expr: &Expr| self.with_aliases(select, expr, &relation.names, &items);
        let mut having = select.having.as_ref().map(&mut clause).transpose()?;
        let mut qualify = select.qualify.as_ref().map(&mut clause).transpose()?;
        let keys = match &select.group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys
                .iter()
                .map(|key| by_position(key, &items).unwrap_or_else(|| clause(key)))
                .collect::<Result<Vec<_>>>()?,
            GroupByExpr::All(_) => {
                items.iter().map(|(_, expr)| expr).filter(|expr| !has_aggregate(expr)).cloned().collect()
            }
            GroupByExpr::Expressions(..) => {
                return Err(RuleError::at(select.group_by.span(), "GROUP BY takes no modifiers in a rule"));
            }
        };

        let is_grouped = !keys.is_empty() || having.is_some();
        let mut later: Vec<&mut Expr> =
            items.iter_mut().map(|(_, expr)| expr).chain(&mut qualify).chain(&mut having).collect();
        if is_grouped || later.iter().any(|expr| has_aggregate(expr)) {
            self.group_by(&mut relation, &keys, &mut later).map_err(|error| error.within(select.group_by.span()))?;
        }
        having.into_iter().flat_map(conjuncts).try_for_each(|condition| self.filter(&mut relation, &condition))?;
        self.over(&mut relation, items.iter_mut().map(|(_, expr)| expr).chain(&mut qualify).collect())?;
        qualify.into_iter().flat_map(conjuncts).try_for_each(|condition| self.filter(&mut relation, &condition))?;

        let selected = items.into_iter().map(|(name, expr)| Ok(Name::new(name, self.column(&mut relation, &expr)?)));
        relation.names = selected.collect::<Result<_>>()?;
        if select.distinct == Some(Distinct::Distinct) {
            self.distinct(&mut relation)?;
        }
        Ok(relation)
    }

    fn distinct(&mut self, relation: &mut Relation) -> Result<()> {
        let keys = relation.names.iter().map(|name| name.column.clone()).collect();
        self.group(relation, keys, Vec::new())
    }

    /// The names and resolved expressions that one entry of the select list stands for.
    fn items(&mut self, select: &Select, item: &SelectItem, scope: &[Name]) -> Result<Vec<(String, Expr)>> {
        let listed = |is_listed: &dyn Fn(&Name) -> bool, options: &WildcardAdditionalOptions| {
            let span = options.wildcard_token.0.span;
            let all: Vec<_> = scope
                .iter()
                .filter(|name| is_listed(name))
                .map(|name| (name.name.clone(), reference(&name.column, span)))
                .collect();
            match (all.is_empty(), options.to_string().is_empty()) {
                (true, _) => Err(RuleError::at(span, format!("`{item}` names nothing in FROM"))),
                (_, false) => Err(RuleError::at(span, "`*` takes no options in a rule").suggest("list the columns")),
                _ => Ok(all),
            }
        };
        let (expr, name) = match item {
            SelectItem::Wildcard(options) => return listed(&|name| !name.is_hidden, options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(owner), options) => {
                let owner = owner.0.last().and_then(|part| part.as_ident());
                return listed(&|name| owner.is_some_and(|owner| name.is_qualified_by(owner)), options);
            }
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone()),
            SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) => {
                (expr, find(std::slice::from_ref(name), &[scope])?.name.clone())
            }
            SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts)) => {
                (expr, find(parts, &[scope])?.name.clone())
            }
            SelectItem::UnnamedExpr(expr) => (expr, expr.to_string()),
            _ => return Err(RuleError::at(item.span(), "a rule cannot select this")),
        };
        Ok(vec![(name, self.with_aliases(select, expr, scope, &[])?)])
    }

    /// Resolves an expression in which a name that is no column may be that of a selected item.
    fn with_aliases(&mut self, select: &Select, expr: &Expr, scope: &[Name], items: &[(String, Expr)]) -> Result<Expr> {
        let mut expr = self.expand(&inline_named_windows(expr, &select.named_window)?)?;
        rewrite(&mut expr, &mut |node| {
            if let Expr::Identifier(name) = &*node
                && !scope.iter().any(|own| names(name, &own.name))
                && let Some((_, item)) = items.iter().find(|(alias, _)| names(name, alias))
            {
                *node = self.expand(item)?;
            }
            Ok(())
        })?;
        resolve(&mut expr, &[scope]).map(|()| expr)
    }

    fn union(&mut self, mut sides: [Relation; 2]) -> Result<Relation> {
        let fail = |message: String| Err(RuleError::at(Span::empty(), message));
        let [left, right] = [0, 1].map(|side| sides[side].names.clone());
        if left.len() != right.len() {
            return fail(format!("one side of UNION ALL has {} columns, and the other {}", left.len(), right.len()));
        }
        if sides[0].is_table != sides[1].is_table {
            return fail("UNION ALL cannot mix a feed and a reference table, whose rows have no time".into());
        }
        let (mut columns, mut clocks, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (left, right) in left.into_iter().zip(right) {
            let Some(data_type) = self.common_type(&left.column, &right.column) else {
                let [a, b] = [&left, &right].map(|name| describe(&name.column.data_type));
                return fail(format!("`{}` is {a} on one side of UNION ALL, and {b} on the other", left.name));
            };
            let sources = [
                self.convert(&mut sides[0], &left.column, &data_type)?,
                self.convert(&mut sides[1], &right.column, &data_type)?,
            ];
            let column = self.new_column(data_type);
            self.inherit_kind(&column, &format!("`{}` in UNION ALL", left.name), &sources)?;
            self.untyped
                .extend([&left, &right].iter().all(|name| self.untyped.contains(&name.column)).then(|| column.clone()));
            let both = sides[0].clocks.get(&sources[0]).zip(sides[1].clocks.get(&sources[1]));
            clocks.extend(both.and_then(|(a, b)| either(*a, *b)).map(|clock| (column.clone(), clock)));
            names.push(Name::new(left.name, column.clone()));
            columns.push((column, sources.to_vec()));
        }
        let is_table = sides[0].is_table;
        let node = Node::new(Step::Union(columns), sides.map(|side| side.node).into());
        Ok(Relation { node, names, clocks: clocks.into_iter().collect(), is_table })
    }

    fn common_type(&self, left: &Column, right: &Column) -> Option<DataType> {
        match [left, right] {
            [untyped, other] | [other, untyped] if self.untyped.contains(untyped) => Some(other.data_type.clone()),
            _ if left.data_type == right.data_type => Some(left.data_type.clone()),
            _ if [left, right].iter().any(|side| side.data_type == DataType::Utf8) => None,
            _ => storable(&type_union_resolution(&[left.data_type.clone(), right.data_type.clone()])?),
        }
    }

    fn convert(&mut self, relation: &mut Relation, column: &Column, data_type: &DataType) -> Result<Column> {
        let (expr, columns) = match ScalarValue::try_from(data_type) {
            _ if column.data_type == *data_type => return Ok(column.clone()),
            Ok(null) if self.untyped.contains(column) => (lit(null), Vec::new()),
            _ => (cast(column.expr(), data_type.clone()), vec![column.clone()]),
        };
        self.materialise(relation, Scalar { expr, data_type: data_type.clone(), columns }, Span::empty())
    }
}

/// `GROUP BY 2` means the second selected item.
fn by_position(key: &Expr, items: &[(String, Expr)]) -> Option<Result<Expr>> {
    let Expr::Value(literal) = key else { return None };
    let Value::Number(digits, _) = &literal.value else { return None };
    let item = digits.parse::<usize>().ok().and_then(|position| items.get(position.checked_sub(1)?));
    Some(
        item.map(|(_, expr)| expr.clone())
            .ok_or_else(|| RuleError::at(literal.span, format!("no column {digits} is selected"))),
    )
}

/// What holds of a column that comes from one or the other.
fn either(a: Clock, b: Clock) -> Option<Clock> {
    let offsets = a.offsets.zip(b.offsets).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
    // No row is earlier than the earliest that is held, so an offset from the former is also one from the latter.
    let after_earliest = |clock: Clock| clock.after_earliest.or(clock.offsets.map(|(least, _)| least));
    let after_earliest =
        after_earliest(a).min(after_earliest(b)).filter(|_| a.after_earliest.or(b.after_earliest).is_some());
    (offsets.is_some() || after_earliest.is_some()).then_some(Clock { offsets, after_earliest })
}
