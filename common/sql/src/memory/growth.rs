//! The most that a call of a function can make, from its arguments alone.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;

use super::sizes;

const MAX_CHARACTER_BYTES: usize = 4;
/// `%+` in a format is two bytes, and gives up to this many times that.
const MAX_TIME_FORMAT_GROWTH: usize = 20;

/// The bytes of one row's result.
pub type Estimate = fn(Row) -> usize;

/// For the functions whose result can be a product of their arguments. Any other gives about their sum at most.
pub fn estimate_for(function: &str) -> Option<Estimate> {
    Some(match function {
        "repeat" => |row| row.text(0).len().saturating_mul(row.count(1)),
        "lpad" | "rpad" => |row| row.count(1).saturating_mul(MAX_CHARACTER_BYTES),
        "replace" => |row| {
            let (text, old, new) = (row.text(0), row.text(1), row.text(2));
            let growth = new.len().saturating_sub(old.len());
            text.len() + if growth == 0 { 0 } else { text.matches(old).count().saturating_mul(growth) }
        },
        "regexp_replace" => |row| {
            let (text, new) = (row.text(0).len(), row.text(2));
            let matches = if row.text(3).contains('g') { text + 1 } else { 1 };
            let references = new.matches(['\\', '$']).count();
            matches.saturating_mul(new.len()).saturating_add(text.saturating_mul(references + 1))
        },
        "regexp_match" => |row| row.text(0).len().saturating_mul(row.text(1).matches('(').count().max(1)),
        "concat_ws" => |row| (1..row.arguments.len()).map(|index| row.text(0).len() + row.text(index).len()).sum(),
        "to_char" | "date_format" => |row| row.text(1).len().saturating_mul(MAX_TIME_FORMAT_GROWTH),
        _ => return None,
    })
}

pub fn sum_of(arguments: &[ColumnarValue], rows: usize) -> usize {
    let sizes = arguments.iter().map(|argument| match argument {
        ColumnarValue::Array(column) => sizes::copied_bytes(column),
        ColumnarValue::Scalar(value) => sizes::of_value(value).saturating_mul(rows),
    });
    sizes.fold(0, usize::saturating_add)
}

/// A call's arguments at one row. One that is null or absent counts as empty.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub arguments: &'a [ColumnarValue],
    pub index: usize,
}

impl<'a> Row<'a> {
    fn text(self, argument: usize) -> &'a str {
        match self.arguments.get(argument) {
            Some(ColumnarValue::Scalar(value)) => value.try_as_str().flatten().unwrap_or_default(),
            Some(ColumnarValue::Array(column)) => text_at(column, self.index),
            None => "",
        }
    }

    fn count(self, argument: usize) -> usize {
        let count = match self.arguments.get(argument) {
            Some(ColumnarValue::Scalar(ScalarValue::Int64(count))) => *count,
            Some(ColumnarValue::Array(column)) if column.is_valid(self.index) => {
                column.as_primitive_opt::<Int64Type>().map(|counts| counts.value(self.index))
            }
            _ => None,
        };
        count.map_or(0, |count| usize::try_from(count.max(0)).unwrap_or(usize::MAX))
    }
}

fn text_at(column: &dyn Array, row: usize) -> &str {
    match column.data_type() {
        _ if column.is_null(row) => "",
        DataType::Utf8 => column.as_string::<i32>().value(row),
        DataType::LargeUtf8 => column.as_string::<i64>().value(row),
        DataType::Utf8View => column.as_string_view().value(row),
        DataType::Dictionary(..) => {
            let dictionary = column.as_any_dictionary();
            let key =
                ScalarValue::try_from_array(dictionary.keys(), row).and_then(|key| key.cast_to(&DataType::UInt64));
            if let Ok(ScalarValue::UInt64(Some(key))) = key { text_at(dictionary.values(), key as usize) } else { "" }
        }
        _ => "",
    }
}
