//! Checks records against a contract, and gathers those that pass into Arrow columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, RecordBatch, StringBuilder, StructArray,
    TimestampMicrosecondBuilder,
};
use arrow::datatypes::SchemaRef;
use citypro_model::contract::{Field, FieldType};
use citypro_model::{Contract, schema};

use crate::cell::conventions::Conventions;
use crate::error::FormatError;
use crate::field::{FieldReader, Value};
use crate::limits::{CHUNK_BYTES, CHUNK_ROWS};
use crate::record::Record;
use crate::source::{Layout, Wanted};

/// A run of an input's rows. Each of them is either in `rows` or in `refused`.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// In the contract's schema and the input's order.
    pub rows: RecordBatch,
    /// The line on which each of `rows` starts. In a format that has no lines, its row number.
    pub lines: Vec<u64>,
    pub refused: Vec<Refusal>,
    /// Accepted times that fell in an hour that occurs twice.
    pub ambiguous_times: u64,
    /// Optional columns that the input lacks. A file's last chunk has them, as only its end can tell.
    pub warnings: Vec<String>,
}

/// A row that broke its contract.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub line: u64,
    /// The contract's field, unless the fault is in the row as a whole.
    pub field: Option<String>,
    /// A clause that names the provider's column and its value.
    pub reason: String,
    /// The row as it arrived, up to [`MAX_RAW_BYTES`](crate::limits::MAX_RAW_BYTES).
    pub raw: String,
    /// The header line of a table's row, with which `raw` can be read again.
    pub header: Option<String>,
}

/// A number of rows, accepted or refused, and the bytes that they took.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub rows: usize,
    pub bytes: usize,
}

pub(crate) struct RowBuilder {
    pub wanted: Wanted,
    pub conventions: Conventions,
    /// Whether a row says anything of the time of the next.
    pub is_in_order: bool,
    schema: SchemaRef,
    fields: Vec<FieldReader>,
    is_bound: bool,
    /// A row's values wait here until all have passed, since a builder cannot take one back.
    values: Vec<Value>,
    columns: Vec<ColumnBuilder>,
    lines: Vec<u64>,
    refused: Vec<Refusal>,
    ambiguous_times: u64,
    bytes: usize,
}

impl RowBuilder {
    pub fn new(contract: &Contract, previous_time: Option<i64>, row_limit: usize) -> Result<Self, FormatError> {
        let mut wanted =
            Wanted { columns: Vec::new(), required: Vec::new(), has_header: contract.has_header(), row_limit };
        let mut fields = Vec::new();
        for field in &contract.fields {
            let required = contract.is_required(field);
            let mut reader = FieldReader::new(field, required, contract.timezone(), wanted.columns.len())
                .map_err(|cause| FormatError::new(format!("field `{}`: {cause}", field.name)))?;
            reader.previous_time = previous_time;
            fields.push(reader);
            wanted.columns.extend(field.columns());
            wanted.required.resize(wanted.columns.len(), required || contract.key.contains(&field.name));
        }
        Ok(Self {
            wanted,
            conventions: Conventions::default(),
            is_in_order: true,
            schema: contract.schema(),
            fields,
            is_bound: false,
            values: Vec::new(),
            columns: contract.fields.iter().map(ColumnBuilder::new).collect(),
            lines: Vec::new(),
            refused: Vec::new(),
            ambiguous_times: 0,
            bytes: 0,
        })
    }

    /// Reads every field of `record`, so that each casts its votes, and gives the first fault.
    pub fn parse(&mut self, record: &Record, layout: Layout) -> Result<(), Refusal> {
        let refusal = |field, reason| {
            let header = if let Layout::Table(header) = layout { header.raw.clone() } else { None };
            Refusal { line: record.line, field, reason, raw: record.raw().to_owned(), header }
        };
        if let Some(damage) = &record.damage {
            return Err(refusal(None, damage.clone()));
        }
        if !std::mem::replace(&mut self.is_bound, true) {
            self.fields.iter_mut().for_each(|field| field.bind(layout));
        }
        self.values.clear();
        let mut outcome = Ok(());
        for reader in &mut self.fields {
            match reader.read(record, &mut self.conventions) {
                Ok(value) => self.values.push(value),
                Err(reason) if outcome.is_ok() => outcome = Err(refusal(Some(reader.field.name.clone()), reason)),
                Err(_) => {}
            }
        }
        outcome
    }

    /// Adds `record` to the chunk, given what [`parse`](Self::parse) has just said of it.
    pub fn commit(&mut self, record: &Record, outcome: Result<(), Refusal>) {
        self.bytes += record.length();
        if let Err(refusal) = outcome {
            return self.refused.push(refusal);
        }
        for ((&value, column), reader) in self.values.iter().zip(&mut self.columns).zip(&mut self.fields) {
            column.append(value, record);
            if let Value::Time(instant) = value {
                reader.previous_time = Some(instant.micros).filter(|_| self.is_in_order);
                self.ambiguous_times += u64::from(instant.occurred_twice);
            }
        }
        self.lines.push(record.line);
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.refused.is_empty()
    }

    pub fn size(&self) -> Size {
        Size { rows: self.lines.len() + self.refused.len(), bytes: self.bytes }
    }

    pub fn is_full(&self) -> bool {
        self.size().rows >= CHUNK_ROWS || self.bytes >= CHUNK_BYTES
    }

    pub fn take_chunk(&mut self, warnings: Vec<String>) -> Result<Chunk, FormatError> {
        self.bytes = 0;
        let columns = self.columns.iter_mut().map(ColumnBuilder::finish).collect();
        Ok(Chunk {
            rows: RecordBatch::try_new(self.schema.clone(), columns)?,
            lines: std::mem::take(&mut self.lines),
            refused: std::mem::take(&mut self.refused),
            ambiguous_times: std::mem::take(&mut self.ambiguous_times),
            warnings,
        })
    }
}

enum ColumnBuilder {
    Text(StringBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal(Decimal128Builder),
    Bool(BooleanBuilder),
    Time(TimestampMicrosecondBuilder),
    Point(Float64Builder, Float64Builder),
}

impl ColumnBuilder {
    fn new(field: &Field) -> Self {
        match field.kind {
            FieldType::Text => Self::Text(StringBuilder::new()),
            FieldType::Int => Self::Int(Int64Builder::new()),
            FieldType::Float => Self::Float(Float64Builder::new()),
            FieldType::Decimal => Self::Decimal(Decimal128Builder::new().with_data_type(field.data_type())),
            FieldType::Bool => Self::Bool(BooleanBuilder::new()),
            FieldType::Timestamp => Self::Time(TimestampMicrosecondBuilder::new().with_data_type(field.data_type())),
            FieldType::Point => Self::Point(Float64Builder::new(), Float64Builder::new()),
        }
    }

    fn append(&mut self, value: Value, record: &Record) {
        match (self, value) {
            (Self::Text(column), Value::Text(cell)) => column.append_value(record.cell(cell)),
            (Self::Int(column), Value::Int(number)) => column.append_value(number),
            (Self::Float(column), Value::Float(number)) => column.append_value(number),
            (Self::Decimal(column), Value::Decimal(number)) => column.append_value(number),
            (Self::Bool(column), Value::Bool(truth)) => column.append_value(truth),
            (Self::Time(column), Value::Time(instant)) => column.append_value(instant.micros),
            (Self::Point(lons, lats), Value::Point((lon, lat))) => {
                lons.append_value(lon);
                lats.append_value(lat);
            }
            (column, _) => column.append_null(),
        }
    }

    fn append_null(&mut self) {
        match self {
            Self::Text(column) => column.append_null(),
            Self::Int(column) => column.append_null(),
            Self::Float(column) => column.append_null(),
            Self::Decimal(column) => column.append_null(),
            Self::Bool(column) => column.append_null(),
            Self::Time(column) => column.append_null(),
            Self::Point(lons, lats) => {
                lons.append_null();
                lats.append_null();
            }
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Text(column) => Arc::new(column.finish()),
            Self::Int(column) => Arc::new(column.finish()),
            Self::Float(column) => Arc::new(column.finish()),
            Self::Decimal(column) => Arc::new(column.finish()),
            Self::Bool(column) => Arc::new(column.finish()),
            Self::Time(column) => Arc::new(column.finish()),
            Self::Point(lons, lats) => {
                let coordinates: Vec<ArrayRef> = vec![Arc::new(lons.finish()), Arc::new(lats.finish())];
                let nulls = coordinates[0].nulls().cloned();
                Arc::new(StructArray::new(schema::point_fields(), coordinates, nulls))
            }
        }
    }
}
