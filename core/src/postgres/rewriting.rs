//! Turns a client's question about PostgreSQL's catalogue into SQL that DataFusion can answer from [`catalog`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident,
    JoinOperator, ObjectName, Query, Select, SelectItem, SetExpr, Statement, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::catalog;
use super::values::{self, SERVER_VERSION};
use crate::error::{Error, Result};

pub type Settings = BTreeMap<String, String>;

fn words(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase())).collect()
}

/// The name of the catalogue's table, if this is one.
fn catalog_table(name: &ObjectName) -> Option<String> {
    match &words(name)[..] {
        [schema, table] if schema == "information_schema" || schema == "pg_catalog" => Some(table.clone()),
        [table] if table.starts_with("pg_") => Some(table.clone()),
        _ => None,
    }
}

/// Such a query, like one with no tables at all, can give nothing about people.
pub fn reads_only_the_catalog(statement: &Statement) -> bool {
    let is_function =
        |name: &ObjectName| ["unnest", "generate_series"].iter().any(|function| words(name) == [*function]);
    let is_data = |name: &ObjectName| catalog_table(name).is_none() && !is_function(name);
    ast::visit_relations(
        statement,
        |name| if is_data(name) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
    )
    .is_continue()
}

pub fn imitate(statement: &mut Statement, user: &str, settings: &Settings) -> Result<()> {
    statement.visit(&mut Imitation { user, settings }).break_value().map_or(Ok(()), |cause| Err(Error::Invalid(cause)))
}

struct Imitation<'a> {
    user: &'a str,
    settings: &'a Settings,
}

fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}

/// `sql` is this module's own. Its `$1` stands for `operand`.
fn expression(sql: &str, operand: Option<&Expr>) -> ControlFlow<String, Expr> {
    let parsed = Parser::new(&PostgreSqlDialect {}).try_with_sql(sql).and_then(|mut parser| parser.parse_expr());
    let mut expr = parsed.map_or_else(|cause| ControlFlow::Break(cause.to_string()), ControlFlow::Continue)?;
    let _ = ast::visit_expressions_mut(&mut expr, |part| {
        if matches!(part, Expr::Value(value) if matches!(value.value, Value::Placeholder(_))) {
            *part = operand.cloned().unwrap_or(Expr::value(Value::Null));
        }
        ControlFlow::<()>::Continue(())
    });
    ControlFlow::Continue(expr)
}

/// Whether it is of a kind that CityPro has none of, such as indexes or triggers.
fn is_empty(factor: &TableFactor) -> bool {
    match factor {
        TableFactor::Table { name, .. } => catalog_table(name).is_some_and(|table| !catalog::has_table(&table)),
        TableFactor::Derived { subquery, .. } => query_finds_nothing(&subquery.body),
        _ => false,
    }
}

fn finds_nothing(select: &Select) -> bool {
    select.from.iter().any(|tables| {
        let mut inner = tables
            .joins
            .iter()
            .filter(|join| matches!(join.join_operator, JoinOperator::Join(_) | JoinOperator::Inner(_)));
        is_empty(&tables.relation) || inner.any(|join| is_empty(&join.relation))
    })
}

/// Takes out each outer join to something empty, whose columns are then nulls.
fn drop_empty_joins(query: &mut Query) {
    let SetExpr::Select(select) = &mut *query.body else { return };
    let dropped =
        select.from.iter_mut().flat_map(|tables| tables.joins.extract_if(.., |join| is_empty(&join.relation)));
    let name = |join: ast::Join| match join.relation {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(alias.name.value.to_lowercase())
        }
        TableFactor::Table { name, .. } => words(&name).pop(),
        _ => None,
    };
    let names: Vec<String> = dropped.filter_map(name).collect();
    let is_dropped = |expr: &Expr| matches!(expr, Expr::CompoundIdentifier(path) if matches!(&path[..], [.., table, _] if names.contains(&table.value.to_lowercase())));
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) = item
            && let Some(name) = column_name(expr).filter(|_| is_dropped(expr))
        {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', name) };
        }
    }
    let _ = ast::visit_expressions_mut(query, |expr| {
        if is_dropped(expr) {
            *expr = Expr::value(Value::Null);
        }
        ControlFlow::<()>::Continue(())
    });
}

fn query_finds_nothing(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => finds_nothing(select),
        SetExpr::SetOperation { left, right, .. } => query_finds_nothing(left) && query_finds_nothing(right),
        _ => false,
    }
}

/// As PostgreSQL would name it.
fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(names) => names.last().map(|name| name.value.to_lowercase()),
        Expr::Function(call) => words(&call.name).pop(),
        Expr::Cast { expr, .. } => column_name(expr),
        _ => None,
    }
}

impl VisitorMut for Imitation<'_> {
    type Break = String;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<String> {
        if query_finds_nothing(&query.body) {
            query.order_by = None;
        } else {
            drop_empty_joins(query);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<String> {
        let (is_empty, mut names) = (finds_nothing(select), Vec::new());
        for (place, item) in select.projection.iter_mut().enumerate() {
            let (expr, name) = match item {
                SelectItem::ExprWithAlias { expr, alias } if is_empty => (expr.clone(), Some(alias.value.clone())),
                SelectItem::UnnamedExpr(expr) => (expr.clone(), column_name(expr)),
                _ if is_empty => (Expr::value(Value::Null), None),
                _ => continue,
            };
            // DataFusion wants every column to have a name of its own.
            let name =
                name.filter(|name| !names.contains(name)).unwrap_or_else(|| format!("?column?{}", " ".repeat(place)));
            let expr = if is_empty { expression("CAST(NULL AS TEXT)", None)? } else { expr };
            *item = SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', &name) };
            names.push(name);
        }
        if is_empty {
            (select.from, select.having, select.group_by) =
                (Vec::new(), None, GroupByExpr::Expressions(Vec::new(), Vec::new()));
            select.selection = Some(Expr::value(Value::Boolean(false)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<String> {
        if let Some(table) = catalog_table(name) {
            *name = vec![Ident::with_quote('"', table)].into();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        match expr {
            Expr::Subquery(query) if query_finds_nothing(&query.body) => {
                *expr = expression("CAST(NULL AS TEXT)", None)?
            }
            // DataFusion takes a subquery that reads the outer row only if it is an aggregate.
            Expr::Subquery(query) => {
                if let SetExpr::Select(select) = &mut *query.body
                    && let [SelectItem::UnnamedExpr(value @ Expr::CompoundIdentifier(_))] = &mut select.projection[..]
                {
                    *value = expression("MAX($1)", Some(value))?;
                }
            }
            Expr::Exists { subquery, negated } if query_finds_nothing(&subquery.body) => {
                *expr = Expr::value(Value::Boolean(*negated))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        match expr {
            Expr::Like { pattern, escape_char, .. }
                if escape_char.as_ref().is_some_and(|escape| escape.to_string() == "'/'") =>
            {
                (**pattern, *escape_char) = (expression(r"REPLACE($1, '/', '\')", Some(pattern))?, None);
            }
            Expr::Collate { expr: inner, .. } => *expr = (**inner).clone(),
            Expr::Cast { expr: inner, data_type: DataType::Custom(..) | DataType::Regclass, .. } => {
                *expr = (**inner).clone()
            }
            Expr::BinaryOp { op, .. } if let BinaryOperator::PGCustomBinaryOperator(parts) = &*op => {
                *op = match parts.last().map(String::as_str) {
                    Some("~") => BinaryOperator::PGRegexMatch,
                    Some("!~") => BinaryOperator::PGRegexNotMatch,
                    Some("=") => BinaryOperator::Eq,
                    _ => return ControlFlow::Break(format!("there is no operator {op}")),
                };
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } if let Expr::Array(array) = &**right => {
                *expr = Expr::InList { expr: left.clone(), list: array.elem.clone(), negated: false };
            }
            Expr::Function(call) => {
                let first = match &call.args {
                    FunctionArguments::List(list)
                        if let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) = list.args.first() =>
                    {
                        Some(first)
                    }
                    _ => None,
                };
                let name = words(&call.name).pop().unwrap_or_default();
                match self.imitate_call(&name, first)? {
                    Some(imitation) => *expr = imitation,
                    None => call.name = vec![Ident::new(name)].into(),
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl Imitation<'_> {
    fn imitate_call(&self, function: &str, first: Option<&Expr>) -> ControlFlow<String, Option<Expr>> {
        let setting = || {
            let Some(Expr::Value(name)) = first else { return None };
            self.settings.get(&name.value.clone().into_string()?.to_lowercase())
        };
        ControlFlow::Continue(Some(match function {
            "version" => text(&format!("PostgreSQL {SERVER_VERSION} (CityPro {})", env!("CARGO_PKG_VERSION"))),
            "current_schema" => text("public"),
            "current_database" | "current_catalog" | "pg_get_userbyid" => text("citypro"),
            "current_user" | "session_user" | "user" => text(self.user),
            "current_setting" => setting().map_or(Expr::value(Value::Null), |value| text(value)),
            "pg_table_is_visible" => expression(&format!("($1 < {})", catalog::FIRST_OID_OUTSIDE_PUBLIC), first)?,
            "format_type" => {
                let cases = values::TYPES.iter().map(|(_, kind, name)| format!("WHEN {} THEN '{name}'", kind.oid()));
                expression(&format!("CASE $1 {} END", Vec::from_iter(cases).join(" ")), first)?
            }
            "has_table_privilege" | "has_schema_privilege" | "has_any_column_privilege" | "pg_type_is_visible" => {
                expression("TRUE", None)?
            }
            "to_regtype" | "to_regclass" => expression("CAST(NULL AS BIGINT)", None)?,
            "obj_description"
            | "col_description"
            | "pg_get_expr"
            | "pg_get_constraintdef"
            | "pg_get_viewdef"
            | "array_to_string"
            | "pg_table_size"
            | "pg_size_pretty" => expression("CAST(NULL AS TEXT)", None)?,
            _ => return ControlFlow::Continue(None),
        }))
    }
}
