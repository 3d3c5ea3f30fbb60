//! Expressions that DataFusion would take, and that would then do harm in a rule.

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable};

use crate::limits::{MAX_PADDING, MAX_TERMS};
use crate::operators::Expression;
use crate::plan::Scalar;

/// Looks at an expression before its types are coerced.
pub fn vet(expr: &Expr, schema: &DFSchema) -> Result<()> {
    if simplified_size(expr) > MAX_TERMS {
        return plan_err!("written out in full, this expression has over {MAX_TERMS} terms");
    }
    let vet_node = |node: &Expr| match node {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.supports_propagation() && !op.is_numerical_operators() =>
        {
            text_against_number(left, right, schema).and_then(|()| text_against_number(right, left, schema))
        }
        Expr::InList(list) => list.list.iter().try_for_each(|item| text_against_number(&list.expr, item, schema)),
        Expr::Between(between) => text_against_number(&between.expr, &between.low, schema),
        Expr::ScalarFunction(call) if ["repeat", "lpad", "rpad"].contains(&call.name()) => match call.args.get(1) {
            Some(Expr::Literal(ScalarValue::Int64(Some(..=MAX_PADDING)), _)) => Ok(()),
            _ => plan_err!("`{}` needs a constant length of at most {MAX_PADDING}", call.name().to_uppercase()),
        },
        _ => Ok(()),
    };
    expr.apply(|node| vet_node(node).map(|()| TreeNodeRecursion::Continue)).map(drop)
}

/// DataFusion would read the text as a number, so that '0112' equalled 112 and any other text was a fault.
fn text_against_number(text: &Expr, number: &Expr, schema: &DFSchema) -> Result<()> {
    match number.as_literal().filter(|literal| literal.data_type().is_numeric()) {
        Some(number) if text.as_literal().is_none() && text.get_type(schema).is_ok_and(|own| own == DataType::Utf8) => {
            plan_err!("this compares text with a number; write '{number}', or CAST the text")
        }
        _ => Ok(()),
    }
}

/// Simplifying some forms repeats their operands, which doubles the expression at each level of nesting.
fn simplified_size(expr: &Expr) -> usize {
    let copies = |child: &Expr| match expr {
        Expr::Between(between) if std::ptr::eq(child, &*between.expr) => 2,
        Expr::InList(list) if std::ptr::eq(child, &*list.expr) => 3,
        Expr::Case(case) if case.when_then_expr.iter().any(|(when, _)| std::ptr::eq(child, &**when)) => 3,
        Expr::ScalarFunction(call) if ["coalesce", "nvl"].contains(&call.name()) => {
            2 - usize::from(call.args.last().is_some_and(|last| std::ptr::eq(child, last)))
        }
        _ => 1,
    };
    let mut size: usize = 1;
    let _ = expr.apply_children(|child| {
        size = size.saturating_add(simplified_size(child).saturating_mul(copies(child)));
        Ok(TreeNodeRecursion::Continue)
    });
    size
}

/// Folding constants wraps round on overflow, so they are first evaluated as a row would be.
pub fn check_constants(typed: &Expr, schema: &DFSchema) -> Result<()> {
    let check = |node: &Expr| {
        if !matches!(node, Expr::BinaryExpr(_)) || node.any_column_refs() {
            return Ok(TreeNodeRecursion::Continue);
        }
        let constant = Scalar { expr: node.clone(), data_type: node.get_type(schema)?, columns: Vec::new() };
        match Expression::new(&constant, &[]).and_then(|constant| constant.evaluate(&[], 1)) {
            Err(DataFusionError::ArrowError(error, _)) if matches!(*error, ArrowError::ArithmeticOverflow(_)) => {
                Err((*error).into())
            }
            _ => Ok(TreeNodeRecursion::Jump),
        }
    };
    typed.apply(check).map(drop)
}
