//! Reads a date, or a time with no offset, by the city's clocks wherever it meets an instant.
//!
//! DataFusion would read a date as UTC's, and fail on an hour that comes twice or never. Giving both sides one type
//! also leaves a column bare, so that files and datasets can be narrowed by it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::DataType;
use chrono::{Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use citypro_model::schema::{UTC, timestamp_type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, exec_datafusion_err};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, lit};

use crate::function::Function;
use crate::function::Parameter::Text;
use crate::zone::time_type;

#[derive(Debug)]
pub struct CityTime(pub Tz);

impl FunctionRewrite for CityTime {
    fn name(&self) -> &str {
        "city_time"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let is_instant = |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Timestamp(_, Some(_))));
        let converts_operands = match &mut expr {
            Expr::BinaryExpr(pair) if pair.op.supports_propagation() || pair.op == Operator::Minus => {
                is_instant(&pair.left) || is_instant(&pair.right)
            }
            Expr::Between(between) => {
                [&between.expr, &between.low, &between.high].into_iter().any(|operand| is_instant(operand))
            }
            Expr::InList(list) => is_instant(&list.expr),
            Expr::Cast(cast) => *cast.field.data_type() == time_type(self.0),
            Expr::ScalarFunction(call) if call.name() == "timestampdiff" => {
                let times = call.args.split_off(call.args.len().min(1));
                call.args.extend(times.into_iter().map(|time| self.as_instant(time, schema).data));
                return Ok(Transformed::yes(expr));
            }
            _ => false,
        };
        if converts_operands {
            expr.map_children(|operand| Ok(self.as_instant(operand, schema)))
        } else {
            Ok(Transformed::no(expr))
        }
    }
}

impl CityTime {
    /// Whether a value of this type may be a time with no offset.
    pub fn reads(kind: &DataType) -> bool {
        kind.is_string() || matches!(kind, DataType::Date32 | DataType::Timestamp(_, None))
    }

    pub fn as_instant(&self, expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
        let instant = match expr.get_type(schema) {
            Ok(kind @ DataType::Timestamp(_, Some(_))) if kind != time_type(self.0) => expr,
            Ok(kind) if Self::reads(&kind) => {
                let function = Function::define("city_time", "a time", &[Text, Text], timestamp_type(), instants);
                function.call(vec![cast(expr, DataType::Utf8), lit(self.0.name())])
            }
            _ => return Transformed::no(expr),
        };
        Transformed::yes(cast(instant, time_type(self.0)))
    }
}

/// As in a contract, an hour that comes twice is the earlier, and one that never came moves forward.
fn instants(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let zone: Tz =
        arguments[1].as_string::<i32>().iter().flatten().next().and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC);
    let instant = |text: &str| {
        let read = || {
            let clock = string_to_datetime(&Utc, text)?;
            // Only a text with an offset of its own gives the same instant in any zone.
            if string_to_datetime(&Tz::Etc__GMTPlus1, text)? == clock {
                return Ok(clock);
            }
            let by_the_day_before =
                || clock - zone.offset_from_utc_datetime(&(clock - TimeDelta::days(1)).naive_utc()).fix();
            Ok(zone
                .from_local_datetime(&clock.naive_utc())
                .earliest()
                .map_or_else(by_the_day_before, |time| time.to_utc()))
        };
        let advice = |_: arrow::error::ArrowError| {
            exec_datafusion_err!("{text:?} is not a time; write it like '2025-03-01 18:30:00'")
        };
        read().map(|time| time.timestamp_micros()).map_err(advice)
    };
    let instants = arguments[0].as_string::<i32>().iter().map(|text| text.map(instant).transpose());
    Ok(Arc::new(instants.collect::<Result<TimestampMicrosecondArray>>()?.with_timezone(UTC)))
}
