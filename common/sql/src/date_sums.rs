//! A date plus hours is a time. DataFusion would give a date, and drop the hours.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub struct DateSums;

impl ExprPlanner for DateSums {
    fn plan_binary_op(&self, mut sum: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if matches!(sum.op, BinaryOperator::Plus | BinaryOperator::Minus) {
            let date = match (sum.left.get_type(schema), sum.right.get_type(schema)) {
                (Ok(DataType::Date32), Ok(kind)) if may_have_hours(&sum.right, &kind)? => Some(&mut sum.left),
                (Ok(kind), Ok(DataType::Date32)) if may_have_hours(&sum.left, &kind)? => Some(&mut sum.right),
                _ => None,
            };
            if let Some(date) = date {
                *date = cast(std::mem::take(date), DataType::Timestamp(TimeUnit::Microsecond, None));
            }
        }
        Ok(PlannerResult::Original(sum))
    }
}

/// A span that is written in days or months alone keeps a date a date.
fn may_have_hours(span: &Expr, kind: &DataType) -> Result<bool> {
    let has_literal = |with_hours: bool| {
        span.exists(|part| {
            Ok(matches!(part.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(own)))
                if (own.nanoseconds != 0) == with_hours))
        })
    };
    Ok(matches!(kind, DataType::Interval(_) | DataType::Duration(_)) && (has_literal(true)? || !has_literal(false)?))
}
