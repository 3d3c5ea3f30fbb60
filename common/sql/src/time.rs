//! Arithmetic on times that DataFusion lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{
    DataType, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use chrono::Datelike;
use citypro_model::time::{MICROS_PER_SECOND, instant};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarUDF;

use crate::function::Function;
use crate::function::Parameter::{Interval, Number, Text, Time};

pub fn functions() -> [ScalarUDF; 2] {
    let (difference, interval) = ("TIMESTAMPDIFF(unit, from, to)", DataType::Interval(IntervalUnit::MonthDayNano));
    [
        Function::define("timestampdiff", difference, &[Text, Time, Time], DataType::Int64, differences),
        Function::define("multiply_interval", "interval * number", &[Interval, Number], interval, multiples),
    ]
}

/// The length of a unit of time, given in lower case. Months and years have none.
pub fn unit_micros(unit: &str) -> Option<i64> {
    Some(match unit {
        "microsecond" => 1,
        "millisecond" => 1_000,
        "second" => MICROS_PER_SECOND,
        "minute" => 60 * MICROS_PER_SECOND,
        "hour" => 3_600 * MICROS_PER_SECOND,
        "day" => 86_400 * MICROS_PER_SECOND,
        "week" => 7 * 86_400 * MICROS_PER_SECOND,
        _ => return None,
    })
}

fn unit_months(unit: &str) -> Option<i64> {
    [("month", 1), ("quarter", 3), ("year", 12)].into_iter().find(|(name, _)| *name == unit).map(|(_, months)| months)
}

pub fn is_unit(unit: &str) -> bool {
    unit_micros(unit).or(unit_months(unit)).is_some()
}

/// The whole units from one time to another, rounded towards zero.
fn differences(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [from, to] = [1, 2].map(|index| arguments[index].as_primitive::<TimestampMicrosecondType>());
    let unit = arguments[0].as_string::<i32>().iter().next().flatten().unwrap_or("second");
    let differences: Int64Array = match (unit_micros(unit), unit_months(unit)) {
        (Some(micros), _) => arrow::compute::binary(from, to, |from, to| to.saturating_sub(from) / micros)?,
        (_, Some(months)) => arrow::compute::binary(from, to, |from, to| whole_months(from, to) / months)?,
        _ => return exec_err!("`{unit}` is not a unit of time"),
    };
    Ok(Arc::new(differences))
}

fn whole_months(from: i64, to: i64) -> i64 {
    if to < from {
        return -whole_months(to, from);
    }
    let (from, to) = (instant(from), instant(to));
    let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month()) - i64::from(from.month());
    months - i64::from((to.day(), to.time()) < (from.day(), from.time()))
}

fn multiples(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    const NANOS_PER_DAY: f64 = 86_400e9;
    let (intervals, factors) =
        (arguments[0].as_primitive::<IntervalMonthDayNanoType>(), arguments[1].as_primitive::<Float64Type>());
    let multiples: IntervalMonthDayNanoArray = arrow::compute::try_binary(intervals, factors, |interval, factor| {
        let (months, days) = (f64::from(interval.months) * factor, f64::from(interval.days) * factor);
        let micros = ((interval.nanoseconds as f64 * factor + days.fract() * NANOS_PER_DAY) / 1e3).round();
        let fits = months.fract() == 0.0 && months.abs().max(days.abs()) <= f64::from(i32::MAX);
        let nanos = (micros as i64).checked_mul(1_000).filter(|_| fits);
        nanos
            .map(|nanos| IntervalMonthDayNano::new(months as i32, days as i32, nanos))
            .ok_or_else(|| ArrowError::ComputeError(format!("the interval cannot be multiplied by {factor}")))
    })?;
    Ok(Arc::new(multiples))
}
