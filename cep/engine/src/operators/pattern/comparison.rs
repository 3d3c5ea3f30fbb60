//! Conditions between rows of a match, which can only be evaluated one row at a time.
//!
//! DataFusion on a batch of one row costs microseconds, so the usual operators are interpreted here, and anything else
//! is handed to it.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::data::{Cells, Value, storable, to_array};
use crate::error::cause;
use crate::functions::Overflow;
use crate::operators::evaluate::Expression;
use crate::operators::{Health, position};
use crate::plan::{Column, Scalar};

pub enum Comparison {
    Constant(Value),
    Row(usize),
    Register(usize),
    IsNull(Box<Self>),
    Not(Box<Self>),
    Float(Box<Self>),
    Binary(Box<(Self, Self)>, Operator),
    Other(Box<Expression>, Vec<(Self, DataType)>),
}

pub type ReadRegister<'a> = &'a dyn Fn(usize) -> Result<Value, Overflow>;

impl Comparison {
    pub fn new(scalar: &Scalar, row: &[Column], registers: &[Column]) -> Result<Self> {
        let schema = DFSchema::try_from(Column::schema(&scalar.columns))?;
        let part = |expr: &Expr| Self::new(&scalar.part(expr, expr.get_type(&schema)?), row, registers);
        let input =
            |column| position(row, column).map(Self::Row).or_else(|_| position(registers, column).map(Self::Register));
        let is_plain = |expr: &Expr| expr.get_type(&schema).is_ok_and(|own| storable(&own) == Some(own));
        let is = |expr: &Expr, wanted: DataType| expr.get_type(&schema).is_ok_and(|own| own == wanted);
        if let Some(column) = scalar.column(&scalar.expr) {
            return input(column);
        }
        Ok(match &scalar.expr {
            Expr::Literal(value, _) if is_plain(&scalar.expr) => {
                Self::Constant(Cells::new(&value.to_array()?).value(0))
            }
            Expr::IsNull(inner) if is_plain(inner) => Self::IsNull(Box::new(part(inner)?)),
            Expr::IsNotNull(inner) if is_plain(inner) => Self::Not(Box::new(Self::IsNull(Box::new(part(inner)?)))),
            Expr::Not(inner) => Self::Not(Box::new(part(inner)?)),
            Expr::Cast(cast) if is(&cast.expr, DataType::Int64) && scalar.data_type == DataType::Float64 => {
                Self::Float(Box::new(part(&cast.expr)?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if is_plain(left)
                    && is(right, left.get_type(&schema)?)
                    && interprets(*op, &left.get_type(&schema)?) =>
            {
                Self::Binary(Box::new((part(left)?, part(right)?)), *op)
            }
            _ => {
                let inputs = scalar.columns.iter().map(|column| Ok((input(column)?, column.data_type.clone())));
                Self::Other(Box::new(Expression::new(scalar, &scalar.columns)?), inputs.collect::<Result<_>>()?)
            }
        })
    }

    pub fn evaluate(&self, row: &[Value], register: ReadRegister, health: &mut Health) -> Value {
        let mut evaluate = |part: &Self| part.evaluate(row, register, health);
        match self {
            Self::Constant(value) => value.clone(),
            Self::Row(column) => row[*column].clone(),
            Self::Register(index) => health.null_if_fault(register(*index)),
            Self::IsNull(inner) => Value::Bool(evaluate(inner).is_null()),
            Self::Not(inner) => evaluate(inner).as_bool().map_or(Value::Null, |truth| Value::Bool(!truth)),
            Self::Float(inner) => evaluate(inner).as_int().map_or(Value::Null, |int| Value::Float(int as f64)),
            Self::Binary(operands, op @ (Operator::And | Operator::Or)) => {
                let decisive = Value::Bool(*op == Operator::Or);
                let left = evaluate(&operands.0);
                if left == decisive {
                    return left;
                }
                let right = evaluate(&operands.1);
                if right == decisive || !left.is_null() { right } else { Value::Null }
            }
            Self::Binary(operands, op) => {
                let value = apply(*op, evaluate(&operands.0), evaluate(&operands.1));
                health.null_if_fault(value.map_err(|error| cause(&error)))
            }
            Self::Other(expression, inputs) => {
                let column =
                    |(input, data_type): &(Self, DataType)| to_array(data_type, [&evaluate(input)].into_iter());
                let columns: Vec<_> = inputs.iter().map(column).collect();
                let value = expression.evaluate_each(&columns, 1, health).map(|values| Cells::new(&values).value(0));
                health.null_if_fault(value.map_err(|error| cause(&error)))
            }
        }
    }
}

fn interprets(op: Operator, operands: &DataType) -> bool {
    use Operator::*;
    match op {
        And | Or => true,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
            !matches!(operands, DataType::Interval(_))
        }
        Plus | Minus | Multiply => matches!(operands, DataType::Int64 | DataType::Float64),
        _ => false,
    }
}

fn apply(op: Operator, left: Value, right: Value) -> Result<Value> {
    use Operator::*;
    Ok(match (op, &left, &right) {
        (IsDistinctFrom, ..) => Value::Bool(left != right),
        (IsNotDistinctFrom, ..) => Value::Bool(left == right),
        (_, Value::Null, _) | (_, _, Value::Null) => Value::Null,
        (Eq, ..) => Value::Bool(left == right),
        (NotEq, ..) => Value::Bool(left != right),
        (Lt, ..) => Value::Bool(left < right),
        (LtEq, ..) => Value::Bool(left <= right),
        (Gt, ..) => Value::Bool(left > right),
        (GtEq, ..) => Value::Bool(left >= right),
        (Plus, Value::Float(a), Value::Float(b)) => Value::Float(a + b),
        (Minus, Value::Float(a), Value::Float(b)) => Value::Float(a - b),
        (Multiply, Value::Float(a), Value::Float(b)) => Value::Float(a * b),
        (Plus, Value::Int(a), Value::Int(b)) if let Some(sum) = a.checked_add(*b) => Value::Int(sum),
        (Minus, Value::Int(a), Value::Int(b)) if let Some(difference) = a.checked_sub(*b) => Value::Int(difference),
        (Multiply, Value::Int(a), Value::Int(b)) if let Some(product) = a.checked_mul(*b) => Value::Int(product),
        _ => return exec_err!("Arithmetic overflow in `{op}`"),
    })
}
