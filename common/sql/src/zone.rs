//! Times in the city's zone. An instant is the same in any zone; the zone in its type decides its hour and its day.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use chrono_tz::Tz;

pub fn time_type(zone: Tz) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.name().into()))
}

pub fn schema_in(schema: &Schema, zone: Tz) -> SchemaRef {
    let in_zone = |field: &Arc<Field>| match field.data_type() {
        DataType::Timestamp(..) => Arc::new(Field::clone(field).with_data_type(time_type(zone))),
        _ => field.clone(),
    };
    Arc::new(Schema::new(schema.fields().iter().map(in_zone).collect::<Vec<_>>()))
}

pub fn rows_in(rows: &RecordBatch, zone: Tz) -> Result<RecordBatch, ArrowError> {
    cast_to(rows, &schema_in(rows.schema_ref(), zone))
}

/// Takes the columns in order.
pub fn cast_to(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strictly));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
}
