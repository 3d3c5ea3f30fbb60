//! Values for a query's `$name`s. Each takes its place in the parsed query as a literal, so it can never be read as SQL.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::{Expr, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

/// By name, without the `$`.
pub type Arguments = BTreeMap<String, Argument>;

#[derive(Debug, Clone, PartialEq)]
pub enum Argument {
    /// Like a quoted literal, it takes the type of whatever it is compared with.
    Untyped(Option<String>),
    /// The name of a SQL type, and text to be cast to it.
    Typed(&'static str, Option<String>),
    Point {
        lon: f64,
        lat: f64,
    },
}

impl std::fmt::Display for Argument {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Untyped(Some(text)) | Self::Typed(_, Some(text)) => write!(out, "{text:?}"),
            Self::Untyped(None) | Self::Typed(_, None) => out.write_str("null"),
            Self::Point { lon, lat } => write!(out, "POINT ({lon} {lat})"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ArgumentError {
    #[error("`{0}` has been given no value")]
    Missing(String),
    #[error(transparent)]
    NotALiteral(#[from] ParserError),
}

/// Replaces `expr` if it is a placeholder.
pub(crate) fn fill(expr: &mut Expr, arguments: &Arguments) -> Result<(), ArgumentError> {
    let Expr::Value(value) = expr else { return Ok(()) };
    let Value::Placeholder(name) = &value.value else { return Ok(()) };
    let argument = name.strip_prefix('$').and_then(|name| arguments.get(name));
    let literal = |text: &Option<String>| Expr::value(text.clone().map_or(Value::Null, Value::SingleQuotedString));
    let parse =
        |sql: String| Parser::new(&GenericDialect).try_with_sql(&sql).and_then(|mut parser| parser.parse_expr());
    *expr = match argument.ok_or_else(|| ArgumentError::Missing(name.clone()))? {
        Argument::Untyped(text) => literal(text),
        Argument::Point { lon, lat } => parse(format!("ST_Point({lon:?}, {lat:?})"))?,
        Argument::Typed(kind, text) => {
            let mut cast = parse(format!("CAST(NULL AS {kind})"))?;
            if let Expr::Cast { expr, .. } = &mut cast {
                **expr = literal(text);
            }
            cast
        }
    };
    Ok(())
}
