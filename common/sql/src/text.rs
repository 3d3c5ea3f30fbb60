//! Functions of text that Flink has and DataFusion lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarUDF;
use regex::Regex;

use crate::function::Function;
use crate::function::Parameter::{Number, Text};

pub fn functions() -> [ScalarUDF; 2] {
    let define = |name, usage, kernel| Function::define(name, usage, &[Text, Text, Number], DataType::Utf8, kernel);
    [
        define("regexp_extract", "REGEXP_EXTRACT(text, pattern, group)", extracts),
        define("split_index", "SPLIT_INDEX(text, separator, index)", pieces),
    ]
}

fn extracts(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut compiled: Option<Regex> = None;
    by_row(arguments, |text, pattern, group| {
        let regex = match compiled.take().filter(|regex| regex.as_str() == pattern) {
            Some(regex) => regex,
            None => Regex::new(pattern).map_err(|cause| exec_datafusion_err!("{cause}"))?,
        };
        let regex = compiled.insert(regex);
        let Some(group) = group.filter(|group| *group < regex.captures_len()) else {
            return exec_err!("the pattern has no such group; its last is {}", regex.captures_len() - 1);
        };
        Ok(regex.captures(text).and_then(|groups| groups.get(group)).map(|found| found.as_str()))
    })
}

fn pieces(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    by_row(arguments, |text, separator, index| match separator {
        "" => exec_err!("the separator of SPLIT_INDEX is empty"),
        _ => Ok(index.filter(|_| !text.is_empty()).and_then(|index| text.split(separator).nth(index))),
    })
}

/// `part` is given a row's two texts, and its number if that can be an index. A null among them gives null.
fn by_row<'a>(
    arguments: &'a [ArrayRef],
    mut part: impl FnMut(&'a str, &'a str, Option<usize>) -> Result<Option<&'a str>>,
) -> Result<ArrayRef> {
    let [texts, others] = [0, 1].map(|place| arguments[place].as_string::<i32>());
    let rows = texts.iter().zip(others).zip(arguments[2].as_primitive::<Float64Type>());
    let parts = rows.map(|row| match row {
        ((Some(text), Some(other)), Some(number)) => {
            part(text, other, (number >= 0.0 && number.fract() == 0.0).then_some(number as usize))
        }
        _ => Ok(None),
    });
    Ok(Arc::new(parts.collect::<Result<StringArray>>()?))
}
