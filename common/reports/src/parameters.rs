//! A parameter's value, read as a contract would read a cell of its type.

use arrow::array::{Array, AsArray};
use arrow::datatypes::Float64Type;
use chrono_tz::Tz;
use citypro_formats::{FormatError, StreamReader, plain_rows};
use citypro_model::Contract;
use citypro_model::api::ReportParameter;
use citypro_model::contract::{Field, FieldType};
use citypro_sql::Argument;

/// It is for whoever gave the values.
#[derive(Debug, thiserror::Error)]
pub enum ParameterError {
    #[error("the report has no parameter {name:?}{hint}")]
    Unknown { name: String, hint: String },
    #[error("the report needs the parameter `{0}`")]
    Missing(String),
    #[error("parameter `{name}`: {cause}")]
    Unreadable { name: String, cause: FormatError },
    #[error("parameter {reason}")]
    Invalid { reason: String },
    #[error(transparent)]
    Unwritable(std::io::Error),
}

/// Empty text is a null.
pub fn read(parameter: &ReportParameter, text: &str, zone: Tz) -> Result<Argument, ParameterError> {
    let kind = match parameter.kind {
        FieldType::Text => return Ok(Argument::Untyped(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))),
        FieldType::Int => "BIGINT",
        FieldType::Float => "DOUBLE",
        FieldType::Decimal => "DECIMAL(38, 9)",
        FieldType::Bool => "BOOLEAN",
        FieldType::Timestamp => "TIMESTAMP",
        FieldType::Point => "",
    };
    let contract =
        Contract { timezone: Some(zone), ..Contract::new("", vec![Field::new(&parameter.name, parameter.kind)]) };
    let line = format!("{}\n", serde_json::json!({ &parameter.name: text }));
    let chunk = StreamReader::unordered(&contract).and_then(|mut reader| reader.push(line.as_bytes()));
    let chunk = chunk.map_err(|cause| ParameterError::Unreadable { name: parameter.name.clone(), cause })?;
    if let Some(refusal) = chunk.refused.first() {
        return Err(ParameterError::Invalid { reason: refusal.reason.clone() });
    }
    if let Some(points) = chunk.rows.column(0).as_struct_opt() {
        let [lon, lat] = [0, 1].map(|axis| points.column(axis).as_primitive::<Float64Type>().iter().next().flatten());
        let point = lon.zip(lat).filter(|_| points.null_count() == 0);
        return Ok(point.map_or(Argument::Untyped(None), |(lon, lat)| Argument::Point { lon, lat }));
    }
    let cells = plain_rows(&chunk.rows).map_err(ParameterError::Unwritable)?;
    Ok(Argument::Typed(kind, cells.into_iter().flatten().next().flatten()))
}
