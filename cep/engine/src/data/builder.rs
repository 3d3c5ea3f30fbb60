//! From values back to Arrow columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, IntervalMonthDayNanoBuilder,
    StringBuilder, StringViewBuilder, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, IntervalMonthDayNano};
use citypro_model::schema::point_fields;
use citypro_sql::places::is_shape;

use super::ranked::is_ranked;
use super::{Batch, Origins, Value};
use crate::memory;

/// Copies of anything shorter take little more than their rows do.
const LONG_TEXT_BYTES: usize = 128;

pub struct ColumnBuilder {
    values: Values,
    data_type: DataType,
}

enum Values {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal(Decimal128Builder),
    Interval(IntervalMonthDayNanoBuilder),
    Text(StringBuilder),
    Shape(StringViewBuilder, Fields),
    Point(Float64Builder, Float64Builder),
    Ranked(Box<[ColumnBuilder; 2]>, Fields),
}

impl ColumnBuilder {
    pub fn new(data_type: &DataType, rows: usize) -> Self {
        let floats = || Float64Builder::with_capacity(rows);
        let values = match data_type {
            DataType::Boolean => Values::Bool(BooleanBuilder::with_capacity(rows)),
            DataType::Float64 => Values::Float(floats()),
            DataType::Utf8 => Values::Text(StringBuilder::with_capacity(rows, 0)),
            DataType::Decimal128(..) => {
                Values::Decimal(Decimal128Builder::with_capacity(rows).with_data_type(data_type.clone()))
            }
            DataType::Interval(_) => Values::Interval(IntervalMonthDayNanoBuilder::with_capacity(rows)),
            DataType::Struct(fields) if is_ranked(fields) => Values::Ranked(
                Box::new([0, 1].map(|member| Self::new(fields[member].data_type(), rows))),
                fields.clone(),
            ),
            DataType::Struct(fields) if is_shape(data_type) => {
                Values::Shape(StringViewBuilder::with_capacity(rows), fields.clone())
            }
            DataType::Struct(_) => Values::Point(floats(), floats()),
            _ => Values::Int(Int64Builder::with_capacity(rows)),
        };
        Self { values, data_type: data_type.clone() }
    }

    #[inline]
    pub fn push(&mut self, value: &Value) {
        match &mut self.values {
            Values::Int(values) => values.append_option(value.as_int()),
            Values::Float(values) => values.append_option(value.as_float()),
            _ => self.push_other(value),
        }
    }

    fn push_other(&mut self, value: &Value) {
        let interval =
            |parts: i128| IntervalMonthDayNano::new((parts >> 96) as i32, (parts >> 64) as i32, parts as i64);
        if let Some(text) = value.as_text().filter(|text| text.len() >= LONG_TEXT_BYTES) {
            memory::need(text.len());
        }
        match &mut self.values {
            Values::Int(_) | Values::Float(_) => self.push(value),
            Values::Bool(values) => values.append_option(value.as_bool()),
            Values::Decimal(values) => values.append_option(value.as_wide()),
            Values::Interval(values) => values.append_option(value.as_wide().map(interval)),
            Values::Text(values) => values.append_option(value.as_text()),
            Values::Shape(values, _) => values.append_option(value.as_text()),
            Values::Point(lons, lats) => {
                let (lon, lat) = value.as_point().unzip();
                lons.append_option(lon);
                lats.append_option(lat);
            }
            Values::Ranked(members, _) => {
                let pair = if let Value::Ranked(pair) = value { pair } else { &(Value::Null, Value::Null) };
                members[0].push(&pair.0);
                members[1].push(&pair.1);
            }
        }
    }

    /// Leaves it empty.
    pub fn finish(&mut self) -> ArrayRef {
        let of_members = |fields, members: Vec<ArrayRef>| -> ArrayRef {
            let nulls = members[0].nulls().cloned();
            Arc::new(StructArray::new(fields, members, nulls))
        };
        match &mut self.values {
            Values::Bool(values) => Arc::new(values.finish()),
            Values::Int(values) => {
                cast(&values.finish(), &self.data_type).expect("the other storable types are integers")
            }
            Values::Float(values) => Arc::new(values.finish()),
            Values::Decimal(values) => Arc::new(values.finish()),
            Values::Interval(values) => Arc::new(values.finish()),
            Values::Text(values) => Arc::new(values.finish()),
            Values::Shape(values, fields) => of_members(fields.clone(), vec![Arc::new(values.finish())]),
            Values::Point(lons, lats) => {
                of_members(point_fields(), vec![Arc::new(lons.finish()), Arc::new(lats.finish())])
            }
            Values::Ranked(members, fields) => {
                Arc::new(StructArray::new(fields.clone(), members.iter_mut().map(Self::finish).collect(), None))
            }
        }
    }
}

pub fn to_array<'a>(data_type: &DataType, values: impl Iterator<Item = &'a Value>) -> ArrayRef {
    let mut column = ColumnBuilder::new(data_type, values.size_hint().0);
    values.for_each(|value| column.push(value));
    column.finish()
}

/// Gathers an operator's results. Each needs a push to every list.
pub struct BatchBuilder {
    pub columns: Vec<ColumnBuilder>,
    pub times: Vec<i64>,
    pub origins: Origins,
}

impl BatchBuilder {
    pub fn new(types: &[DataType]) -> Self {
        let columns = types.iter().map(|data_type| ColumnBuilder::new(data_type, 0)).collect();
        Self { columns, times: Vec::new(), origins: Origins::default() }
    }

    /// The rows so far, if there are any. It is left empty.
    pub fn take(&mut self) -> Option<Batch> {
        (!self.times.is_empty()).then(|| Batch {
            columns: self.columns.iter_mut().map(ColumnBuilder::finish).collect(),
            times: std::mem::take(&mut self.times),
            origins: std::mem::take(&mut self.origins),
        })
    }
}
