//! Standard spellings that DataFusion lacks, rewritten as ones that it has.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Interval, ObjectName, Spanned, Value,
};

use crate::time::is_unit;

/// Functions that exist only as a rewriting.
pub const SPELLINGS: &[&str] = &[
    "ceiling",
    "day",
    "day_of_month",
    "day_of_week",
    "day_of_year",
    "dayofmonth",
    "dayofweek",
    "dayofyear",
    "hour",
    "minute",
    "mod",
    "month",
    "quarter",
    "second",
    "sign",
    "timestampadd",
    "week",
    "year",
];

#[derive(Debug, thiserror::Error)]
pub enum SpellingError {
    /// It holds the form that the call must have.
    #[error("write {0}")]
    Usage(String),
    #[error("MOD takes two numbers")]
    ModArguments,
    #[error("`{0}` is not a unit of time; use SECOND, MINUTE, HOUR, DAY, WEEK, MONTH or YEAR")]
    UnknownUnit(String),
}

/// Rewrites the outermost node of `expr`, and leaves its children to the caller's walk.
pub fn standardise(expr: &mut Expr) -> Result<(), SpellingError> {
    match expr {
        Expr::Floor { expr: time, field: CeilFloorKind::DateTimeField(unit) } if *unit != DateTimeField::NoDateTime => {
            let name = Ident::with_span(time.span(), "date_trunc");
            *expr = call(name, [text(unit.to_string().to_lowercase()), (**time).clone()]);
        }
        Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => match (&**left, &**right) {
            (interval @ Expr::Interval(_), factor) | (factor, interval @ Expr::Interval(_)) => {
                *expr = multiple(interval.clone(), factor.clone());
            }
            _ => {}
        },
        Expr::Like { pattern, escape_char: escape @ Some(_), .. }
        | Expr::ILike { pattern, escape_char: escape @ Some(_), .. } => {
            if let (Some(written), Some(sign)) = (literal_text(pattern), escape.as_deref().and_then(literal_text)) {
                (**pattern, *escape) = (text(escaped_by_backslash(&written, &sign)), None);
            }
        }
        Expr::Function(function) => match function.name.to_string().to_lowercase().as_str() {
            "ceiling" => function.name = ObjectName::from(vec![Ident::with_span(function.name.span(), "ceil")]),
            "sign" => function.name = ObjectName::from(vec![Ident::with_span(function.name.span(), "signum")]),
            "timestampdiff" => {
                let [unit, _, _] = &mut arguments(function)[..] else {
                    return Err(SpellingError::Usage("TIMESTAMPDIFF(unit, from, to)".into()));
                };
                **unit = text(unit_name(unit)?);
            }
            "timestampadd" => {
                let [unit, count, time] = &arguments(function)[..] else {
                    return Err(SpellingError::Usage("TIMESTAMPADD(unit, count, time)".into()));
                };
                let length = multiple(one(&unit_name(unit)?), (*count).clone());
                *expr = Expr::BinaryOp {
                    left: Box::new((*time).clone()),
                    op: BinaryOperator::Plus,
                    right: Box::new(length),
                };
            }
            "mod" => {
                let [left, right] = &arguments(function)[..] else { return Err(SpellingError::ModArguments) };
                let (left, right) = (Box::new((*left).clone()), Box::new((*right).clone()));
                *expr = Expr::BinaryOp { left, op: BinaryOperator::Modulo, right };
            }
            "regexp_extract" => {
                if let FunctionArguments::List(list) = &mut function.args
                    && list.args.len() == 2
                {
                    list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Expr(number(0))));
                }
            }
            name if let Some(unit) = part_of_time(name) => {
                let date_part = Ident::with_span(function.name.span(), "date_part");
                let [time] = &arguments(function)[..] else {
                    return Err(SpellingError::Usage(format!("{}(time)", name.to_uppercase())));
                };
                let part = call(date_part, [text(unit.into()), (*time).clone()]);
                *expr = match unit {
                    // Flink counts Sunday as 1.
                    "dow" => {
                        Expr::BinaryOp { left: Box::new(part), op: BinaryOperator::Plus, right: Box::new(number(1)) }
                    }
                    _ => part,
                };
            }
            _ => {}
        },
        _ => {}
    }
    Ok(())
}

/// What `DATE_PART` calls the part that a function of this name gives.
fn part_of_time(function: &str) -> Option<&str> {
    Some(match function {
        "year" | "quarter" | "month" | "week" | "day" | "hour" | "minute" | "second" => function,
        "dayofmonth" | "day_of_month" => "day",
        "dayofyear" | "day_of_year" => "doy",
        "dayofweek" => "dow",
        "day_of_week" => "isodow",
        _ => return None,
    })
}

/// A unit is written as a bare word, which would otherwise be taken for a column.
fn unit_name(unit: &Expr) -> Result<String, SpellingError> {
    let name = Some(unit.to_string().trim_matches('\'').to_lowercase()).filter(|name| is_unit(name));
    name.ok_or_else(|| SpellingError::UnknownUnit(unit.to_string()))
}

fn one(unit: &str) -> Expr {
    Expr::Interval(Interval {
        value: Box::new(text(if unit == "quarter" { "3 months".into() } else { format!("1 {unit}") })),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })
}

fn multiple(interval: Expr, factor: Expr) -> Expr {
    call(Ident::with_span(factor.span(), "multiply_interval"), [interval, factor])
}

/// DataFusion knows no other escape character.
fn escaped_by_backslash(pattern: &str, escape: &str) -> String {
    let (mut rewritten, mut signs) = (String::new(), pattern.chars());
    while let Some(sign) = signs.next() {
        match sign {
            _ if escape.chars().eq([sign]) => rewritten.extend(['\\', signs.next().unwrap_or(sign)]),
            '\\' => rewritten.push_str("\\\\"),
            _ => rewritten.push(sign),
        }
    }
    rewritten
}

fn literal_text(expr: &Expr) -> Option<String> {
    if let Expr::Value(literal) = expr { literal.value.clone().into_string() } else { None }
}

fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let plain = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

fn text(text: String) -> Expr {
    Expr::value(Value::SingleQuotedString(text))
}

fn number(number: u8) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

fn call(name: Ident, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}
