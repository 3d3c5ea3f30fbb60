//! Arithmetic on times: which expressions are still times, and which conditions bound one time by another.

use arrow::datatypes::{DataType, TimeUnit};
use citypro_model::schema::UTC;
use citypro_sql::unit_micros;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::relation::Relation;
use crate::plan::{Clock, Column, Scalar, interval_micros};

/// A sum of columns, each added or taken away, and of a length of time.
#[derive(Default)]
pub struct Linear {
    added: Vec<Column>,
    subtracted: Vec<Column>,
    micros: i64,
}

impl Linear {
    pub fn of(scalar: &Scalar, expr: &Expr) -> Option<Self> {
        let constant = |micros| Some(Self { micros, ..Self::default() });
        match expr {
            Expr::Column(_) => Some(Self { added: vec![scalar.column(expr)?.clone()], ..Self::default() }),
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => {
                constant(interval_micros(*interval)?)
            }
            Expr::Literal(ScalarValue::DurationMicrosecond(Some(micros)), _) => constant(*micros),
            Expr::Literal(ScalarValue::DurationNanosecond(Some(nanos)), _) if nanos % 1_000 == 0 => {
                constant(nanos / 1_000)
            }
            Expr::Cast(cast) if keeps_instants(cast.field.data_type()) => Self::of(scalar, &cast.expr),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right }) => {
                Self::of(scalar, left)?.plus(Self::of(scalar, right)?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => {
                Self::of(scalar, left)?.minus(Self::of(scalar, right)?)
            }
            _ => None,
        }
    }

    fn plus(self, other: Self) -> Option<Self> {
        let (added, subtracted) = ([self.added, other.added].concat(), [self.subtracted, other.subtracted].concat());
        Some(Self { added, subtracted, micros: self.micros.checked_add(other.micros)? })
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.plus(Self { added: other.subtracted, subtracted: other.added, micros: other.micros.checked_neg()? })
    }

    pub fn as_length(&self) -> Option<i64> {
        (self.added.is_empty() && self.subtracted.is_empty()).then_some(self.micros)
    }

    /// Says that this sum lies between the given ends.
    fn between(self, least: Option<i64>, greatest: Option<i64>) -> Option<Difference> {
        let ([later], [earlier]) = (&self.added[..], &self.subtracted[..]) else { return None };
        let [least, greatest] = [least, greatest].map(|end| end.map(|end| end.saturating_sub(self.micros)));
        Some(Difference { later: later.clone(), earlier: earlier.clone(), least, greatest })
    }
}

/// In another zone, adding a day may add 23 hours.
fn keeps_instants(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, zone) => {
            zone.as_deref().is_none_or(|zone| zone == UTC)
        }
        DataType::Duration(unit) => *unit >= TimeUnit::Microsecond,
        _ => matches!(data_type, DataType::Interval(_)),
    }
}

/// `later - earlier` lies between these ends, which are included.
pub struct Difference {
    pub later: Column,
    pub earlier: Column,
    pub least: Option<i64>,
    pub greatest: Option<i64>,
}

impl Difference {
    /// What a condition says about two times, if it compares them or their `TIMESTAMPDIFF`.
    pub fn stated_by(condition: &Scalar) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &condition.expr else { return None };
        let (least, greatest) = match op {
            Operator::Eq => (Some(0), Some(0)),
            Operator::Lt => (None, Some(-1)),
            Operator::LtEq => (None, Some(0)),
            Operator::Gt => (Some(1), None),
            Operator::GtEq => (Some(0), None),
            _ => return None,
        };
        let in_units = |difference: &Expr, limit: &Expr, [least, greatest]: [Option<i64>; 2]| {
            let ScalarValue::Int64(Some(limit)) = limit.as_literal()? else { return None };
            Self::in_units(
                condition,
                difference,
                least.map(|end| limit.saturating_add(end)),
                greatest.map(|end| limit.saturating_add(end)),
            )
        };
        in_units(left, right, [least, greatest])
            .or_else(|| in_units(right, left, [greatest, least].map(|end| end.map(|end| -end))))
            .or_else(|| Linear::of(condition, left)?.minus(Linear::of(condition, right)?)?.between(least, greatest))
    }

    fn in_units(condition: &Scalar, difference: &Expr, least: Option<i64>, greatest: Option<i64>) -> Option<Self> {
        let Expr::ScalarFunction(call) = difference else { return None };
        match (call.name(), &call.args[..]) {
            ("abs", [inner]) => Self::in_units(condition, inner, greatest.map(i64::saturating_neg), greatest),
            ("timestampdiff", [unit, from, to]) => {
                let unit = unit_micros(unit.as_literal()?.try_as_str()??)?;
                // The difference is rounded towards zero, so an end that lies away from zero reaches a unit further.
                let least =
                    least.map(|end| end.saturating_mul(unit).saturating_sub(if end > 0 { 0 } else { unit - 1 }));
                let greatest =
                    greatest.map(|end| end.saturating_mul(unit).saturating_add(if end < 0 { 0 } else { unit - 1 }));
                Linear::of(condition, to)?.minus(Linear::of(condition, from)?)?.between(least, greatest)
            }
            _ => None,
        }
    }

    pub fn reversed(self) -> Self {
        let [least, greatest] = [self.greatest, self.least].map(|end| end.map(i64::saturating_neg));
        Self { later: self.earlier, earlier: self.later, least, greatest }
    }
}

impl Relation {
    /// A time is still one after a constant is added, or after it is rounded down.
    pub fn clock_of(&self, scalar: &Scalar) -> Option<Clock> {
        let of = |expr: &Expr| {
            let Linear { added, subtracted, micros } = Linear::of(scalar, expr)?;
            let ([time], []) = (&added[..], &subtracted[..]) else { return None };
            Some(self.clocks.get(time)?.plus(micros, micros))
        };
        let Expr::ScalarFunction(call) = &scalar.expr else { return of(&scalar.expr) };
        let step = match (call.name(), call.args.first()?) {
            ("date_trunc", unit) => unit_micros(&unit.as_literal()?.try_as_str()??.to_lowercase())?,
            ("date_bin", stride) => Linear::of(scalar, stride)?.as_length().filter(|stride| *stride > 0)?,
            _ => return None,
        };
        Some(of(call.args.get(1)?)?.plus(1 - step, 0))
    }
}
