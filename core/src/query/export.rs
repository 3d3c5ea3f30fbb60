//! An answer as JSON, or as a file.

use std::io;

use arrow::datatypes::DataType;
use citypro_formats::{GeoJsonWriter, OutputFormat, RowWriter, WorkbookWriter};
use citypro_model::api::{QueryColumn, QueryFormat, QueryReply};
use citypro_model::{RawJson, schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::answer::Answer;
use crate::error::{Error, Result};

pub struct ExportFile {
    /// A checked name.
    pub stem: String,
    pub extension: &'static str,
    pub bytes: Vec<u8>,
    /// How it is not whole.
    pub notices: Vec<String>,
}

pub fn reply_of(answer: &Answer) -> Result<QueryReply> {
    let fields = answer.schema.fields().iter();
    let columns = fields.map(|field| QueryColumn { name: field.name().clone(), kind: type_name(field.data_type()) });
    let mut rows = Vec::new();
    for batch in &answer.batches {
        rows.extend(citypro_formats::json_arrays(batch).map_err(Error::invalid)?.into_iter().map(RawJson));
    }
    Ok(QueryReply {
        columns: columns.collect(),
        rows,
        truncated: !answer.notices.is_empty(),
        notices: answer.notices.clone(),
    })
}

/// As a contract would say it, where it can.
pub fn type_name(kind: &DataType) -> String {
    let name = match kind {
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => "text",
        DataType::Boolean => "bool",
        DataType::Timestamp(_, None) => "local_timestamp",
        DataType::Timestamp(..) => "timestamp",
        DataType::Date32 | DataType::Date64 => "date",
        kind if kind.is_integer() => "int",
        kind if kind.is_floating() => "float",
        kind if kind.is_numeric() => "decimal",
        kind if *kind == schema::point_type() => "point",
        kind if *kind == schema::shape_type() => "shape",
        other => return other.to_string().to_lowercase(),
    };
    name.to_owned()
}

pub fn write(answer: &Answer, format: QueryFormat) -> Result<ExportFile> {
    let (extension, bytes) = match format {
        QueryFormat::Json => ("json", serde_json::to_vec(&reply_of(answer)?).map_err(io::Error::from)),
        QueryFormat::Csv => ("csv", csv(answer)),
        QueryFormat::Xlsx => ("xlsx", workbook(answer)),
        QueryFormat::Geojson => ("geojson", geojson(answer)),
        QueryFormat::Parquet => ("parquet", parquet(answer).map_err(io::Error::other)),
    };
    Ok(ExportFile {
        stem: "query".into(),
        extension,
        bytes: bytes.map_err(Error::invalid)?,
        notices: answer.notices.clone(),
    })
}

fn csv(answer: &Answer) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = RowWriter::new(&mut bytes, OutputFormat::Csv);
    writer.write(&arrow::array::RecordBatch::new_empty(answer.schema.clone()))?;
    answer.batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish().map(|_| bytes)
}

fn workbook(answer: &Answer) -> io::Result<Vec<u8>> {
    let mut writer = WorkbookWriter::default();
    writer.add_sheet("Query", &answer.schema, &answer.notices)?;
    answer.batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()
}

fn geojson(answer: &Answer) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = GeoJsonWriter::new(&mut bytes, &answer.schema)?;
    answer.batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish().map(|()| bytes)
}

fn parquet(answer: &Answer) -> parquet::errors::Result<Vec<u8>> {
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), answer.schema.clone(), Some(properties))?;
    answer.batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.into_inner()
}
