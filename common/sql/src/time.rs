//! `TIMESTAMPDIFF`: the whole units from one time to another, rounded towards zero.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use chrono::Datelike;
use citypro_model::time::{MICROS_PER_SECOND, instant};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarUDF;

use crate::function::Function;
use crate::function::Parameter::{Text, Time};

pub fn timestampdiff() -> ScalarUDF {
    Function::define(
        "timestampdiff",
        "TIMESTAMPDIFF(unit, from, to)",
        &[Text, Time, Time],
        DataType::Int64,
        differences,
    )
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
