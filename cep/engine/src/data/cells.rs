//! Between Arrow columns and values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, IntervalMonthDayNanoArray,
    StringArray, StringViewArray, StructArray,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;
use citypro_model::schema::{UTC, point_fields, point_type};
use citypro_sql::places::is_shape;

use super::{Batch, Value};

/// The type in which a column of `data_type` flows between operators, if it can. Every other function here relies on
/// being given only such types.
pub fn storable(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Boolean | Date32 | Decimal128(..) => data_type.clone(),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Null | Utf8 | Utf8View | LargeUtf8 => Utf8,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, Some(zone.clone().unwrap_or_else(|| UTC.into()))),
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Duration(_) => Duration(TimeUnit::Microsecond),
        Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Dictionary(_, values) => return storable(values),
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
}

impl Cells {
    pub fn new(column: &ArrayRef) -> Self {
        let values = match column.data_type() {
            DataType::Boolean => Values::Bool(column.as_boolean().clone()),
            DataType::Float64 => Values::Float(column.as_primitive().clone()),
            DataType::Decimal128(..) => Values::Decimal(column.as_primitive().clone()),
            DataType::Interval(_) => Values::Interval(column.as_primitive().clone()),
            DataType::Utf8 => Values::Text(column.as_string().clone()),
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

    #[inline]
    pub fn is_true(&self, row: usize) -> bool {
        matches!(&self.values, Values::Bool(values) if values.value(row)) && !self.is_null(row)
    }

    #[inline]
    pub fn value(&self, row: usize) -> Value {
        if self.is_null(row) {
            return Value::Null;
        }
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
        }
    }

    #[inline]
    pub fn write_key(&self, row: usize, key: &mut Vec<u8>) {
        match &self.values {
            Values::Text(values) if !self.is_null(row) => Value::write_text_key(values.value(row), key),
            _ => self.value(row).write_key(key),
        }
    }
}

/// Reads the columns by which state is kept, as one string of bytes for each row.
pub struct Keys {
    columns: Vec<Cells>,
    key: Vec<u8>,
}

impl Keys {
    pub fn new(batch: &Batch, columns: &[usize]) -> Self {
        Self { columns: columns.iter().map(|column| batch.cells(*column)).collect(), key: Vec::new() }
    }

    /// Nulls are equal to one another, as in `GROUP BY`.
    #[inline]
    pub fn of(&mut self, row: usize) -> &[u8] {
        self.key.clear();
        for column in &self.columns {
            column.write_key(row, &mut self.key);
        }
        &self.key
    }

    /// A null is equal to nothing, as in a join.
    pub fn unless_null(&mut self, row: usize) -> Option<&[u8]> {
        if self.columns.iter().any(|column| column.is_null(row)) { None } else { Some(self.of(row)) }
    }

    pub fn values(&self, row: usize) -> Vec<Value> {
        self.columns.iter().map(|column| column.value(row)).collect()
    }
}

pub fn to_array<'a>(data_type: &DataType, values: impl Iterator<Item = &'a Value>) -> ArrayRef {
    match data_type {
        DataType::Boolean => Arc::new(values.map(Value::as_bool).collect::<BooleanArray>()),
        DataType::Float64 => Arc::new(values.map(Value::as_float).collect::<Float64Array>()),
        DataType::Utf8 => Arc::new(values.map(Value::as_text).collect::<StringArray>()),
        DataType::Decimal128(..) => {
            Arc::new(values.map(Value::as_wide).collect::<Decimal128Array>().with_data_type(data_type.clone()))
        }
        DataType::Interval(_) => {
            let interval =
                |parts: i128| IntervalMonthDayNano::new((parts >> 96) as i32, (parts >> 64) as i32, parts as i64);
            Arc::new(values.map(|value| value.as_wide().map(interval)).collect::<IntervalMonthDayNanoArray>())
        }
        DataType::Struct(fields) if is_shape(data_type) => {
            let texts = values.map(Value::as_text).collect::<StringViewArray>();
            let nulls = texts.nulls().cloned();
            Arc::new(StructArray::new(fields.clone(), vec![Arc::new(texts)], nulls))
        }
        DataType::Struct(_) => {
            let (lons, lats): (Vec<_>, Vec<_>) = values.map(|value| value.as_point().unzip()).unzip();
            let (lons, lats) = (Float64Array::from(lons), Float64Array::from(lats));
            let nulls = lons.nulls().cloned();
            Arc::new(StructArray::new(point_fields(), vec![Arc::new(lons), Arc::new(lats)], nulls))
        }
        _ => {
            let integers = values.map(Value::as_int).collect::<Int64Array>();
            cast(&integers, data_type).expect("the other storable types are integers")
        }
    }
}
