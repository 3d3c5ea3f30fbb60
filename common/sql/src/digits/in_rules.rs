//! Casts digits where a rule's expression uses them as numbers.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::expr::{Between, Case, InList, ScalarFunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, cast, lit, try_cast, when};

use crate::pseudonyms::{Kind, Scope, kind_of};

/// Holds every 64-bit integer exactly, which a float does not.
const EXACT: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 9);

/// `expr` has yet to be coerced. Text that is no number equals none, and is a fault in any other numeric use.
pub fn read_as_numbers(expr: Expr, schema: &DFSchema, scope: &dyn Scope) -> Result<Expr> {
    let reader = Reader { schema, scope };
    let has_digits = expr.exists(|node| Ok(matches!(node, Expr::Column(_)) && reader.is_digits(node)))?;
    if !has_digits {
        return Ok(expr);
    }
    Ok(expr.transform_up(|node| reader.rewrite(node).map(Transformed::yes))?.data)
}

struct Reader<'a> {
    schema: &'a DFSchema,
    scope: &'a dyn Scope,
}

impl Reader<'_> {
    fn rewrite(&self, node: Expr) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        match node {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom),
                right,
            }) => self.equality(*left, op, *right),
            Expr::BinaryExpr(BinaryExpr { ref left, op: Lt | LtEq | Gt | GtEq, ref right })
                if self.are_numbers([&**left, right]) =>
            {
                self.cast_operands(node, &DataType::Float64)
            }
            Expr::BinaryExpr(BinaryExpr { op, .. }) if op.is_numerical_operators() => {
                self.first_that_types(node, false)
            }
            Expr::Between(Between { ref expr, ref low, ref high, .. }) if self.are_numbers([&**expr, low, high]) => {
                self.cast_operands(node, &DataType::Float64)
            }
            Expr::InList(list) if self.mixes_digits_and_numbers(list.list.iter().chain([&*list.expr])) => {
                self.any_equal(list)
            }
            Expr::Case(case) => self.case(case),
            Expr::ScalarFunction(ScalarFunction { ref func, ref args })
                if args.iter().any(|arg| self.is_digits(arg)) =>
            {
                let wants_numbers = match func.name() {
                    "greatest" | "least" => self.are_numbers(args),
                    "coalesce" | "nvl" | "nullif" => self.mixes_digits_and_numbers(args),
                    _ => return self.first_that_types(node, true),
                };
                if wants_numbers { self.cast_operands(node, &DataType::Float64) } else { Ok(node) }
            }
            other => Ok(other),
        }
    }

    fn is_digits(&self, expr: &Expr) -> bool {
        matches!(kind_of(expr, self.scope), Ok(Kind::Digits))
            && matches!(expr.get_type(self.schema), Ok(DataType::Utf8))
    }

    fn is_number(&self, expr: &Expr) -> bool {
        expr.get_type(self.schema).is_ok_and(|data_type| data_type.is_numeric())
    }

    fn are_numbers<'e>(&self, operands: impl IntoIterator<Item = &'e Expr>) -> bool {
        operands.into_iter().all(|operand| self.is_digits(operand) || self.is_number(operand))
    }

    fn mixes_digits_and_numbers<'e>(&self, operands: impl IntoIterator<Item = &'e Expr>) -> bool {
        let operands = Vec::from_iter(operands);
        operands.iter().any(|operand| self.is_digits(operand)) && operands.iter().any(|operand| self.is_number(operand))
    }

    fn cast_if_digits(&self, operand: Expr, to: &DataType) -> Expr {
        if self.is_digits(&operand) { cast(operand, to.clone()) } else { operand }
    }

    fn cast_operands(&self, node: Expr, to: &DataType) -> Result<Expr> {
        Ok(node.map_children(|operand| Ok(Transformed::yes(self.cast_if_digits(operand, to))))?.data)
    }

    /// For a form that may take text, any number, or only a whole one.
    fn first_that_types(&self, node: Expr, takes_text: bool) -> Result<Expr> {
        let as_text = takes_text.then(|| node.clone());
        let as_numbers = [
            self.cast_operands(node.clone(), &DataType::Float64)?,
            self.cast_operands(node.clone(), &DataType::Int64)?,
        ];
        let mut candidates = as_text.into_iter().chain(as_numbers);
        Ok(candidates.find(|candidate| candidate.get_type(self.schema).is_ok()).unwrap_or(node))
    }

    /// It stays an equality of one value from each side, so that a join can hash them.
    fn equality(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        if !self.mixes_digits_and_numbers([&left, &right]) {
            return Ok(binary_expr(left, op, right));
        }
        let (digits, number) = if self.is_digits(&left) { (left, right) } else { (right, left) };
        // Text that is no number must be unequal, and not null, or it would make `NOT IN` unknown for every row.
        let (common, unequal) =
            if number.get_type(self.schema)?.is_integer() { (EXACT, 0.5) } else { (DataType::Float64, f64::NAN) };
        let unequal = when(digits.clone().is_not_null(), cast(lit(unequal), common.clone())).end()?;
        Ok(binary_expr(cast(number, common.clone()), op, coalesce(vec![try_cast(digits, common), unequal])))
    }

    fn any_equal(&self, InList { expr, list, negated }: InList) -> Result<Expr> {
        let tests = list.into_iter().map(|item| self.equality((*expr).clone(), Operator::Eq, item));
        let any = tests.collect::<Result<Vec<_>>>()?.into_iter().reduce(Expr::or).unwrap_or(lit(false));
        Ok(if negated { !any } else { any })
    }

    fn case(&self, mut case: Case) -> Result<Expr> {
        let tests = || case.when_then_expr.iter().map(|(test, _)| &**test);
        if case.expr.as_deref().is_some_and(|operand| self.mixes_digits_and_numbers(tests().chain([operand])))
            && let Some(operand) = case.expr.take()
        {
            for (test, _) in &mut case.when_then_expr {
                **test = self.equality((*operand).clone(), Operator::Eq, (**test).clone())?;
            }
        }
        let results = case.when_then_expr.iter_mut().map(|(_, result)| result).chain(&mut case.else_expr);
        let results = Vec::from_iter(results);
        if self.mixes_digits_and_numbers(results.iter().map(|result| &***result)) {
            for result in results {
                **result = self.cast_if_digits((**result).clone(), &DataType::Float64);
            }
        }
        Ok(Expr::Case(case))
    }
}
