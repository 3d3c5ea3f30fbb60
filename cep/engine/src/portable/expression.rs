//! Expressions, reduced to a few operators whose every result is specified to the bit.

use arrow::datatypes::DataType;
use citypro_model::schema::{point_type, timestamp_type};
use citypro_sql::unit_micros;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{self, BinaryExpr, Case, Expr, ExprSchemable, Like};
use serde::Serialize;

use super::{Cell, Column, Result, Type, lacks};
use crate::data::{Cells, conform, storable};
use crate::plan::{self, Scalar, interval_micros};

/// An operator over its arguments.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Expression {
    #[serde(flatten)]
    pub operator: Operator,
    #[serde(rename = "type")]
    pub kind: Type,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Expression>,
}

/// `docs/engines.md` says what each does.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Operator {
    Column { name: String },
    Literal { value: Cell },
    And,
    Or,
    Not,
    IsNull,
    Case,
    Equal,
    Less,
    LessOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Abs,
    Floor,
    Ceil,
    Sqrt,
    ToInt,
    ToFloat,
    ToText,
    Upper,
    Lower,
    Concat,
    Length,
    Substring,
    Like,
    Point,
    Longitude,
    Latitude,
    IsNear,
}

impl Operator {
    fn gives<const COUNT: usize>(self, kind: Type, arguments: [Expression; COUNT]) -> Expression {
        Expression { operator: self, kind, arguments: arguments.into() }
    }

    fn tests<const COUNT: usize>(self, arguments: [Expression; COUNT]) -> Expression {
        self.gives(Type::Bool, arguments)
    }

    fn by(self, value: Expression, constant: i64) -> Expression {
        self.gives(Type::Int, [value, Expression::literal(Type::Int, Cell::Int(constant))])
    }
}

impl From<Column> for Expression {
    fn from(Column { name, kind }: Column) -> Self {
        Operator::Column { name }.gives(kind, [])
    }
}

impl Expression {
    pub(super) fn of(scalar: &Scalar) -> Result<Self> {
        let schema = DFSchema::try_from(plan::Column::schema(&scalar.columns)).or_else(|_| lacks("these columns"))?;
        let kind = type_of(&scalar.data_type)?;
        Some(Exporter(&schema).export(&scalar.expr)?)
            .filter(|exported| exported.kind == kind)
            .map_or_else(|| lacks(format!("this conversion to {}", scalar.data_type)), Ok)
    }

    pub(super) fn all(conditions: &[Scalar]) -> Result<Self> {
        Ok(Self::conjunction(conditions.iter().map(Self::of).collect::<Result<_>>()?))
    }

    pub(super) fn conjunction(mut arguments: Vec<Self>) -> Self {
        match arguments.len() {
            0 => Self::truth(true),
            1 => arguments.remove(0),
            _ => Self { operator: Operator::And, kind: Type::Bool, arguments },
        }
    }

    fn literal(kind: Type, value: Cell) -> Self {
        Operator::Literal { value }.gives(kind, [])
    }

    fn truth(value: bool) -> Self {
        Self::literal(Type::Bool, Cell::Bool(value))
    }

    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Operator::Not.tests([self]) } else { self }
    }

    fn not_distinct_from(self, other: Self) -> Self {
        let [left_is_null, right_is_null] = [&self, &other].map(|side| Operator::IsNull.tests([side.clone()]));
        let equal = Operator::Equal.tests([self, other]);
        Operator::Case.tests([left_is_null, right_is_null.clone(), right_is_null, Self::truth(false), equal])
    }

    pub(super) fn reads(&self, is_sought: &dyn Fn(&str) -> bool) -> bool {
        matches!(&self.operator, Operator::Column { name } if is_sought(name))
            || self.arguments.iter().any(|argument| argument.reads(is_sought))
    }

    pub(super) fn can_fault(&self) -> bool {
        use Operator::*;
        let is_int = self.kind == Type::Int;
        matches!(self.operator, Divide | ToInt | Sqrt)
            || is_int && matches!(self.operator, Add | Subtract | Multiply | Remainder | Abs)
            || self.arguments.iter().any(Self::can_fault)
    }
}

pub fn type_of(data_type: &DataType) -> Result<Type> {
    Ok(match data_type {
        DataType::Boolean => Type::Bool,
        DataType::Int32 | DataType::Int64 => Type::Int,
        DataType::Float64 => Type::Float,
        DataType::Null | DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => Type::Text,
        _ if *data_type == timestamp_type() => Type::Int,
        _ if *data_type == point_type() => Type::Point,
        DataType::Decimal128(..) => return lacks("decimals"),
        DataType::Timestamp(..) => return lacks("times in a zone, or of another precision"),
        DataType::Struct(_) => return lacks("shapes"),
        _ => return lacks(format!("values of type {data_type}")),
    })
}

struct Exporter<'a>(&'a DFSchema);

impl Exporter<'_> {
    fn data_type(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(self.0).or_else(|_| lacks("this expression"))
    }

    fn export(&self, expr: &Expr) -> Result<Expression> {
        let data_type = self.data_type(expr)?;
        let kind = type_of(&data_type)?;
        let is = |inner: &Expr, truth| Ok(self.export(inner)?.not_distinct_from(Expression::truth(truth)));
        Ok(match expr {
            Expr::Column(column) => Column { name: column.name.clone(), kind }.into(),
            Expr::Literal(value, _) => Expression::literal(kind, constant(value)?),
            Expr::Not(inner) => self.export(inner)?.negated_if(true),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => Operator::IsNull.tests([self.export(inner)?]),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => {
                Operator::IsNull.tests([self.export(inner)?]).negated_if(true)
            }
            Expr::IsTrue(inner) => is(inner, true)?,
            Expr::IsFalse(inner) => is(inner, false)?,
            Expr::IsNotTrue(inner) => is(inner, true)?.negated_if(true),
            Expr::IsNotFalse(inner) => is(inner, false)?.negated_if(true),
            Expr::Negative(inner) if kind == Type::Float => {
                Operator::Multiply.gives(kind, [self.export(inner)?, Expression::literal(kind, Cell::Float(-1.0))])
            }
            Expr::BinaryExpr(binary) => self.binary(binary, &data_type)?,
            Expr::Case(case) => self.case(case, kind)?,
            Expr::InList(InList { expr, list, negated }) => {
                let tests = list.iter().map(|item| self.comparison(Operator::Equal, expr, item));
                Expression { operator: Operator::Or, kind, arguments: tests.collect::<Result<_>>()? }
                    .negated_if(*negated)
            }
            Expr::Like(Like { negated, expr, pattern, escape_char: None | Some('\\'), case_insensitive: false }) => {
                Operator::Like.tests([self.export(expr)?, self.export(pattern)?]).negated_if(*negated)
            }
            Expr::Like(_) => return lacks("ILIKE"),
            Expr::Cast(cast) => self.cast(&cast.expr, &data_type)?,
            Expr::ScalarFunction(call) => self.call(call, &data_type)?,
            _ => return lacks(format!("expressions of the kind `{}`", expr.variant_name())),
        })
    }

    fn comparison(&self, operator: Operator, left: &Expr, right: &Expr) -> Result<Expression> {
        match [self.export(left)?, self.export(right)?] {
            [left, right] if left.kind != right.kind || left.kind == Type::Point => lacks("this comparison"),
            sides => Ok(operator.tests(sides)),
        }
    }

    fn binary(&self, BinaryExpr { left, op, right }: &BinaryExpr, data_type: &DataType) -> Result<Expression> {
        use logical_expr::Operator::*;
        let kind = type_of(data_type)?;
        let operator = match op {
            Eq | NotEq => return Ok(self.comparison(Operator::Equal, left, right)?.negated_if(*op == NotEq)),
            Lt => return self.comparison(Operator::Less, left, right),
            Gt => return self.comparison(Operator::Less, right, left),
            LtEq => return self.comparison(Operator::LessOrEqual, left, right),
            GtEq => return self.comparison(Operator::LessOrEqual, right, left),
            IsDistinctFrom | IsNotDistinctFrom => {
                self.comparison(Operator::Equal, left, right)?;
                return Ok(self.export(left)?.not_distinct_from(self.export(right)?).negated_if(*op == IsDistinctFrom));
            }
            And => Operator::And,
            Or => Operator::Or,
            StringConcat => Operator::Concat,
            _ if *data_type == DataType::Int32 => return lacks("arithmetic in 32 bits"),
            Plus => Operator::Add,
            Minus => Operator::Subtract,
            Multiply => Operator::Multiply,
            Divide => Operator::Divide,
            Modulo if kind == Type::Int => Operator::Remainder,
            _ => return lacks(format!("`{op}` on such values")),
        };
        if let Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) = &**right {
            let Some(micros) = interval_micros(*interval) else { return lacks("intervals of months") };
            return Ok(operator.by(self.export(left)?, micros));
        }
        Ok(operator.gives(kind, [self.export(left)?, self.export(right)?]))
    }

    fn case(&self, Case { expr, when_then_expr, else_expr }: &Case, kind: Type) -> Result<Expression> {
        let mut arguments = Vec::new();
        for (when, then) in when_then_expr {
            let when =
                expr.as_ref().map_or_else(|| self.export(when), |expr| self.comparison(Operator::Equal, expr, when));
            arguments.extend([when?, self.export(then)?]);
        }
        arguments
            .push(else_expr.as_ref().map_or(Ok(Expression::literal(kind, Cell::Null)), |other| self.export(other))?);
        Ok(Expression { operator: Operator::Case, kind, arguments })
    }

    fn cast(&self, inner: &Expr, to: &DataType) -> Result<Expression> {
        use DataType::{Float64, Int32, Int64};
        let (from, value, kind) = (self.data_type(inner)?, self.export(inner)?, type_of(to)?);
        Ok(match (&from, to) {
            (Int32, Int64) => value,
            _ if from == *to || (value.kind, kind) == (Type::Text, Type::Text) => value,
            (Int32 | Int64, Float64) => Operator::ToFloat.gives(kind, [value]),
            (Float64, Int64) => Operator::ToInt.gives(kind, [value]),
            (Int32 | Int64, _) if kind == Type::Text => Operator::ToText.gives(kind, [value]),
            _ => return lacks(format!("casts from {from} to {to}")),
        })
    }

    fn call(&self, call: &ScalarFunction, data_type: &DataType) -> Result<Expression> {
        let (name, kind) = (call.name(), type_of(data_type)?);
        let unknown = || lacks(format!("`{}` with these arguments", name.to_uppercase()));
        let arguments: Vec<_> = call.args.iter().map(|argument| self.export(argument)).collect::<Result<_>>()?;
        let unit = call.args.first().and_then(|unit| unit.as_literal()?.try_as_str()?).map(str::to_lowercase);
        let is_length =
            |argument: &Expression| matches!(argument.operator, Operator::Literal { value: Cell::Int(0..) });
        let operator = match (name, &arguments[..]) {
            ("timestampdiff", [_, from, to]) => {
                let Some(micros) = unit.as_deref().and_then(unit_micros) else { return unknown() };
                return Ok(Operator::Divide.by(Operator::Subtract.gives(kind, [to.clone(), from.clone()]), micros));
            }
            ("date_part", [_, time]) => return part_of(time, unit.as_deref()).map_or_else(unknown, Ok),
            ("nullif", [value, other]) => {
                let is_same = self.comparison(Operator::Equal, &call.args[0], &call.args[1])?;
                let null = Expression::literal(other.kind, Cell::Null);
                return Ok(Operator::Case.gives(kind, [is_same, null, value.clone()]));
            }
            ("abs", _) if *data_type != DataType::Int32 => Operator::Abs,
            ("floor", [value]) if value.kind == Type::Float => Operator::Floor,
            ("ceil", [value]) if value.kind == Type::Float => Operator::Ceil,
            ("sqrt", _) => Operator::Sqrt,
            ("upper", _) => Operator::Upper,
            ("lower", _) => Operator::Lower,
            ("character_length", _) => Operator::Length,
            ("substr", [_, rest @ ..]) if rest.iter().all(is_length) => Operator::Substring,
            ("st_point", _) => Operator::Point,
            ("st_x", _) => Operator::Longitude,
            ("st_y", _) => Operator::Latitude,
            ("st_dwithin", _) => Operator::IsNear,
            ("abs" | "floor" | "ceil" | "substr", _) => return unknown(),
            _ => return lacks(format!("`{}`", name.to_uppercase())),
        };
        Ok(Expression { operator, kind, arguments })
    }
}

/// The parts of a time in UTC that need no calendar.
fn part_of(time: &Expression, unit: Option<&str>) -> Option<Expression> {
    /// The first day of 1970 was a Thursday, and the week begins on Sunday.
    const FIRST_WEEKDAY: i64 = 4;
    let (unit, whole, ahead) = match unit? {
        "minute" => ("minute", "hour", 0),
        "hour" => ("hour", "day", 0),
        "dow" => ("day", "week", FIRST_WEEKDAY),
        _ => return None,
    };
    let (unit, whole) = (unit_micros(unit)?, unit_micros(whole)?);
    // A remainder has its dividend's sign, so it is taken twice.
    let positive = Operator::Add.by(Operator::Remainder.by(time.clone(), whole), whole + ahead * unit);
    Some(Operator::Divide.by(Operator::Remainder.by(positive, whole), unit))
}

fn constant(value: &ScalarValue) -> Result<Cell> {
    let array = value.to_array().ok().and_then(|array| conform(&array, &storable(array.data_type())?).ok());
    array.map_or_else(|| lacks("this constant"), |array| Ok(Cells::new(&array).value(0).into()))
}
