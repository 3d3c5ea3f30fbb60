//! Expressions that DataFusion would take, and that would then do harm in a rule.

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use citypro_sql::limits::{check_padding, simplified_size};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result, plan_err};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable};

use crate::limits::MAX_TERMS;
use crate::operators::Expression;
use crate::plan::Scalar;

/// Looks at an expression before its types are coerced.
pub fn vet(expr: &Expr, schema: &DFSchema) -> Result<()> {
    if simplified_size(expr, &|_| 1) > MAX_TERMS {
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
        _ => check_padding(node),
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
