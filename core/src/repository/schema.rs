//! The columns of a feed's files: the contract's, and then the platform's.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use citypro_model::Contract;
use citypro_model::schema::timestamp_type;
use citypro_model::time::MICROS_PER_SECOND;

pub const DAY: i64 = 86_400 * MICROS_PER_SECOND;

pub fn stored_schema(contract: &Contract) -> SchemaRef {
    let added = [
        ("_origin", DataType::Utf8),
        ("_sequence", DataType::UInt64),
        ("_late", DataType::Boolean),
        ("_change", DataType::Utf8),
        ("_received_at", timestamp_type()),
        ("_load", DataType::UInt64),
        ("_moved", DataType::Boolean),
        // Null in files of format 1.
        ("_backfill", DataType::Boolean),
    ];
    let added = added.map(|(name, kind)| Arc::new(Field::new(name, kind, true)));
    Arc::new(Schema::new(contract.schema().fields().iter().cloned().chain(added).collect::<Vec<_>>()))
}

pub fn received_at(rows: &RecordBatch) -> anyhow::Result<&TimestampMicrosecondArray> {
    Ok(rows.column_by_name("_received_at").context("stored rows lack `_received_at`")?.as_primitive())
}
