//! From Arrow columns to values.

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, IntervalMonthDayNanoArray,
    StringArray, StringViewArray,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;
use citypro_model::schema::point_type;
use citypro_sql::places::is_shape;

use super::Value;
use super::ranked::is_ranked;
use super::value::{INT_RANK, TEXT_END, TEXT_RANK};

/// The type in which a column of `data_type` flows between operators, if it can. Every other function here relies on
/// being given only such types.
pub fn storable(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Boolean | Date32 | Decimal128(..) => data_type.clone(),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Null | Utf8 | Utf8View | LargeUtf8 => Utf8,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Duration(_) => Duration(TimeUnit::Microsecond),
        Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Dictionary(_, values) => return storable(values),
        Struct(fields) if is_ranked(fields) => data_type.clone(),
        _ if data_type.is_integer() => Int64,
        _ if data_type.is_floating() => Float64,
        _ if *data_type == point_type() => point_type(),
        _ if is_shape(data_type) => Struct(vec![Field::new("geojson", Utf8View, true)].into()),
        _ => return None,
    })
}

/// Casts without loss, or fails.
pub fn conform(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    if column.data_type() == data_type {
        return Ok(column.clone());
    }
    cast_with_options(column, data_type, &CastOptions { safe: false, ..CastOptions::default() })
}

/// A column whose type has been looked at once, for reading cell by cell.
pub struct Cells {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Bool(BooleanArray),
    Int(Int64Array),
    Float(Float64Array),
    Decimal(Decimal128Array),
    Interval(IntervalMonthDayNanoArray),
    Text(StringArray),
    Shape(StringViewArray),
    Point(Float64Array, Float64Array),
    Ranked(Box<[Cells; 2]>),
}

impl Cells {
    pub fn new(column: &ArrayRef) -> Self {
        let values = match column.data_type() {
            DataType::Boolean => Values::Bool(column.as_boolean().clone()),
            DataType::Float64 => Values::Float(column.as_primitive().clone()),
            DataType::Decimal128(..) => Values::Decimal(column.as_primitive().clone()),
            DataType::Interval(_) => Values::Interval(column.as_primitive().clone()),
            DataType::Utf8 => Values::Text(column.as_string().clone()),
            DataType::Struct(fields) if is_ranked(fields) => {
                Values::Ranked(Box::new([0, 1].map(|member| Self::new(column.as_struct().column(member)))))
            }
            DataType::Struct(_) => match column.as_struct().columns() {
                [lon, lat] => Values::Point(lon.as_primitive().clone(), lat.as_primitive().clone()),
                members => Values::Shape(members[0].as_string_view().clone()),
            },
            _ => {
                let integers = cast(column, &DataType::Int64).expect("the other storable types are integers");
                Values::Int(integers.as_primitive().clone())
            }
        };
        Self { nulls: column.nulls().cloned(), values }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn nulls(&self) -> Option<&NullBuffer> {
        self.nulls.as_ref()
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Value {
        match &self.values {
            _ if self.is_null(row) => Value::Null,
            Values::Int(values) => Value::Int(values.values()[row]),
            Values::Float(values) => Value::Float(values.values()[row]),
            _ => self.present_value(row),
        }
    }

    /// As [`Self::value`], into a place that holds a null.
    #[inline(always)]
    pub fn read_into(&self, row: usize, place: &mut Value) {
        match &self.values {
            _ if self.is_null(row) => {}
            Values::Int(values) => *place = Value::Int(values.values()[row]),
            Values::Float(values) => *place = Value::Float(values.values()[row]),
            _ => *place = self.present_value(row),
        }
    }

    fn present_value(&self, row: usize) -> Value {
        match &self.values {
            Values::Bool(values) => Value::Bool(values.value(row)),
            Values::Int(values) => Value::Int(values.value(row)),
            Values::Float(values) => Value::Float(values.value(row)),
            Values::Decimal(values) => Value::wide(values.value(row)),
            Values::Interval(values) => {
                let IntervalMonthDayNano { months, days, nanoseconds } = values.value(row);
                Value::Wide(i64::from(months) << 32 | i64::from(days.cast_unsigned()), nanoseconds.cast_unsigned())
            }
            Values::Text(values) => Value::Text(values.value(row).into()),
            Values::Shape(values) => Value::Text(values.value(row).into()),
            Values::Point(lons, lats) => Value::Point(lons.value(row), lats.value(row)),
            // A row with no rank is left out, as any aggregate leaves out a null.
            Values::Ranked(members) if members[1].is_null(row) => Value::Null,
            Values::Ranked(members) => Value::Ranked((members[0].value(row), members[1].value(row)).into()),
        }
    }

    /// How many rows, from `row` on, are known to have its value. Only whole numbers and times are compared.
    pub fn run_from(&self, row: usize) -> usize {
        match (&self.values, &self.nulls) {
            (Values::Int(values), None) => run_length(&values.values()[row..]),
            (Values::Int(values), _) => {
                (row..values.len()).take_while(|other| self.value(*other) == self.value(row)).count()
            }
            _ => 1,
        }
    }

    #[inline]
    pub fn write_key(&self, row: usize, key: &mut Vec<u8>) {
        match &self.values {
            Values::Text(values) if !self.is_null(row) => Value::write_text_key(values.value(row), key),
            _ => self.value(row).write_key(key),
        }
    }

    /// As [`Self::write_key`] for every row, with the offsets of the keys, if the column is one that allows it quickly.
    pub(super) fn keys(&self) -> Option<(Vec<u8>, Vec<usize>)> {
        match &self.values {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.null_count() > 0) => None,
            Values::Int(values) => {
                let mut keys = vec![[INT_RANK; 9]; values.len()];
                keys.iter_mut()
                    .zip(values.values())
                    .for_each(|(key, value)| key[1..].copy_from_slice(&value.to_le_bytes()));
                Some((keys.into_flattened(), (0..values.len() + 1).map(|row| row * 9).collect()))
            }
            Values::Text(values) => Some(text_keys(values.value_data(), values.value_offsets())),
            _ => None,
        }
    }
}

/// How many values, from the first on, are equal to it.
pub fn run_length(values: &[i64]) -> usize {
    values.iter().take_while(|value| **value == values[0]).count()
}

fn text_keys(texts: &[u8], offsets: &[i32]) -> (Vec<u8>, Vec<usize>) {
    /// A copy of a fixed length is one instruction, where any other is a call. The next key overwrites its excess.
    const SHORT: usize = 16;
    let key_offsets: Vec<usize> =
        offsets.iter().enumerate().map(|(row, offset)| (offset - offsets[0]) as usize + 2 * row).collect();
    let mut keys = vec![0; key_offsets[offsets.len() - 1] + SHORT];
    for (bounds, start) in offsets.windows(2).zip(&key_offsets) {
        let (text, length, key) = (&texts[bounds[0] as usize..], (bounds[1] - bounds[0]) as usize, &mut keys[*start..]);
        match text.first_chunk::<SHORT>() {
            Some(with_excess) if length <= SHORT => key[1..=SHORT].copy_from_slice(with_excess),
            _ => key[1..=length].copy_from_slice(&text[..length]),
        }
        (key[0], key[length + 1]) = (TEXT_RANK, TEXT_END);
    }
    (keys, key_offsets)
}
