//! Expressions that make text, each of which claims its memory first.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Documentation, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::growth::{Row, estimate_for, sum_of};
use super::{claim, sizes};
use crate::limits::{MAX_FOLDED_BYTES, MAX_VALUE_BYTES};

/// The same expression, under the same name, but unable to outgrow its account. It is for running, and not for planning.
pub fn bounded(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    // A struct only gathers its members, and taking one out copies nothing. A scan must still know those functions.
    let makes_text = |expr: &Expr| {
        expr.get_type(schema).is_ok_and(|made| sizes::is_unbounded(&made) && !matches!(made, DataType::Struct(_)))
    };
    let bound = |expr: Expr| {
        Ok(match &expr {
            Expr::ScalarFunction(ScalarFunction { func, args })
                if !func.inner().is::<Bounded>() && func.name() != "get_field" && makes_text(&expr) =>
            {
                Transformed::yes(ScalarUDF::new_from_impl(Bounded(func.clone())).call(args.clone()))
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::StringConcat, .. }) | Expr::Case(_) if makes_text(&expr) => {
                let checked = Checked(Signature::any(1, Volatility::Immutable));
                Transformed::yes(ScalarUDF::new_from_impl(checked).call(vec![expr]))
            }
            _ => Transformed::no(expr),
        })
    };
    Ok(expr.transform_up(bound)?.data)
}

/// For a session's own functions, which the planner calls on constants.
pub fn bound_if_multiplying(function: &mut Arc<ScalarUDF>) {
    if estimate_for(function.name()).is_some() {
        *function = Arc::new(ScalarUDF::new_from_impl(Bounded(function.clone())));
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

impl Bounded {
    fn result_bytes(&self, arguments: &[ColumnarValue], rows: usize) -> Result<usize> {
        let Some(estimate) = estimate_for(self.name()) else { return Ok(sum_of(arguments, rows)) };
        // A call on constants is made even for no rows.
        let is_constant = arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        (0..rows.max(is_constant.into())).try_fold(0_usize, |total, index| match estimate(Row { arguments, index }) {
            bytes @ ..=MAX_VALUE_BYTES => Ok(total.saturating_add(bytes)),
            _ => exec_err!("`{}` could make a value of over {} MiB", self.name().to_uppercase(), MAX_VALUE_BYTES >> 20),
        })
    }
}

impl ScalarUDFImpl for Bounded {
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        claim(self.result_bytes(&call.args, call.number_rows)?)?;
        self.0.inner().invoke_with_args(call)
    }

    /// The planner copies a constant to wherever it is used, so a large one is left until there are rows.
    fn should_evaluate_const(&self, constants: &[&ScalarValue]) -> bool {
        let arguments = Vec::from_iter(constants.iter().map(|value| ColumnarValue::Scalar((*value).clone())));
        self.result_bytes(&arguments, 1).is_ok_and(|bytes| bytes <= MAX_FOLDED_BYTES)
            && self.0.inner().should_evaluate_const(constants)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        self.0.inner().schema_name(arguments)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.inner().coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.inner().return_type(given)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.inner().return_field_from_args(arguments)
    }

    fn is_strict(&self) -> bool {
        self.0.inner().is_strict()
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.0.inner().simplify(arguments, context)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}

/// Hands on what an operator has made, which is no more than its operands, if there is room to copy that once more.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Signature);

impl ScalarUDFImpl for Checked {
    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        claim(sum_of(&call.args, call.number_rows))?;
        Ok(call.args.swap_remove(0))
    }

    fn name(&self) -> &str {
        "checked"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments[0].schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(given[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(arguments.arg_fields[0].clone())
    }
}
