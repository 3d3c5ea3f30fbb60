//! The kind of an expression. A form that is not named here may not read a pseudonym.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::expr::{AggregateFunction, Case, InSubquery, SetComparison, Sort};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, TryCast};

use super::Kind;

/// What an expression reads.
pub trait Scope {
    /// The kind of a column, of an outer query's column, or of what a subquery selects.
    fn kind_of_input(&self, input: &Expr) -> Result<Kind>;

    /// Sees an error with each expression that holds it, the smallest first.
    fn locate(&self, error: DataFusionError, _within: &Expr) -> DataFusionError {
        error
    }
}

/// Refuses with a [`Misuse`](super::Misuse), as an external error, unless the scope makes another of it.
pub fn kind_of(expr: &Expr, scope: &dyn Scope) -> Result<Kind> {
    Inference(scope).node(expr).map_err(|error| scope.locate(error, expr))
}

struct Inference<'a>(&'a dyn Scope);

impl Inference<'_> {
    fn node(&self, expr: &Expr) -> Result<Kind> {
        match expr {
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_) => self.0.kind_of_input(expr),
            Expr::Exists(_) => self.0.kind_of_input(expr).map(|_| Kind::Plain),
            Expr::Literal(value, _) if value.is_null() => Ok(Kind::Unknown),
            Expr::Literal(value, _) => Ok(value.try_as_str().flatten().map_or(Kind::Plain, Kind::of_text)),
            Expr::Alias(alias) => self.kind(&alias.expr),
            Expr::IsNull(value) | Expr::IsNotNull(value) => self.kind(value).map(|_| Kind::Plain),
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
                if field.data_type().is_string() =>
            {
                self.kind(expr)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if tests_equality(*op) => {
                self.compare(left, [&**right]).map(|_| Kind::Plain)
            }
            Expr::InList(list) => self.compare(&list.expr, &list.list).map(|_| Kind::Plain),
            Expr::InSubquery(InSubquery { expr: value, .. }) => self.compare_with_subquery(value, expr, Operator::Eq),
            Expr::SetComparison(SetComparison { expr: value, op, .. }) => self.compare_with_subquery(value, expr, *op),
            Expr::Case(case) => self.case(case),
            Expr::ScalarFunction(call) => self.call(call.name(), &call.args),
            Expr::AggregateFunction(AggregateFunction { func, params }) => {
                self.check(params.filter.as_deref().into_iter().chain(sorted(&params.order_by)))?;
                self.call(func.name(), &params.args)
            }
            Expr::WindowFunction(call) => {
                let keys = call.params.partition_by.iter().chain(sorted(&call.params.order_by));
                self.check(keys.chain(call.params.filter.as_deref()))?;
                self.call(call.fun.name(), &call.params.args)
            }
            Expr::GroupingSet(sets) => self.check(sets.distinct_expr()).map(|()| Kind::Plain),
            _ => {
                expr.apply_children(|child| {
                    self.kind(child)?.check_readable(&form_of(expr))?;
                    Ok(TreeNodeRecursion::Continue)
                })?;
                Ok(Kind::Plain)
            }
        }
    }

    fn kind(&self, expr: &Expr) -> Result<Kind> {
        kind_of(expr, self.0)
    }

    fn check<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<()> {
        exprs.into_iter().try_for_each(|expr| self.kind(expr).map(drop))
    }

    /// Gives the kind of `value`.
    fn compare<'e>(&self, value: &Expr, others: impl IntoIterator<Item = &'e Expr>) -> Result<Kind> {
        let kind = self.kind(value)?;
        for other in others {
            kind.check_comparable(&self.kind(other)?)?;
        }
        Ok(kind)
    }

    fn compare_with_subquery(&self, value: &Expr, whole: &Expr, op: Operator) -> Result<Kind> {
        let (value, selected) = (self.kind(value)?, self.0.kind_of_input(whole)?);
        value.check_comparable(&selected)?;
        if !tests_equality(op) {
            value.check_readable(&format!("`{op}`"))?;
        }
        Ok(Kind::Plain)
    }

    fn one_of<'e>(&self, form: &str, choices: impl IntoIterator<Item = &'e Expr>) -> Result<Kind> {
        choices.into_iter().try_fold(Kind::Unknown, |kind, choice| Ok(kind.or(self.kind(choice)?, form)?))
    }

    fn case(&self, case: &Case) -> Result<Kind> {
        let tests = case.when_then_expr.iter().map(|(test, _)| &**test);
        match &case.expr {
            Some(operand) => drop(self.compare(operand, tests)?),
            None => self.check(tests)?,
        }
        self.one_of("`CASE`", case.when_then_expr.iter().map(|(_, result)| &**result).chain(case.else_expr.as_deref()))
    }

    fn call(&self, name: &str, arguments: &[Expr]) -> Result<Kind> {
        let form = format!("`{}`", name.to_uppercase());
        match (name, arguments) {
            ("count" | "approx_distinct" | "grouping", _) => self.check(arguments).map(|()| Kind::Plain),
            ("coalesce" | "nvl" | "min" | "max" | "any_value" | "first_value" | "last_value", _) => {
                self.one_of(&form, arguments)
            }
            ("nvl2", [test, choices @ ..]) => self.kind(test).and_then(|_| self.one_of(&form, choices)),
            ("lag" | "lead" | "nth_value", [value, rest @ ..]) => {
                self.one_of(&form, [value].into_iter().chain(rest.get(1)))
            }
            ("min_by" | "max_by", [value, rank]) => self.kind(rank).and_then(|_| self.kind(value)),
            ("nullif", [value, other]) => self.compare(value, [other]),
            _ => {
                for argument in arguments {
                    self.kind(argument)?.check_readable(&form)?;
                }
                Ok(Kind::Plain)
            }
        }
    }
}

fn tests_equality(op: Operator) -> bool {
    matches!(op, Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
}

/// Sorting by a pseudonym is allowed: the order means nothing, but it is steady.
fn sorted(keys: &[Sort]) -> impl Iterator<Item = &Expr> {
    keys.iter().map(|key| &key.expr)
}

fn form_of(expr: &Expr) -> String {
    match expr {
        Expr::BinaryExpr(binary) => format!("`{}`", binary.op),
        Expr::Like(_) => "`LIKE`".into(),
        Expr::SimilarTo(_) => "`SIMILAR TO`".into(),
        Expr::Between(_) => "`BETWEEN`".into(),
        Expr::Cast(_) | Expr::TryCast(_) => "`CAST`".into(),
        _ => "this".into(),
    }
}
