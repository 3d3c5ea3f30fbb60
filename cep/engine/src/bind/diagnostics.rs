//! How a mistake in a rule is put into words, and where it is said to be.

use arrow::datatypes::DataType;
use citypro_sql::pseudonyms::Misuse;
use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{Query, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::RuleError;
use crate::error::cause;

pub type Result<T> = std::result::Result<T, RuleError>;

/// Why an expression's type will not do where it stands.
#[derive(Debug, thiserror::Error)]
pub enum TypeMismatch {
    #[error("a condition must be true or false, and this is {0}")]
    NotACondition(String),
    #[error("this must be a count")]
    NotACount,
    #[error("a rule cannot hold values of type {0}")]
    NotStorable(DataType),
    #[error("`{function}` ranks by values that have an order, and this is a place")]
    RanksByPlace { function: String },
    #[error("`{function}` needs {wanted}, and this is {given}")]
    Argument { function: String, wanted: &'static str, given: String },
}

impl RuleError {
    pub(super) fn of_misuse(span: Span, misuse: &Misuse) -> Self {
        Self::at(span, &misuse.cause).suggest(misuse.mend)
    }
}

pub fn explain(span: Span, error: &DataFusionError) -> RuleError {
    match error {
        DataFusionError::External(inner) if let Some(misuse) = inner.downcast_ref() => {
            RuleError::of_misuse(span, misuse)
        }
        _ => RuleError::at(span, cause(error)),
    }
}

/// A type as a contract would name it.
pub fn describe(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::Utf8View => "text".into(),
        DataType::Boolean => "true or false".into(),
        DataType::Timestamp(..) => "a timestamp".into(),
        DataType::Struct(_) => "a place".into(),
        _ if data_type.is_numeric() => "a number".into(),
        _ => format!("of type {data_type}"),
    }
}

pub fn start_of(query: &Query) -> Span {
    fn of_body(body: &SetExpr) -> Span {
        match body {
            SetExpr::Select(select) => select.select_token.0.span,
            SetExpr::Query(query) => start_of(query),
            SetExpr::SetOperation { left, .. } => of_body(left),
            _ => Span::new((1, 1).into(), (1, 1).into()),
        }
    }
    of_body(&query.body)
}
