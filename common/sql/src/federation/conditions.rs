//! Between DataFusion's expressions and the conditions of a selection. One that goes there and back means the same.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, Schema, TimeUnit};
use citypro_model::schema::point_type;
use citypro_model::selection::{Comparison, Condition, Value};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator, binary_expr};
use datafusion::prelude::{ident, lit};

const OPERATORS: [(Operator, Comparison); 6] = [
    (Operator::Eq, Comparison::Equal),
    (Operator::NotEq, Comparison::NotEqual),
    (Operator::Lt, Comparison::Less),
    (Operator::LtEq, Comparison::LessOrEqual),
    (Operator::Gt, Comparison::Greater),
    (Operator::GtEq, Comparison::GreaterOrEqual),
];

/// Nothing for an expression that no condition can say.
pub fn from_expr(expr: &Expr, schema: &Schema) -> Option<Condition> {
    let negated_if =
        |is_negated: bool, condition| if is_negated { Condition::Not(Box::new(condition)) } else { condition };
    let value_for = |column: &str, expr: &Expr| {
        let (literal, kind) = (expr.as_literal()?, schema.field_with_name(column).ok()?.data_type());
        value_of(literal).filter(|_| literal.data_type() == *kind)
    };
    let name = |expr: &Expr| expr.try_as_col().map(|column| column.name.clone());
    Some(match expr {
        Expr::Column(column) => Condition::Compare(column.name.clone(), Comparison::Equal, Value::Bool(true)),
        Expr::Not(inner) => negated_if(true, from_expr(inner, schema)?),
        Expr::IsNull(inner) => Condition::IsNull(name(inner)?),
        Expr::IsNotNull(inner) => negated_if(true, Condition::IsNull(name(inner)?)),
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            // Kept flat, since JSON's reader has a limit of depth.
            let parts =
                [from_expr(left, schema)?, from_expr(right, schema)?].into_iter().flat_map(|part| match (op, part) {
                    (Operator::And, Condition::All(parts)) | (Operator::Or, Condition::Any(parts)) => parts,
                    (_, part) => vec![part],
                });
            if *op == Operator::And { Condition::All(parts.collect()) } else { Condition::Any(parts.collect()) }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (column, op, other) =
                name(left).map(|name| (name, *op, right)).or_else(|| Some((name(right)?, op.swap()?, left)))?;
            let (_, comparison) = OPERATORS.into_iter().find(|(operator, _)| *operator == op)?;
            let value = value_for(&column, other)?;
            Condition::Compare(column, comparison, value)
        }
        Expr::InList(InList { expr, list, negated }) if !list.is_empty() => {
            let column = name(expr)?;
            let values = list.iter().map(|item| value_for(&column, item)).collect::<Option<_>>()?;
            negated_if(*negated, Condition::In(column, values))
        }
        Expr::Like(Like { negated, expr, pattern, escape_char: None, case_insensitive }) => {
            let column = name(expr)?;
            let Value::Text(pattern) = value_for(&column, pattern)? else { return None };
            negated_if(*negated, Condition::Like { column, pattern, ignores_case: *case_insensitive })
        }
        Expr::ScalarFunction(call) if call.name() == "st_dwithin" => {
            let [one, other, metres] = &call.args[..] else { return None };
            let (column, centre) = name(one).map(|name| (name, other)).or_else(|| Some((name(other)?, one)))?;
            let (Value::Float(metres), (lon, lat)) = (value_of(metres.as_literal()?)?, point_of(centre.as_literal()?)?)
            else {
                return None;
            };
            Condition::Near { column, lon, lat, metres }
        }
        _ => return None,
    })
}

/// Nothing for a null, and for what JSON cannot carry.
pub fn value_of(scalar: &ScalarValue) -> Option<Value> {
    Some(match scalar {
        ScalarValue::Utf8(text) => Value::Text(text.clone()?),
        ScalarValue::Int64(number) => Value::Int((*number)?),
        ScalarValue::Float64(number) => Value::Float(number.filter(|number| number.is_finite())?),
        ScalarValue::Decimal128(units, _, scale) => {
            Value::Decimal { units: (*units)?, scale: (*scale).try_into().ok()? }
        }
        ScalarValue::Boolean(truth) => Value::Bool((*truth)?),
        ScalarValue::TimestampMicrosecond(time, _) => Value::Time((*time)?),
        _ => return None,
    })
}

fn point_of(scalar: &ScalarValue) -> Option<(f64, f64)> {
    let ScalarValue::Struct(point) = scalar else { return None };
    let degrees = |axis: usize| {
        let column = point.columns().get(axis)?.as_primitive_opt::<Float64Type>()?;
        column.iter().next()?.filter(|degrees| degrees.is_finite() && !scalar.is_null())
    };
    degrees(0).zip(degrees(1))
}

/// Refuses a column that `schema` lacks, and a value that is not of its column's type.
pub fn to_expr(condition: &Condition, schema: &Schema) -> Result<Expr> {
    let kind = |column: &str| Ok::<_, datafusion::error::DataFusionError>(schema.field_with_name(column)?.data_type());
    let literal = |column: &str, value: &Value| {
        Ok(lit(match (value.clone(), kind(column)?) {
            (Value::Text(text), DataType::Utf8) => ScalarValue::from(text),
            (Value::Int(number), DataType::Int64) => number.into(),
            (Value::Float(number), DataType::Float64) => number.into(),
            (Value::Bool(truth), DataType::Boolean) => truth.into(),
            (Value::Decimal { units, scale }, &DataType::Decimal128(digits, own)) if own.cast_unsigned() == scale => {
                ScalarValue::Decimal128(Some(units), digits, own)
            }
            (Value::Time(time), DataType::Timestamp(TimeUnit::Microsecond, zone)) => {
                ScalarValue::TimestampMicrosecond(Some(time), zone.clone())
            }
            _ => return plan_err!("`{column}` is compared with a value of another type"),
        }))
    };
    let parts = |parts: &[Condition]| parts.iter().map(|part| to_expr(part, schema)).collect::<Result<Vec<_>>>();
    Ok(match condition {
        Condition::Compare(column, comparison, value) => {
            let found = OPERATORS.into_iter().find(|(_, own)| own == comparison);
            binary_expr(ident(column), found.map_or(Operator::Eq, |(operator, _)| operator), literal(column, value)?)
        }
        Condition::In(_, values) if values.is_empty() => lit(false),
        Condition::In(column, values) => {
            ident(column).in_list(values.iter().map(|value| literal(column, value)).collect::<Result<_>>()?, false)
        }
        Condition::IsNull(column) => kind(column).map(|_| ident(column).is_null())?,
        Condition::Like { column, pattern, ignores_case } => {
            let pattern = literal(column, &Value::Text(pattern.clone()))?;
            if *ignores_case { ident(column).ilike(pattern) } else { ident(column).like(pattern) }
        }
        Condition::Near { column, .. } if *kind(column)? != point_type() => {
            return plan_err!("`{column}` is not a point");
        }
        Condition::Near { column, lon, lat, metres } => {
            let centre = crate::places::function("st_point")?.call(vec![lit(*lon), lit(*lat)]);
            crate::places::function("st_dwithin")?.call(vec![ident(column), centre, lit(*metres)])
        }
        Condition::Not(inner) => !to_expr(inner, schema)?,
        Condition::All(all) => balanced(parts(all)?, Expr::and).unwrap_or(lit(true)),
        Condition::Any(any) => balanced(parts(any)?, Expr::or).unwrap_or(lit(false)),
    })
}

/// A chain would be as deep as the list is long.
fn balanced(mut parts: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if parts.len() <= 1 {
        return parts.pop();
    }
    let second_half = parts.split_off(parts.len() / 2);
    Some(join(balanced(parts, join)?, balanced(second_half, join)?))
}
