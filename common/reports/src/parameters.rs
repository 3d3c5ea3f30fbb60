//! A parameter's value, read as a contract would read a cell of its type.

use arrow::array::{Array, AsArray};
use arrow::datatypes::Float64Type;
use chrono_tz::Tz;
use citypro_formats::{StreamReader, plain_rows};
use citypro_model::Contract;
use citypro_model::api::ReportParameter;
use citypro_model::contract::{Field, FieldType};
use citypro_sql::Argument;

/// Empty text is a null.
pub fn read(parameter: &ReportParameter, text: &str, zone: Tz) -> Result<Argument, String> {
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
    let chunk = chunk.map_err(|cause| format!("parameter `{}`: {cause}", parameter.name))?;
    if let Some(refusal) = chunk.refused.first() {
        return Err(format!("parameter {}", refusal.reason));
    }
    if let Some(points) = chunk.rows.column(0).as_struct_opt() {
        let [lon, lat] = [0, 1].map(|axis| points.column(axis).as_primitive::<Float64Type>().iter().next().flatten());
        let point = lon.zip(lat).filter(|_| points.null_count() == 0);
        return Ok(point.map_or(Argument::Untyped(None), |(lon, lat)| Argument::Point { lon, lat }));
    }
    let cells = plain_rows(&chunk.rows).map_err(|cause| cause.to_string())?;
    Ok(Argument::Typed(kind, cells.into_iter().flatten().next().flatten()))
}
