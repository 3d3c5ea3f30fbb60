//! How a contract's types are held in Arrow.

use std::sync::Arc;

use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, Schema, SchemaRef, TimeUnit};

use crate::contract::{self, Contract, FieldType};

pub const UTC: &str = "UTC";

pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

/// Degrees on WGS 84. A missing position is a null struct.
pub fn point_fields() -> Fields {
    Fields::from(vec![Field::new("lon", DataType::Float64, true), Field::new("lat", DataType::Float64, true)])
}

pub fn point_type() -> DataType {
    DataType::Struct(point_fields())
}

/// A reference table's geometry, as GeoJSON text. The struct keeps it apart from plain text.
pub fn shape_fields() -> Fields {
    Fields::from(vec![Field::new("geojson", DataType::Utf8, true)])
}

pub fn shape_type() -> DataType {
    DataType::Struct(shape_fields())
}

/// The key of the metadata that marks a table's text column as [`Digits`](crate::table::ColumnType::Digits).
const DIGITS: &str = "citypro.digits";

pub fn digits_field(name: &str) -> Field {
    Field::new(name, DataType::Utf8, true).with_metadata([(DIGITS.to_owned(), "true".to_owned())])
}

pub fn is_digits(field: &Field) -> bool {
    field.metadata().contains_key(DIGITS)
}

impl contract::Field {
    pub fn data_type(&self) -> DataType {
        match self.kind {
            FieldType::Text => DataType::Utf8,
            FieldType::Int => DataType::Int64,
            FieldType::Float => DataType::Float64,
            FieldType::Decimal => DataType::Decimal128(DECIMAL128_MAX_PRECISION, self.scale().cast_signed()),
            FieldType::Bool => DataType::Boolean,
            FieldType::Timestamp => timestamp_type(),
            FieldType::Point => point_type(),
        }
    }
}

impl Contract {
    /// Every column is nullable, so that rows stored before a field was added still fit.
    pub fn schema(&self) -> SchemaRef {
        let fields = self.fields.iter().map(|field| Field::new(&field.name, field.data_type(), true));
        Arc::new(Schema::new(fields.collect::<Fields>()))
    }
}
