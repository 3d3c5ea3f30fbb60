//! Reference tables: lists and zones that rules look rows up in.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StructArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema};
use citypro_model::contract::{self, DecimalMark, FieldType};
use citypro_model::table::{ColumnType, ColumnTypes};
use citypro_model::{Contract, name, schema};

use crate::cell::is_null_word;
use crate::crs::REPROJECT;
use crate::error::{FormatError, quoted};
use crate::geojson::{self, GEOMETRY};
use crate::infer::{Purpose, infer};
use crate::limits::MAX_TABLE_ROW_BYTES;
use crate::reader::FileReader;
use crate::rows::Refusal;
use crate::source::{NOT_TEXT, Origin};

/// Reads a new table, inferring its types. `geometry` is a point if every one is, and a shape otherwise.
pub fn read_table(path: &Path) -> Result<RecordBatch, FormatError> {
    read_table_as(path, &Schema::empty(), &ColumnTypes::new())
}

/// Reads a table that replaces one with the `current` columns. Those keep their order, and their types unless others
/// are `stated`, so that no row can change what a rule means.
///
/// One bad row fails it: a watch list that quietly lacked a row would be worse than none.
pub fn read_table_as(path: &Path, current: &Schema, stated: &ColumnTypes) -> Result<RecordBatch, FormatError> {
    let name = path.display().to_string();
    // A table has no contract in which to state an encoding.
    let not_text = "this is not UTF-8 text; save it as UTF-8, which Excel calls \"CSV UTF-8\"";
    read_whole(&name, path, current, stated).map_err(|error| error.reworded(NOT_TEXT, not_text).in_input(&name))
}

pub fn column_types(table: &Schema) -> ColumnTypes {
    let type_of = |field: &Field| match field.data_type() {
        _ if schema::is_digits(field) => ColumnType::Digits,
        DataType::Int64 => ColumnType::Int,
        DataType::Float64 => ColumnType::Float,
        DataType::Boolean => ColumnType::Bool,
        DataType::Timestamp(..) => ColumnType::Timestamp,
        other if *other == schema::point_type() => ColumnType::Point,
        other if *other == schema::shape_type() => ColumnType::Shape,
        _ => ColumnType::Text,
    };
    table.fields().iter().map(|field| (field.name().clone(), type_of(field))).collect()
}

fn read_whole(name: &str, path: &Path, current: &Schema, stated: &ColumnTypes) -> Result<RecordBatch, FormatError> {
    let origin = Origin::held_file(path)?;
    let current_names = current.fields().iter().map(|field| field.name());
    let new_names = stated.keys().filter(|name| current.index_of(name).is_err());
    let known_names = Vec::from_iter(current_names.chain(new_names).map(String::as_str));
    let mut contract = infer(&origin, Purpose::Table, None, &known_names)?;
    if !contract.has_header() {
        name_columns_as(&mut contract, current)?;
    }
    let names = || contract.fields.iter().map(|field| field.name.as_str());
    if let Some(unknown) = stated.keys().find(|column| !names().any(|name| name == *column)) {
        let hint = name::did_you_mean(unknown, names());
        return Err(FormatError::new(format!("`types` names `{unknown}`, which is not one of its columns{hint}")));
    }
    let mut fixed = column_types(current);
    fixed.extend(stated.clone());
    contract.fields.sort_by_key(|field| current.index_of(&field.name).unwrap_or(usize::MAX));
    let inferred = contract.clone();
    let types = Vec::from_iter(contract.fields.iter_mut().map(|field| settle(field, fixed.get(&field.name).copied())));

    let (table, lines) = read_rows(name, &origin, &contract, &fixed)?;
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for ((field, column), kind) in contract.fields.iter().zip(table.columns()).zip(types) {
        let column = match kind {
            Some(ColumnType::Shape) => as_shapes(&field.name, column, &lines)?,
            Some(ColumnType::Digits) if has_local_numbers(column, &inferred, &field.name) => {
                let numbers = inferred.fields.iter().filter(|other| other.name == field.name).cloned().collect();
                let (numbers, _) = read_rows(name, &origin, &Contract { fields: numbers, ..inferred.clone() }, &fixed)?;
                as_digits(&cast(numbers.column(0), &DataType::Utf8)?)
            }
            Some(ColumnType::Digits) => as_digits(column),
            None if field.name == GEOMETRY && holds_shapes(column) => as_shapes(&field.name, column, &lines)?,
            _ => column.clone(),
        };
        fields.push(match kind {
            Some(ColumnType::Digits) => schema::digits_field(&field.name),
            _ => Field::new(&field.name, column.data_type().clone(), true),
        });
        columns.push(column);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

/// A list with no header can replace one of a single column. Among several, nothing shows which is which.
fn name_columns_as(contract: &mut Contract, current: &Schema) -> Result<(), FormatError> {
    let names = Vec::from_iter(current.fields().iter().map(|field| field.name().as_str()));
    match (&mut contract.fields[..], &names[..]) {
        ([field], [name]) => field.name = (*name).to_owned(),
        (fields, [name]) => {
            return Err(FormatError::new(format!(
                "its first line is {} values, not a header, and the table has one column; put each value on a line of \
                 its own, or if the whole line is one value, put `{name}` above it",
                fields.len()
            )));
        }
        (_, [] | ["column_1", ..]) => {}
        _ => {
            let cause = format!("its first line is data, not a header; put `{}` above it", names.join(","));
            return Err(FormatError::new(cause));
        }
    }
    Ok(())
}

/// With the line of each row.
fn read_rows(
    name: &str,
    origin: &Origin,
    contract: &Contract,
    fixed: &ColumnTypes,
) -> Result<(RecordBatch, Vec<u64>), FormatError> {
    let (mut batches, mut lines) = (Vec::new(), Vec::new());
    for chunk in FileReader::new(name, origin.clone(), contract, None, MAX_TABLE_ROW_BYTES)? {
        let chunk = chunk?;
        if let Some(refusal) = chunk.refused.first() {
            return Err(explain(refusal, fixed));
        }
        batches.push(chunk.rows);
        lines.extend(chunk.lines);
    }
    Ok((concat_batches(&contract.schema(), &batches)?, lines))
}

/// Whether a column is all numbers, and some are spelt as SQL cannot read them, such as `7,5` or `1,200`.
fn has_local_numbers(texts: &ArrayRef, inferred: &Contract, column: &str) -> bool {
    let is_local = |text: &str| text.parse::<f64>().is_err() && !is_null_word(text);
    inferred.fields.iter().any(|field| {
        field.name == column
            && matches!(field.kind, FieldType::Int | FieldType::Float)
            && (field.decimal_mark == Some(DecimalMark::Comma)
                || texts.as_string::<i32>().iter().flatten().any(is_local))
    })
}

/// `N/A` and the like are null among numbers, so they are among digits. Some exports write `1001` as `1001.0`.
fn as_digits(texts: &ArrayRef) -> ArrayRef {
    let values = texts.as_string::<i32>().iter().map(|text| {
        let text = text.filter(|text| !is_null_word(text))?;
        Some(text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(text))
    });
    Arc::new(StringArray::from_iter(values))
}

/// Has an inferred field read its cells as the column's type. Gives that type, unless the inference stands.
fn settle(field: &mut contract::Field, fixed: Option<ColumnType>) -> Option<ColumnType> {
    let wanted = fixed.or(match field.kind {
        // `1,200` is a quantity, and the next may be `7.5`.
        FieldType::Int if field.decimal_mark.is_some() => Some(ColumnType::Float),
        FieldType::Int => Some(ColumnType::Digits),
        _ => None,
    })?;
    let kind = match wanted {
        ColumnType::Text | ColumnType::Digits | ColumnType::Shape => FieldType::Text,
        ColumnType::Int => FieldType::Int,
        ColumnType::Float => FieldType::Float,
        ColumnType::Bool => FieldType::Bool,
        ColumnType::Timestamp => FieldType::Timestamp,
        ColumnType::Point => FieldType::Point,
    };
    let is_number = |kind| matches!(kind, FieldType::Int | FieldType::Float);
    if kind != field.kind {
        field.format = None;
        field.decimal_mark = field.decimal_mark.filter(|_| is_number(kind));
        field.kind = kind;
    }
    Some(wanted)
}

fn explain(refusal: &Refusal, fixed: &ColumnTypes) -> FormatError {
    let Some((column, kind)) = refusal.field.as_ref().and_then(|field| fixed.get_key_value(field)) else {
        return FormatError::at_line(refusal.line, &refusal.reason);
    };
    let wider = match kind {
        ColumnType::Int | ColumnType::Float => ColumnType::Digits,
        ColumnType::Point => ColumnType::Shape,
        _ => ColumnType::Text,
    };
    let cause = format!(
        "{}; the table's column `{column}` is of type {}. Mend the value, or change the type with `?types={column}:{wider}`, \
         or in the city file with `types = {{ {column} = \"{wider}\" }}`",
        refusal.reason,
        kind.name(),
        wider = wider.name(),
    );
    FormatError::at_line(refusal.line, cause)
}

/// An outline in XML that cannot be read comes as its markup.
fn holds_shapes(column: &ArrayRef) -> bool {
    column.as_string_opt::<i32>().is_some_and(|texts| {
        texts.null_count() == texts.len() || texts.iter().flatten().any(|text| text.starts_with(['{', '<']))
    })
}

/// A zone in metres would be saved, and would never contain anything.
fn as_shapes(name: &str, column: &ArrayRef, lines: &[u64]) -> Result<ArrayRef, FormatError> {
    // Some maps of the Pacific count longitude up to 360.
    let in_degrees = |(x, y): (f64, f64)| (x.abs() <= 360.0 && y.abs() <= 90.001).then_some((x, y));
    for (text, line) in column.as_string::<i32>().iter().zip(lines).filter_map(|(text, line)| Some((text?, *line))) {
        let mut geometry = serde_json::from_str(text).unwrap_or_default();
        let cause = if geojson::map_positions(&mut geometry, &Some).is_none() {
            format!("`{name}` is a column of shapes, so each value must be GeoJSON, and {} is not", quoted(text))
        } else if geojson::map_positions(&mut geometry, &in_degrees).is_none() {
            format!("`{name}` is not in degrees of longitude and latitude, in that order; {REPROJECT}")
        } else {
            continue;
        };
        return Err(FormatError::at_line(line, cause));
    }
    Ok(Arc::new(StructArray::new(schema::shape_fields(), vec![column.clone()], column.nulls().cloned())))
}
