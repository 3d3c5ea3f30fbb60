//! A contract's computed event time, in which a time with no offset is read by the clocks of the contract's zone.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use chrono_tz::Tz;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, when};

use crate::city_time::CityTime;

/// A format with one of these reads an instant.
const OFFSET_DIRECTIVES: [&str; 6] = ["%z", ":z", "%#z", "%Z", "%+", "%s"];

/// Has `to_timestamp` and its kin, a cast, and a result that is no instant, take a time with no offset to be in `zone`.
pub fn in_zone(expression: Expr, zone: Tz, options: &ConfigOptions, schema: &DFSchema) -> Result<Expr> {
    let local = |clock: Expr| CityTime(zone).as_instant(clock, schema).data;
    let expression = expression.transform_down(|part| {
        Ok(in_named_zone(&part, schema).map_or_else(|| Transformed::no(part), Transformed::yes))
    })?;
    let expression = expression.data.transform_up(|part| {
        Ok(Transformed::yes(match part {
            Expr::ScalarFunction(mut call) if call.name().starts_with("to_timestamp") => match &call.args[..] {
                [clock] if is_wall_clock(clock, schema) => local(clock.clone()),
                [_, formats @ ..] if !formats.is_empty() && formats.iter().all(has_no_offset) => {
                    local(cast(Expr::ScalarFunction(call), DataType::Timestamp(TimeUnit::Microsecond, None)))
                }
                _ => {
                    let mut options = options.clone();
                    options.set("datafusion.execution.time_zone", zone.name())?;
                    call.func = call.func.inner().with_updated_config(&options).map_or(call.func, Arc::new);
                    Expr::ScalarFunction(call)
                }
            },
            Expr::Cast(cast) if is_wall_clock(&cast.expr, schema) && is_instant(cast.field.data_type()) => {
                local(*cast.expr)
            }
            Expr::TryCast(cast) if is_wall_clock(&cast.expr, schema) && is_instant(cast.field.data_type()) => {
                when(Expr::TryCast(cast.clone()).is_not_null(), local(*cast.expr)).end()?
            }
            other => other,
        }))
    })?;
    Ok(local(expression.data))
}

/// `CAST(text AS TIMESTAMP) AT TIME ZONE 'name'` says whose clocks the text is of.
fn in_named_zone(expression: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(ScalarFunction { func, args }) = expression else { return None };
    let zone = args.iter().filter(|_| func.name() == "timezone").find_map(|own| literal_text(own)?.parse().ok())?;
    args.iter().find_map(|argument| match argument {
        Expr::Cast(cast) if is_wall_clock(&cast.expr, schema) => {
            Some(CityTime(zone).as_instant((*cast.expr).clone(), schema).data)
        }
        _ => None,
    })
}

fn has_no_offset(format: &Expr) -> bool {
    literal_text(format).is_some_and(|format| !OFFSET_DIRECTIVES.iter().any(|directive| format.contains(directive)))
}

fn literal_text(expression: &Expr) -> Option<&str> {
    expression.as_literal()?.try_as_str()?
}

fn is_wall_clock(expression: &Expr, schema: &DFSchema) -> bool {
    expression.get_type(schema).is_ok_and(|kind| CityTime::reads(&kind))
}

fn is_instant(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(_, Some(_)))
}
