//! Aggregates and signs of a reference table's digits. `citypro_sql::digits` reads them in other expressions.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use citypro_sql::pseudonyms::{Kind, kind_of};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, visit_expressions_mut};

use super::binder::Binder;
use super::expand::{referenced, search};
use crate::functions::AggregateKind;

impl Binder<'_> {
    /// Writes `-x` as `0 - x` where `x` reads digits, since DataFusion refuses a sign on text as it parses.
    pub(super) fn with_signs_spelt_out(&self, resolved: &Expr) -> Expr {
        let reads_digits = |expr: &Expr| {
            search(expr, |node| referenced(node).filter(|id| self.kinds.get(*id) == Some(&Kind::Digits)).map(drop))
                .is_some()
        };
        let mut expr = resolved.clone();
        _ = visit_expressions_mut(&mut expr, |node| {
            if let Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr: operand } = node
                && reads_digits(operand)
            {
                let op = if *sign == UnaryOperator::Minus { BinaryOperator::Minus } else { BinaryOperator::Plus };
                let zero = Box::new(Expr::value(Value::Number("0".into(), false)));
                *node = Expr::BinaryOp { left: zero, op, right: operand.clone() };
            }
            ControlFlow::<()>::Continue(())
        });
        expr
    }

    pub(super) fn is_digits(&self, resolved: &Expr) -> bool {
        self.scalar(resolved).is_ok_and(|scalar| {
            scalar.data_type == DataType::Utf8 && matches!(kind_of(&scalar.expr, self), Ok(Kind::Digits))
        })
    }
}

impl AggregateKind {
    /// Whether it adds up or orders its values.
    pub(super) fn reads_quantities(&self) -> bool {
        matches!(
            self,
            Self::IntSum | Self::Mean | Self::Min | Self::Max | Self::Variance { .. } | Self::Percentile { .. }
        )
    }
}
