//! Work on an expression's syntax before it is typed: SQL functions are expanded, and names become columns.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, CastKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Query, Spanned,
    Visit, VisitMut, Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::Result;
use super::relation::{Name, names};
use crate::RuleError;
use crate::limits::{MAX_EXPRESSION_DEPTH, MAX_TERMS};
use crate::plan::Column;
use crate::syntax::{INTERNAL_QUOTE, SqlFunction};

/// Visits each node before its children, which are those of whatever `visit` leaves there. Subqueries are not entered.
pub fn rewrite(expr: &mut Expr, visit: &mut dyn FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    struct Walk<'a> {
        visit: &'a mut dyn FnMut(&mut Expr) -> Result<()>,
        subqueries: usize,
    }
    impl VisitorMut for Walk<'_> {
        type Break = RuleError;

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<RuleError> {
            self.subqueries += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<RuleError> {
            self.subqueries -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<RuleError> {
            if self.subqueries > 0 {
                return ControlFlow::Continue(());
            }
            (self.visit)(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        }
    }
    VisitMut::visit(expr, &mut Walk { visit, subqueries: 0 }).break_value().map_or(Ok(()), Err)
}

/// The first answer that `find` gives for a node of `expr`, subqueries aside.
pub fn search<T>(expr: &Expr, mut find: impl FnMut(&Expr) -> Option<T>) -> Option<T> {
    let mut found = None;
    let mut visit = |expr: &mut Expr| {
        found = found.take().or_else(|| find(expr));
        Ok(())
    };
    rewrite(&mut expr.clone(), &mut visit).ok().and(found)
}

pub fn reference(column: &Column, span: Span) -> Expr {
    Expr::Identifier(Ident::with_quote_and_span(INTERNAL_QUOTE, span, &*column.id))
}

/// The id of the column that a resolved name refers to.
pub fn referenced(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(ident) if ident.quote_style == Some(INTERNAL_QUOTE) => Some(&ident.value),
        _ => None,
    }
}

pub fn function_name(function: &Function) -> String {
    function.name.to_string().trim_matches(['"', '`']).to_lowercase()
}

/// A call's arguments, leaving out a `*`.
pub fn arguments(function: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &function.args else { return Vec::new() };
    let plain = list.args.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

pub fn conjuncts(expr: Expr) -> Vec<Expr> {
    match expr {
        Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => [conjuncts(*left), conjuncts(*right)].concat(),
        Expr::Nested(inner) => conjuncts(*inner),
        _ => vec![expr],
    }
}

/// Finds a name in the first scope that has it.
pub fn find<'a>(parts: &[Ident], scopes: &[&'a [Name]]) -> Result<&'a Name> {
    let (qualifier, wanted) = match parts {
        [wanted] => (None, wanted),
        [qualifier, wanted] => (Some(qualifier), wanted),
        _ => {
            return Err(
                RuleError::at(parts[0].span, "a name has at most two parts").suggest("read a point with ST_X and ST_Y")
            );
        }
    };
    let is_visible = |name: &&Name| qualifier.map_or(!name.is_hidden, |qualifier| name.is_qualified_by(qualifier));
    for scope in scopes {
        let mut found: Vec<&Name> = scope.iter().filter(is_visible).filter(|name| names(wanted, &name.name)).collect();
        if found.iter().any(|name| name.name == wanted.value) {
            found.retain(|name| name.name == wanted.value);
        }
        if found.iter().any(|name| name.column != found[0].column) {
            let choices: Vec<_> =
                found.iter().filter_map(|name| Some(format!("`{}.{}`", name.qualifier.as_ref()?, name.name))).collect();
            let error = RuleError::at(wanted.span, format!("more than one column is named `{}`", wanted.value));
            return Err(error.suggest(if choices.len() > 1 {
                format!("write {}", choices.join(" or "))
            } else {
                "rename one with AS".into()
            }));
        }
        if let Some(name) = found.first() {
            return Ok(name);
        }
    }
    let all = || scopes.iter().copied().flatten();
    let owners = |names: &mut dyn Iterator<Item = &'a Name>| -> indexmap::IndexSet<&'a str> {
        names.filter_map(|name| name.qualifier.as_deref()).collect()
    };
    if let Some(qualifier) = qualifier.filter(|_| all().filter(is_visible).count() == 0) {
        let error = RuleError::at(qualifier.span, format!("nothing in FROM is named `{}`", qualifier.value));
        return Err(error.suggest_among(&qualifier.value, owners(&mut all())));
    }
    let owners = owners(&mut all().filter(is_visible)).into_iter().collect::<Vec<_>>().join("` or `");
    let place = if owners.is_empty() { "here".into() } else { format!("in `{owners}`") };
    let error = RuleError::at(wanted.span, format!("no field `{}` {place}", wanted.value));
    Err(match error.suggest_among(&wanted.value, all().filter(is_visible).map(|name| name.name.as_str())) {
        error
            if wanted.quote_style == Some('"')
                && !error.suggestion.as_ref().is_some_and(|hint| hint.ends_with('?')) =>
        {
            error.suggest(format!("text takes single quotes, as in '{}'", wanted.value))
        }
        error => error,
    })
}

/// Replaces names with their columns. Brackets and the case of function names go too, so that equal expressions compare
/// equal.
pub fn resolve(expr: &mut Expr, scopes: &[&[Name]]) -> Result<()> {
    rewrite(expr, &mut |expr| {
        while let Expr::Nested(inner) = expr {
            *expr = std::mem::replace(&mut **inner, Expr::value(ast::Value::Null));
        }
        match expr {
            _ if referenced(expr).is_some() => {}
            Expr::Identifier(ident) => {
                *expr = reference(&find(std::slice::from_ref(ident), scopes)?.column, ident.span)
            }
            Expr::CompoundIdentifier(parts) => *expr = reference(&find(parts, scopes)?.column, parts[0].span),
            Expr::Function(function) => {
                function.name = ObjectName::from(vec![Ident::with_span(function.name.span(), function_name(function))]);
            }
            _ => {}
        }
        Ok(())
    })
}

impl Binder<'_> {
    /// [`Self::expand`], then [`resolve`].
    pub(super) fn resolved(&mut self, expr: &Expr, scopes: &[&[Name]]) -> Result<Expr> {
        let mut expr = self.expand(expr)?;
        resolve(&mut expr, scopes).map(|()| expr)
    }

    /// Rewrites the dialect's spellings, and writes out calls of the rule's own functions.
    pub(super) fn expand(&mut self, expr: &Expr) -> Result<Expr> {
        self.charge(expr)?;
        let (mut expr, script) = (expr.clone(), self.script.clone());
        rewrite(&mut expr, &mut |expr| {
            // A rule's own function comes first, so that a new one in the dialect changes no rule.
            if let Expr::Function(call) = expr
                && let Some(function) =
                    script.functions.iter().rfind(|function| names(&function.name, &function_name(call)))
            {
                *expr = self.nested(call.name.span(), |this| this.inline(function, call))?;
                return Ok(());
            }
            citypro_sql::standardise(expr).map_err(|cause| RuleError::at(expr.span(), cause.to_string()))
        })?;
        self.charge(&expr).map(|()| expr)
    }

    fn inline(&mut self, function: &SqlFunction, call: &Function) -> Result<Expr> {
        let given = arguments(call);
        if given.len() != function.parameters.len() {
            let message = format!(
                "`{}` takes {} arguments, and is given {}",
                function.name,
                function.parameters.len(),
                given.len()
            );
            return Err(RuleError::at(call.name.span(), message));
        }
        let given = given.into_iter().map(|argument| self.expand(argument)).collect::<Result<Vec<_>>>()?;
        let mut body = self.expand(&function.body)?;
        // Children first, so that an argument's own names are not taken for parameters.
        let outcome = ast::visit_expressions_mut(&mut body, |expr| {
            let Expr::Identifier(name) = expr else { return ControlFlow::Continue(()) };
            let Some(index) = function.parameters.iter().position(|(parameter, _)| names(name, &parameter.value))
            else {
                let error = RuleError::at(name.span, format!("`{}` has no parameter `{}`", function.name, name.value));
                let parameters = function.parameters.iter().map(|(parameter, _)| parameter.value.as_str());
                return ControlFlow::Break(error.suggest_among(&name.value, parameters));
            };
            *expr = cast(given[index].clone(), &function.parameters[index].1);
            self.charge(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        });
        outcome.break_value().map_or_else(|| Ok(cast(body, &function.returns)), Err)
    }

    /// Counts an expression against the rule's limits.
    fn charge(&mut self, expr: &Expr) -> Result<()> {
        struct Measure<'a> {
            depth: usize,
            terms: &'a mut usize,
        }
        impl Visitor for Measure<'_> {
            type Break = String;

            fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
                (self.depth, *self.terms) = (self.depth + 1, *self.terms + 1);
                match (self.depth > MAX_EXPRESSION_DEPTH, *self.terms > 2 * MAX_TERMS) {
                    (true, _) => {
                        ControlFlow::Break(format!("an expression is more than {MAX_EXPRESSION_DEPTH} operators deep"))
                    }
                    (_, true) => {
                        ControlFlow::Break(format!("written out in full, the rule has over {MAX_TERMS} terms"))
                    }
                    _ => ControlFlow::Continue(()),
                }
            }

            fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
                self.depth -= 1;
                ControlFlow::Continue(())
            }
        }
        // Each term is counted twice: as written, and as expanded.
        let excess = Visit::visit(expr, &mut Measure { depth: 0, terms: &mut self.terms }).break_value();
        excess.map_or(Ok(()), |message| {
            Err(RuleError::at(Span::empty(), message).suggest("use IN with a list or a reference table"))
        })
    }
}

/// Places have no SQL type to cast to, and pass as they are.
fn cast(expr: Expr, data_type: &ast::DataType) -> Expr {
    if ["point", "geometry"].iter().any(|place| data_type.to_string().eq_ignore_ascii_case(place)) {
        return Expr::Nested(Box::new(expr));
    }
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type: data_type.clone(), format: None }
}
