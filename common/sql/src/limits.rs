//! Sizes past which SQL is refused before it is planned, since planning cannot be interrupted and is not linear.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, TryCast};
use datafusion::sql::sqlparser::ast::{self, Query, Select, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// The text of one rule or query.
pub const MAX_SQL_BYTES: usize = 256 << 10;
/// Brackets within brackets, and views within views.
pub const MAX_NESTING: usize = 32;
/// Operators within operators, once SQL functions are expanded.
pub const MAX_EXPRESSION_DEPTH: usize = 128;
/// Feeds, tables and subqueries that are read, once views are expanded.
pub const MAX_RELATIONS: usize = 100;
/// The length that `LPAD`, `RPAD` or `REPEAT` may be asked for.
pub const MAX_PADDING: i64 = 1_000;
/// One value that a function makes.
pub const MAX_VALUE_BYTES: usize = 16 << 20;
/// A constant that is computed while planning. The longest padding fits.
pub(crate) const MAX_FOLDED_BYTES: usize = 4 << 10;
/// Words and signs in a query, which bounds the depth of what the parser builds. Literals and commas do not count.
pub const MAX_QUERY_TOKENS: usize = 2_000;
/// Terms in a query, literals included, once each `WITH` is written out.
pub const MAX_QUERY_TERMS: usize = 10_000;

/// How many terms `expr` may have once it is simplified. Some forms repeat their operands, which doubles the expression
/// at each level of nesting. `column_size` gives the size of what may be written in a column's place.
pub fn simplified_size(expr: &Expr, column_size: &dyn Fn(&str) -> usize) -> usize {
    let copies = |child: &Expr| match expr {
        Expr::Between(between) if std::ptr::eq(child, &*between.expr) => 2,
        Expr::InList(list) if std::ptr::eq(child, &*list.expr) => 3,
        Expr::Case(case) if case.when_then_expr.iter().any(|(when, _)| std::ptr::eq(child, &**when)) => 3,
        Expr::ScalarFunction(call) if ["coalesce", "nvl"].contains(&call.name()) => {
            2 - usize::from(call.args.last().is_some_and(|last| std::ptr::eq(child, last)))
        }
        Expr::ScalarFunction(call) if call.name() == "concat_ws" && std::ptr::eq(child, &call.args[0]) => {
            call.args.len()
        }
        _ => 1,
    };
    let mut size = match expr {
        Expr::Column(column) => column_size(&column.name),
        Expr::Literal(value, _) => 1 + value.try_as_str().flatten().map_or(0, str::len) / MAX_FOLDED_BYTES,
        _ => 1,
    };
    let _ = expr.apply_children(|child| {
        size = size.saturating_add(simplified_size(child, column_size).saturating_mul(copies(child)));
        Ok(TreeNodeRecursion::Continue)
    });
    size
}

/// Refuses a call that could ask for any amount of memory. It looks at the outermost node of `expr` alone.
pub fn check_padding(expr: &Expr) -> Result<()> {
    // Even a null of such a type takes its whole size.
    let check_type = |name: &str| match name.contains("FixedSize") {
        true => plan_err!("nothing can be cast to a type of a stated size"),
        false => Ok(()),
    };
    match expr {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            check_type(&field.data_type().to_string())
        }
        Expr::ScalarFunction(call) if ["arrow_cast", "arrow_try_cast"].contains(&call.name()) => {
            check_type(call.args.get(1).and_then(|name| name.as_literal()?.try_as_str()?).unwrap_or_default())
        }
        Expr::ScalarFunction(call) if ["repeat", "lpad", "rpad"].contains(&call.name()) => match call.args.get(1) {
            Some(Expr::Literal(ScalarValue::Int64(Some(..=MAX_PADDING)), _)) => Ok(()),
            _ => plan_err!("`{}` needs a constant length of at most {MAX_PADDING}", call.name().to_uppercase()),
        },
        _ => Ok(()),
    }
}

/// Comes before parsing: a chain such as `1 + 1 + ...` makes a tree as deep as it is long, which overflows the stack.
pub fn check_text(sql: &str) -> Result<()> {
    if sql.len() > MAX_SQL_BYTES {
        return plan_err!("the query is over the limit of {} KiB; {USE_A_TABLE}", MAX_SQL_BYTES >> 10);
    }
    // The parser reports text that has no tokens.
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    let (mut counted, mut open_brackets) = (0, 0_usize);
    for token in tokens {
        match token {
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => continue,
            Token::LParen | Token::LBracket => open_brackets += 1,
            Token::RParen | Token::RBracket => open_brackets = open_brackets.saturating_sub(1),
            _ => {}
        }
        counted += 1;
        if counted > MAX_QUERY_TOKENS {
            return plan_err!("the query is over the limit of {MAX_QUERY_TOKENS} words and signs; {USE_A_TABLE}");
        } else if open_brackets > MAX_NESTING {
            return plan_err!("brackets are nested more than {MAX_NESTING} deep; name the inner parts with WITH");
        }
    }
    Ok(())
}

const USE_A_TABLE: &str = "put long lists in a reference table";

pub(crate) fn check_syntax(query: &ast::Statement) -> Result<()> {
    query.visit(&mut Measure::default()).break_value().map_or(Ok(()), |excess| plan_err!("{excess}"))
}

#[derive(Clone, Copy, Default)]
struct Size {
    terms: usize,
    relations: usize,
}

/// Counts a `WITH` query again each time that it is read, as the planner copies it.
#[derive(Default)]
struct Measure {
    total: Size,
    depth: usize,
    /// The total on entering each query that is still open.
    open_queries: Vec<Size>,
    view_names: HashMap<*const Query, String>,
    view_sizes: HashMap<String, Size>,
}

impl Measure {
    fn add(&mut self, Size { terms, relations }: Size) -> ControlFlow<String> {
        self.total = Size { terms: self.total.terms + terms, relations: self.total.relations + relations };
        if self.total.terms > MAX_QUERY_TERMS {
            ControlFlow::Break(format!(
                "written out in full, the query has over {MAX_QUERY_TERMS} terms; {USE_A_TABLE}"
            ))
        } else if self.total.relations > MAX_RELATIONS {
            ControlFlow::Break(format!("written out in full, the query reads over {MAX_RELATIONS} relations; split it"))
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl Visitor for Measure {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        for view in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.view_names.insert(&raw const *view.query, view.alias.name.value.to_lowercase());
        }
        self.open_queries.push(self.total);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        if let (Some(before), Some(name)) = (self.open_queries.pop(), self.view_names.remove(&&raw const *query)) {
            // Views in different scopes may share a name, and then the larger counts.
            let size = self.view_sizes.entry(name).or_default();
            size.terms = size.terms.max(self.total.terms - before.terms);
            size.relations = size.relations.max(self.total.relations - before.relations);
            // Only reading it counts, so that a chain of views is as large as the subqueries that it stands for.
            self.total.relations = before.relations;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        self.add(Size { terms: 0, relations: usize::from(select.from.is_empty()) })
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<String> {
        let name = if let TableFactor::Table { name, .. } = factor { name.0.last() } else { None };
        let view = name.and_then(|name| self.view_sizes.get(&name.as_ident()?.value.to_lowercase()));
        let size = view.copied().unwrap_or_default();
        self.add(Size { relations: size.relations + 1, ..size })
    }

    fn pre_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<String> {
        self.depth += 1;
        if self.depth > MAX_EXPRESSION_DEPTH {
            let excess = format!("an expression is more than {MAX_EXPRESSION_DEPTH} operators deep");
            return ControlFlow::Break(format!("{excess}; use IN with a list or a reference table"));
        }
        self.add(Size { terms: 1, relations: 0 })
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// Comes before optimising, which writes a computed column's expression into each condition that reads it. Gives the
/// size of each such column, by name.
pub(crate) fn check_plan(plan: &LogicalPlan) -> Result<HashMap<String, usize>> {
    let mut sizes: HashMap<String, usize> = HashMap::new();
    for input in plan.inputs() {
        for (name, size) in check_plan(input)? {
            sizes.entry(name).and_modify(|known| *known = size.max(*known)).or_insert(size);
        }
    }
    plan.apply_subqueries(|subquery| check_plan(subquery).map(|_| TreeNodeRecursion::Continue))?;
    let size_of = |expr: &Expr| simplified_size(expr, &|name| sizes.get(name).copied().unwrap_or(1));
    plan.apply_expressions(|expr| {
        if size_of(expr) > MAX_QUERY_TERMS {
            return plan_err!("written out in full, an expression has over {MAX_QUERY_TERMS} terms; nest it less");
        }
        expr.apply(|node| check_padding(node).map(|()| TreeNodeRecursion::Continue))
    })?;
    let LogicalPlan::Projection(projection) = plan else { return Ok(sizes) };
    let names = projection.schema.fields().iter().map(|field| field.name().clone());
    Ok(names.zip(projection.expr.iter().map(size_of)).collect())
}
