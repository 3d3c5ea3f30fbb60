//! A database's rows as typed batches.
//!
//! Plain text is taken as it is stored, spaces and all, or the database could not look it up. Every other cell goes
//! through the reader that files use.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use citypro_formats::StreamReader;
use citypro_model::Contract;
use citypro_model::contract::{Column, Field, FieldType};
use futures::StreamExt;
use futures::stream::BoxStream;

use super::narrowing::is_stored_as_read;
use super::{Batches, Losses};
use crate::sources::{Cell, Row};

const BATCH_ROWS: usize = 1024;
/// Tells which rows the reader has accepted.
const ROW_NUMBER: &str = " row";

/// The name of a row's cell at this place. A contract that is given to [`decode`] reads from these.
pub fn cell_name(place: usize) -> String {
    format!("c{place}")
}

pub fn decode(
    rows: BoxStream<'static, anyhow::Result<Vec<Cell>>>,
    contract: &Contract,
    losses: &Losses,
) -> anyhow::Result<Batches> {
    let verbatim: Vec<Option<usize>> = contract.fields.iter().map(verbatim_place).collect();
    let parsed =
        contract.fields.iter().zip(&verbatim).filter(|(_, place)| place.is_none()).map(|(field, _)| field.clone());
    let numbered = Field { from: vec![Column::Name("n".into())], ..Field::new(ROW_NUMBER, FieldType::Int) };
    let mut reader = StreamReader::unordered(&Contract {
        fields: [numbered].into_iter().chain(parsed).collect(),
        ..contract.clone()
    })?;
    let (schema, losses) = (contract.schema(), losses.clone());

    let batches = rows.ready_chunks(BATCH_ROWS).map(move |rows| {
        let rows = rows.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        let line = |(number, cells): (usize, &Vec<Cell>)| {
            let cells = cells.iter().enumerate().filter(|(place, _)| !verbatim.contains(&Some(*place)));
            let cells = cells.map(|(place, cell)| (cell_name(place), cell.clone()));
            Row([("n".into(), Cell::Json(number.to_string()))].into_iter().chain(cells).collect()).to_json_line()
        };
        let chunk = reader.push(rows.iter().enumerate().map(line).collect::<String>().as_bytes())?;
        losses.count_refused(
            rows.len() - chunk.rows.num_rows(),
            chunk.refused.first().map(|refusal| refusal.reason.as_str()),
        );
        let accepted = chunk.rows.column(0).as_primitive::<Int64Type>().values();
        let mut parsed = chunk.rows.columns().iter().skip(1).cloned();
        let column = |place: &Option<usize>| match place {
            Some(place) => {
                let texts = accepted.iter().map(|row| rows[*row as usize].get(*place).and_then(Cell::text));
                Some(Arc::new(texts.collect::<StringArray>()) as ArrayRef)
            }
            None => parsed.next(),
        };
        Ok(RecordBatch::try_new(schema.clone(), verbatim.iter().filter_map(column).collect())?)
    });
    Ok(batches.boxed())
}

fn verbatim_place(field: &Field) -> Option<usize> {
    let [Column::Name(name)] = &field.from[..] else { return None };
    name.strip_prefix('c')?.parse().ok().filter(|_| field.kind == FieldType::Text && is_stored_as_read(field))
}
