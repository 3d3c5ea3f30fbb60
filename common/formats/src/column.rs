//! One field's values, on their way to an Arrow column. Unlike Arrow's builders, these can take rows back.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, Decimal128Array, Float64Array, Int64Array, StringArray, StructArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use citypro_model::contract::{Field, FieldType};
use citypro_model::schema;

use crate::field::Value;
use crate::record::Row;

pub(crate) struct ColumnBuilder {
    pub values: Values,
    data_type: DataType,
    /// In ascending order. Each has a stand-in among the values.
    null_rows: Vec<usize>,
}

pub(crate) enum Values {
    Text(Texts),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    Bool(Vec<bool>),
    Time(Vec<i64>),
    Point(Vec<f64>, Vec<f64>),
}

pub(crate) struct Texts {
    bytes: Vec<u8>,
    /// One more than there are texts.
    offsets: Vec<i32>,
}

impl Texts {
    /// Adds a part of `source`.
    #[inline]
    pub fn push(&mut self, source: &[u8], part: Range<usize>) {
        /// A copy of a fixed length is one instruction, where any other is a call.
        const SHORT: usize = 16;
        let end = self.bytes.len() + part.len();
        match source[part.start..].first_chunk::<SHORT>() {
            Some(with_excess) if part.len() <= SHORT => {
                self.bytes.extend_from_slice(with_excess);
                self.bytes.truncate(end);
            }
            _ => self.bytes.extend_from_slice(&source[part]),
        }
        self.offsets.push(end as i32);
    }
}

impl ColumnBuilder {
    pub fn new(field: &Field) -> Self {
        let values = match field.kind {
            FieldType::Text => Values::Text(Texts { bytes: Vec::new(), offsets: vec![0] }),
            FieldType::Int => Values::Int(Vec::new()),
            FieldType::Float => Values::Float(Vec::new()),
            FieldType::Decimal => Values::Decimal(Vec::new()),
            FieldType::Bool => Values::Bool(Vec::new()),
            FieldType::Timestamp => Values::Time(Vec::new()),
            FieldType::Point => Values::Point(Vec::new(), Vec::new()),
        };
        Self { values, data_type: field.data_type(), null_rows: Vec::new() }
    }

    fn rows(&self) -> usize {
        match &self.values {
            Values::Text(texts) => texts.offsets.len() - 1,
            Values::Int(values) | Values::Time(values) => values.len(),
            Values::Float(values) | Values::Point(values, _) => values.len(),
            Values::Decimal(values) => values.len(),
            Values::Bool(values) => values.len(),
        }
    }

    pub fn append(&mut self, value: Value, row: &impl Row) {
        match (&mut self.values, value) {
            (Values::Text(texts), Value::Text(cell)) => {
                let text = row.cell(cell);
                texts.push(text.as_bytes(), 0..text.len());
            }
            (Values::Int(values), Value::Int(number)) => values.push(number),
            (Values::Float(values), Value::Float(number)) => values.push(number),
            (Values::Decimal(values), Value::Decimal(number)) => values.push(number),
            (Values::Bool(values), Value::Bool(truth)) => values.push(truth),
            (Values::Time(values), Value::Time(instant)) => values.push(instant.micros),
            (Values::Point(lons, lats), Value::Point((lon, lat))) => {
                lons.push(lon);
                lats.push(lat);
            }
            _ => {
                self.null_rows.push(self.rows());
                self.resize(self.rows() + 1);
            }
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.null_rows.truncate(self.null_rows.partition_point(|row| *row < rows));
        self.resize(rows.min(self.rows()));
    }

    fn resize(&mut self, rows: usize) {
        match &mut self.values {
            Values::Text(Texts { bytes, offsets }) => {
                offsets.resize(rows + 1, bytes.len() as i32);
                bytes.truncate(offsets[rows] as usize);
            }
            Values::Int(values) | Values::Time(values) => values.resize(rows, 0),
            Values::Float(values) => values.resize(rows, 0.0),
            Values::Decimal(values) => values.resize(rows, 0),
            Values::Bool(values) => values.resize(rows, false),
            Values::Point(lons, lats) => [lons, lats].into_iter().for_each(|axis| axis.resize(rows, 0.0)),
        }
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let (nulls, data_type) = (self.take_nulls(), self.data_type.clone());
        Ok(match &mut self.values {
            Values::Text(Texts { bytes, offsets }) => {
                let finished = OffsetBuffer::new(take(offsets).into());
                offsets.push(0);
                Arc::new(StringArray::try_new(finished, take(bytes).into(), nulls)?)
            }
            Values::Int(values) => Arc::new(Int64Array::try_new(take(values).into(), nulls)?),
            Values::Float(values) => Arc::new(Float64Array::try_new(take(values).into(), nulls)?),
            Values::Decimal(values) => {
                Arc::new(Decimal128Array::try_new(take(values).into(), nulls)?.with_data_type(data_type))
            }
            Values::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Time(values) => {
                Arc::new(TimestampMicrosecondArray::try_new(take(values).into(), nulls)?.with_data_type(data_type))
            }
            Values::Point(lons, lats) => {
                let axis = |values| Float64Array::try_new(take::<f64>(values).into(), nulls.clone());
                let axes: Vec<ArrayRef> = vec![Arc::new(axis(lons)?), Arc::new(axis(lats)?)];
                Arc::new(StructArray::try_new(schema::point_fields(), axes, nulls)?)
            }
        })
    }

    fn take_nulls(&mut self) -> Option<NullBuffer> {
        if self.null_rows.is_empty() {
            return None;
        }
        let mut validity = BooleanBufferBuilder::new(self.rows());
        validity.append_n(self.rows(), true);
        self.null_rows.drain(..).for_each(|row| validity.set_bit(row, false));
        Some(validity.finish().into())
    }
}

/// Leaves room for a little more than there was, since the next chunk is likely to be as long.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 16))
}
