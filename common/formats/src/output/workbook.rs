//! Rows as an Excel workbook. Text is written as text, so nothing in it is ever a formula.

use std::io;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet, XlsxError};

use super::plain_rows;

/// A spreadsheet would round a number with more.
const MOST_DIGITS: usize = 15;
const LONGEST_SHEET_NAME: usize = 31;

#[derive(Default)]
pub struct WorkbookWriter {
    sheets: Vec<Worksheet>,
    next_row: u32,
}

impl WorkbookWriter {
    /// Starts a sheet, with `notes` above its header.
    pub fn add_sheet(&mut self, name: &str, schema: &Schema, notes: &[String]) -> io::Result<()> {
        let (mut sheet, bold) = (Worksheet::new(), Format::new().set_bold());
        let name: String = name.chars().take(LONGEST_SHEET_NAME).collect();
        if !self.sheets.iter().any(|other| other.name().eq_ignore_ascii_case(&name)) {
            // With a name that Excel refuses, the sheet is numbered.
            sheet.set_name(name).ok();
        }
        self.next_row = 0;
        for note in notes {
            sheet.write_string_with_format(self.next_row, 0, note, &bold).map_err(unfit)?;
            self.next_row += 1;
        }
        for (column, field) in (0..).zip(schema.fields()) {
            sheet.write_string_with_format(self.next_row, column, field.name(), &bold).map_err(unfit)?;
            sheet.set_column_width(column, field.name().len().clamp(20, 60) as f64).map_err(unfit)?;
        }
        self.next_row += 1;
        sheet.set_freeze_panes(self.next_row, 0).map_err(unfit)?;
        self.sheets.push(sheet);
        Ok(())
    }

    /// Adds rows to the latest sheet.
    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let sheet = self.sheets.last_mut().ok_or_else(|| io::Error::other("the workbook has no sheet"))?;
        let formats = ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "yyyy-mm-dd hh:mm:ss.000"]
            .map(|pattern| Format::new().set_num_format(pattern));
        for cells in plain_rows(batch)? {
            for ((column, cell), field) in (0..).zip(cells).zip(batch.schema_ref().fields()) {
                let (Some(text), row) = (cell, self.next_row) else { continue };
                let written = match typed(&text, field.data_type()) {
                    Some(Typed::Number(number)) => sheet.write_number(row, column, number),
                    Some(Typed::Truth(truth)) => sheet.write_boolean(row, column, truth),
                    Some(Typed::Time(time, precision)) => {
                        sheet.write_datetime_with_format(row, column, time, &formats[precision as usize])
                    }
                    None => sheet.write_string(row, column, text),
                };
                written.map_err(unfit)?;
            }
            self.next_row += 1;
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        let mut workbook = Workbook::new();
        self.sheets.into_iter().for_each(|sheet| workbook.push_worksheet(sheet));
        workbook.save_to_buffer().map_err(unfit)
    }
}

enum Typed {
    Number(f64),
    Truth(bool),
    Time(ExcelDateTime, Precision),
}

/// A spreadsheet shows nothing finer than milliseconds.
enum Precision {
    Day,
    Second,
    Millisecond,
}

/// Nothing for what only text keeps whole.
fn typed(text: &str, kind: &DataType) -> Option<Typed> {
    match kind {
        DataType::Boolean => text.parse().ok().map(Typed::Truth),
        DataType::Date32 => Some(Typed::Time(ExcelDateTime::parse_from_str(text).ok()?, Precision::Day)),
        // A spreadsheet has no zones, so it gets what the city's clocks showed.
        DataType::Timestamp(..) => {
            let has_fraction = text.get(19..20) == Some(".");
            let (end, precision) = if has_fraction { (23, Precision::Millisecond) } else { (19, Precision::Second) };
            Some(Typed::Time(ExcelDateTime::parse_from_str(text.get(..end)?).ok()?, precision))
        }
        kind if kind.is_floating()
            || (kind.is_numeric() && text.bytes().filter(u8::is_ascii_digit).count() <= MOST_DIGITS) =>
        {
            text.parse().ok().map(Typed::Number)
        }
        _ => None,
    }
}

fn unfit(error: XlsxError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("the rows do not fit a workbook; export CSV instead ({error})"))
}
