//! The functions that the binder plans itself, where DataFusion plans the scalar ones.

use datafusion::sql::sqlparser::ast::{Expr, Function};

use super::expand::{function_name, search};

pub const WINDOW_FUNCTIONS: &[&str] =
    &["row_number", "rank", "dense_rank", "lag", "lead", "expected", "surprise", "forecast"];

#[rustfmt::skip]
pub const AGGREGATES: &[&str] = &[
    "count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "first_value", "last_value", "any_value",
    "stddev", "stddev_samp", "stddev_pop", "variance", "var", "var_samp", "var_pop", "listagg", "string_agg",
    "median", "percentile_cont", "approx_median", "approx_percentile", "approx_percentile_cont",
    "approx_distinct", "approx_count_distinct", "min_by", "max_by",
];

pub fn is_aggregate(function: &Function) -> bool {
    function.over.is_none() && AGGREGATES.contains(&function_name(function).as_str())
}

pub fn has_aggregate(expr: &Expr) -> bool {
    search(expr, |node| matches!(node, Expr::Function(function) if is_aggregate(function)).then_some(())).is_some()
}
