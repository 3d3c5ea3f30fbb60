//! Batches back out as text.

mod geojson;
mod json;
mod workbook;

use std::borrow::Cow;
use std::io::{self, Write};
use std::str::FromStr;

use arrow::array::RecordBatch;

pub use self::geojson::GeoJsonWriter;
use self::json::Speller;
pub use self::json::{cell_texts, json_arrays, json_rows};
pub use self::workbook::WorkbookWriter;

/// A table's columns are sized for this many rows at a time, so that it is never held whole.
const TABLE_PAGE_ROWS: usize = 1000;
const TABLE_CELL_CHARACTERS: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    /// One JSON object a line.
    Jsonl,
    /// CSV with a header, safe to open in a spreadsheet.
    Csv,
    /// Aligned columns for a person to read. Long cells are cut.
    Table,
    /// Only the number of rows.
    Count,
}

#[derive(Debug, thiserror::Error)]
#[error("the formats are jsonl, csv, table and count")]
pub struct UnknownOutputFormat;

impl FromStr for OutputFormat {
    type Err = UnknownOutputFormat;

    fn from_str(name: &str) -> Result<Self, UnknownOutputFormat> {
        match name.to_ascii_lowercase().as_str() {
            "jsonl" => Ok(Self::Jsonl),
            "csv" => Ok(Self::Csv),
            "table" => Ok(Self::Table),
            "count" => Ok(Self::Count),
            _ => Err(UnknownOutputFormat),
        }
    }
}

/// Writes batches as they come. When the columns change, CSV and tables leave a blank line and start a new header.
pub struct RowWriter<W: Write> {
    out: W,
    format: OutputFormat,
    rows: u64,
    names: Option<Vec<String>>,
    page: Vec<Vec<String>>,
    is_number: Vec<bool>,
    has_printed_page: bool,
}

impl<W: Write> RowWriter<W> {
    pub fn new(out: W, format: OutputFormat) -> Self {
        Self { out, format, rows: 0, names: None, page: Vec::new(), is_number: Vec::new(), has_printed_page: false }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.rows += batch.num_rows() as u64;
        match self.format {
            OutputFormat::Jsonl => self.write_jsonl(batch),
            OutputFormat::Csv => self.write_csv(batch),
            OutputFormat::Table => self.write_table(batch),
            OutputFormat::Count => Ok(()),
        }
    }

    /// Writes whatever is held back, and gives the number of rows.
    pub fn finish(mut self) -> io::Result<u64> {
        match self.format {
            OutputFormat::Count => writeln!(self.out, "{}", self.rows)?,
            OutputFormat::Table => self.print_page()?,
            OutputFormat::Jsonl | OutputFormat::Csv => {}
        }
        self.out.flush()?;
        Ok(self.rows)
    }

    fn write_jsonl(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let speller = Speller::of_members(batch.schema_ref().fields(), batch.columns()).map_err(io::Error::other)?;
        let mut lines = String::new();
        for row in 0..batch.num_rows() {
            speller.write_json(row, &mut lines);
            lines.push('\n');
        }
        self.out.write_all(lines.as_bytes())
    }

    fn write_csv(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let (names, spellers) = columns_of(batch)?;
        let is_new_table = self.names.as_ref() != Some(&names);
        if is_new_table && self.names.is_some() {
            if batch.num_rows() == 0 {
                return Ok(());
            }
            writeln!(self.out)?;
        }
        let mut csv = csv::Writer::from_writer(&mut self.out);
        if is_new_table {
            csv.write_record(names.iter().map(|name| inert_in_a_spreadsheet(name).into_owned()))?;
            self.names = Some(names);
        }
        let mut cell = String::new();
        for row in 0..batch.num_rows() {
            for speller in &spellers {
                cell.clear();
                speller.write_plain(row, &mut cell);
                let cell = if speller.is_text() { inert_in_a_spreadsheet(&cell) } else { Cow::Borrowed(&*cell) };
                csv.write_field(cell.as_bytes())?;
            }
            csv.write_record(None::<&[u8]>)?;
        }
        csv.flush()
    }

    fn write_table(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let (names, spellers) = columns_of(batch)?;
        for row in 0..batch.num_rows() {
            if self.page.len() == TABLE_PAGE_ROWS || self.names.as_ref() != Some(&names) {
                self.print_page()?;
                self.names = Some(names.clone());
                self.is_number = spellers.iter().map(Speller::is_number).collect();
            }
            let cells = spellers.iter().map(|speller| {
                let mut cell = String::new();
                speller.write_plain(row, &mut cell);
                inert_in_a_terminal(&cell)
            });
            self.page.push(cells.collect());
        }
        Ok(())
    }

    fn print_page(&mut self) -> io::Result<()> {
        let Some(names) = self.names.as_ref().filter(|_| !self.page.is_empty()) else { return Ok(()) };
        if std::mem::replace(&mut self.has_printed_page, true) {
            writeln!(self.out)?;
        }
        let names: Vec<String> = names.iter().map(|name| inert_in_a_terminal(name)).collect();
        let width_of = |column: usize| self.page.iter().chain([&names]).map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..names.len()).filter_map(width_of).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        for row in [names, rule].into_iter().chain(self.page.drain(..)) {
            let padded = row.iter().zip(&widths).zip(&self.is_number).map(|((cell, &width), &is_number)| {
                if is_number { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
            });
            writeln!(self.out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Each row's cells as a person reads them, with nothing for a null.
pub fn plain_rows(batch: &RecordBatch) -> io::Result<Vec<Vec<Option<String>>>> {
    let (_, spellers) = columns_of(batch)?;
    let cell = |speller: &Speller, row| {
        let mut cell = String::new();
        speller.write_plain(row, &mut cell);
        (!speller.is_null(row)).then_some(cell)
    };
    Ok((0..batch.num_rows()).map(|row| spellers.iter().map(|speller| cell(speller, row)).collect()).collect())
}

fn columns_of(batch: &RecordBatch) -> io::Result<(Vec<String>, Vec<Speller>)> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
    let spellers = batch.columns().iter().map(Speller::new).collect::<Result<_, _>>().map_err(io::Error::other)?;
    Ok((names, spellers))
}

/// A spreadsheet runs a cell that opens like a formula, unless an apostrophe comes first. A signed number, such as a
/// phone number, can do no harm and stays exact.
fn inert_in_a_spreadsheet(text: &str) -> Cow<'_, str> {
    let is_plain_number = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit() || b" .,".contains(&byte));
    let opens_formula = text.starts_with(['=', '@', '\t', '\r'])
        || text.strip_prefix(['+', '-']).is_some_and(|rest| !is_plain_number(rest));
    if opens_formula { format!("'{text}").into() } else { text.into() }
}

/// A provider's text must not move the cursor or recolour the screen.
fn inert_in_a_terminal(text: &str) -> String {
    let mut shown = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == TABLE_CELL_CHARACTERS => return shown + "…",
            control if control.is_control() => shown.extend(control.escape_default()),
            other => shown.push(other),
        }
    }
    shown
}
