//! `CURRENT_TIMESTAMP`. Each comparison with it becomes a column that says whether some time of the row's has come.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use citypro_model::schema::timestamp_type;
use citypro_sql::unit_micros;
use datafusion::common::ScalarValue;
use datafusion::logical_expr;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Spanned, UnaryOperator};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::{Result, describe};
use super::expand::{arguments, function_name, reference, rewrite, search};
use super::relation::Relation;
use crate::RuleError;
use crate::plan::{Column, Node, Passed, Scalar, Step};

pub fn is_now(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if matches!(function_name(call).as_str(), "current_timestamp" | "now"))
}

pub fn reads_now(expr: &Expr) -> bool {
    search(expr, |node| is_now(node).then_some(())).is_some()
}

pub fn misused_now(span: Span) -> RuleError {
    RuleError::at(span, "CURRENT_TIMESTAMP can only be compared with a row's time, in a rule with no window or pattern")
        .suggest("write it like CURRENT_TIMESTAMP >= ts + INTERVAL '5' MINUTE")
}

/// A comparison, restated as whether `CURRENT_TIMESTAMP >= threshold + offset`.
struct Reaching {
    threshold: Expr,
    offset: i64,
    /// The comparison holds until then, and not from then on.
    is_negated: bool,
}

impl Binder<'_> {
    /// Each comparison's column goes on the first of `sides` that has all that it reads.
    pub(super) fn without_now(&mut self, sides: &mut [&mut Relation], expr: &Expr) -> Result<Expr> {
        use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let mut expr = expr.clone();
        if !self.is_condition || !reads_now(&expr) {
            return Ok(expr);
        }
        rewrite(&mut expr, &mut |node| {
            let within = |value: &Expr, low: &Expr, high: &Expr, is_negated| {
                negated_if(
                    is_negated,
                    binary(binary(value.clone(), GtEq, low.clone()), And, binary(value.clone(), LtEq, high.clone())),
                )
            };
            let is_timed = |parts: &[&Expr]| parts.iter().any(|part| reads_now(part));
            *node = match &*node {
                Expr::Between { expr, negated, low, high } if is_timed(&[expr, low, high]) => {
                    within(expr, low, high, *negated)
                }
                Expr::BinaryOp { left, op: op @ (Eq | NotEq), right } if is_quantity(left) || is_quantity(right) => {
                    within(left, right, right, *op == NotEq)
                }
                Expr::BinaryOp { left, op: op @ (Gt | GtEq | Lt | LtEq), right }
                    if is_quantity(left) || is_quantity(right) =>
                {
                    let (greater, lesser) = if matches!(op, Gt | GtEq) { (left, right) } else { (right, left) };
                    let reaching = self.isolate(greater, lesser, matches!(op, Gt | Lt))?;
                    let flag = self.passed(sides, &reaching, node.span())?;
                    negated_if(reaching.is_negated, reference(&flag, node.span()))
                }
                _ => return Ok(()),
            };
            Ok(())
        })?;
        Ok(expr)
    }

    /// Solves `greater >= lesser`, or `>`, for the current time.
    fn isolate(&mut self, greater: &Expr, lesser: &Expr, is_strict: bool) -> Result<Reaching> {
        use BinaryOperator::{Minus, Plus};
        if !reads_now(greater) {
            let opposite = self.isolate(lesser, greater, !is_strict)?;
            return Ok(Reaching { is_negated: !opposite.is_negated, ..opposite });
        }
        match greater {
            _ if is_now(greater) => {
                Ok(Reaching { threshold: lesser.clone(), offset: i64::from(is_strict), is_negated: false })
            }
            Expr::BinaryOp { left, op: op @ (Plus | Minus), right } => {
                // Months do not cancel out: a month before 31 March, plus a month, is 28 March.
                for part in [left, right].into_iter().filter(|part| matches!(***part, Expr::Interval(_))) {
                    self.length(part, i64::MIN)?;
                }
                let (left, right, lesser) = (&**left, &**right, lesser.clone());
                match (op, reads_now(left)) {
                    (Plus, true) => self.isolate(left, &binary(lesser, Minus, right.clone()), is_strict),
                    (Plus, false) => self.isolate(right, &binary(lesser, Minus, left.clone()), is_strict),
                    (_, true) => self.isolate(left, &binary(lesser, Plus, right.clone()), is_strict),
                    (_, false) => self.isolate(&binary(left.clone(), Minus, lesser), right, is_strict),
                }
            }
            Expr::Function(call)
                if let [unit, from, to] = arguments(call)[..]
                    && is_quantity(greater) =>
            {
                self.isolate_in_units([unit, from, to], lesser, is_strict)
            }
            _ => Err(misused_now(greater.span())),
        }
    }

    /// Solves `TIMESTAMPDIFF(unit, from, to) >= limit`, or `>`. The difference is rounded towards zero.
    fn isolate_in_units(&mut self, [unit, from, to]: [&Expr; 3], limit: &Expr, is_strict: bool) -> Result<Reaching> {
        let unit = unit_micros(&self.constant(unit)?.to_string());
        let (Some(unit), ScalarValue::Int64(Some(limit))) = (unit, self.constant(limit)?) else {
            return Err(misused_now(limit.span()));
        };
        let least = limit.saturating_add(i64::from(is_strict));
        let micros = least.saturating_mul(unit).saturating_sub(if least > 0 { 0 } else { unit - 1 });
        let reaching = self.isolate(to, from, false)?;
        let shift = if reaching.is_negated { micros.saturating_neg() } else { micros };
        Ok(Reaching { offset: reaching.offset.saturating_add(shift), ..reaching })
    }

    fn passed(&mut self, sides: &mut [&mut Relation], reaching: &Reaching, span: Span) -> Result<Column> {
        let given = self.scalar(&reaching.threshold)?.data_type;
        if !matches!(given, DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8) {
            return Err(RuleError::at(span, format!("CURRENT_TIMESTAMP is compared with {}", describe(&given))));
        }
        let threshold = self.scalar_as(&reaching.threshold, |_| Ok(timestamp_type()))?;
        let Some(side) = sides.iter_mut().find(|side| threshold.reads_only(&side.node.columns)) else {
            let error = RuleError::at(span, "here CURRENT_TIMESTAMP can be compared with the times of one side only");
            return Err(error.suggest("compare it with each side's apart"));
        };
        self.reads_state = true;
        let flag = self.new_column(DataType::Boolean);
        side.node.time(Passed { threshold, offset: reaching.offset, flag: flag.clone() });
        Ok(flag)
    }
}

/// Whether it is a time or a length that moves with the clock, and not a truth that holds a comparison of its own.
fn is_quantity(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Plus | BinaryOperator::Minus, right } => {
            is_quantity(left) || is_quantity(right)
        }
        Expr::Function(call) if function_name(call) == "timestampdiff" => arguments(call).into_iter().any(is_quantity),
        _ => is_now(expr),
    }
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn negated_if(is_negated: bool, expr: Expr) -> Expr {
    if is_negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
}

/// A feed whose events would stand for ever, if a condition has one.
pub fn unbounded_feed(root: &Node) -> Option<&str> {
    unbounded(root, BTreeSet::new(), false)
}

/// Rows go no further once any of the flags in `ends` is set. `is_bounded` says that one of those is above this node,
/// with no step that holds rows between.
fn unbounded<'a>(node: &'a Node, mut ends: BTreeSet<&'a Column>, mut is_bounded: bool) -> Option<&'a str> {
    let negated = |condition: &'a Scalar| match &condition.expr {
        logical_expr::Expr::Not(flag) => condition.column(flag),
        _ => None,
    };
    match &node.step {
        Step::Scan { feed, .. } => return (!is_bounded).then_some(feed),
        Step::Standing(standing) if standing.keys.is_some() => return None,
        Step::Filter(conditions) => ends.extend(conditions.iter().filter_map(negated)),
        Step::Passed(passed) => is_bounded |= ends.contains(&passed.flag) && !passed.threshold.columns.is_empty(),
        Step::Standing(_) | Step::Extend(_) | Step::Union(_) => {}
        _ => (ends, is_bounded) = (BTreeSet::new(), false),
    }
    node.inputs.iter().find_map(|input| unbounded(input, ends.clone(), is_bounded))
}
