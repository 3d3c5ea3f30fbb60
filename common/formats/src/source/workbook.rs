//! Excel and OpenDocument workbooks.

use std::io::{self, Cursor, Read};

use bytes::Bytes;
use calamine::{Data, DataType, Range, Reader, Sheets};
use flate2::bufread::DeflateDecoder;

use super::header::{self, Header};
use super::{Layout, Source, Wanted};
use crate::error::FormatError;
use crate::limits::{MAX_HEADER_ROW, MAX_SHEET_CELLS, MAX_UNPACKED_PART_BYTES};
use crate::record::{Record, Row, Spelling};

struct Sheet {
    cells: Range<Data>,
    next_row: usize,
    header: Header,
}

/// Opens the sheet whose header has most of the wanted columns. Among equals it is the first that holds a table.
pub(super) fn open(bytes: Bytes, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
    if unpacks_beyond(&bytes, MAX_UNPACKED_PART_BYTES as u64) {
        return Err(FormatError::new(SheetError::TooLarge));
    }
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|_| {
        FormatError::new("this is a workbook or a ZIP archive that is damaged, cut short or locked, or another kind of document; save it again")
    })?;
    let mut best: Option<(_, Sheet, Record)> = None;
    for name in workbook.sheet_names() {
        let cells = load(&mut workbook, &name).map_err(|cause| FormatError::new(format!("sheet {name:?}: {cause}")))?;
        let mut sheet = Sheet { cells, next_row: 0, header: Header::default() };
        let mut record = Record::default();
        let rows = std::iter::from_fn(|| sheet.next_filled_row(&mut record).then(|| record.clone()));
        let mut rows: Vec<Record> = rows.take(MAX_HEADER_ROW).collect();
        let (header_row, fit) = header::find(&rows, wanted);
        let merit = (fit.wanted_names, fit.usual_width > 1 && rows.len() > 1);
        if !rows.is_empty() && best.as_ref().is_none_or(|(best_merit, ..)| merit > *best_merit) {
            best = Some((merit, sheet, rows.swap_remove(header_row)));
        }
    }
    let (_, mut sheet, header_row) = best.ok_or_else(|| FormatError::new("every sheet of this workbook is empty"))?;
    (sheet.header, sheet.next_row) = if wanted.has_header {
        (Header::bind(&header_row, wanted)?, header_row.line as usize + 1 - sheet.first_line())
    } else {
        (Header::by_position(header_row.width(), wanted)?, 0)
    };
    Ok(Box::new(sheet))
}

/// The library holds shared strings whole, and an archive may state false sizes, so each entry is unpacked to nowhere.
fn unpacks_beyond(archive: &[u8], mut allowance: u64) -> bool {
    for start in memchr::memmem::find_iter(archive, b"PK\x03\x04") {
        let Some((header, rest)) = archive[start..].split_first_chunk::<30>() else { break };
        // The entry's name and its extra field lie between the header and the data.
        let length = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let mut entry = DeflateDecoder::new(rest.get(length(26) + length(28)..).unwrap_or_default());
        // An entry that is damaged, or not packed, is the library's to judge.
        io::copy(&mut entry.by_ref().take(allowance + 1), &mut io::sink()).ok();
        let Some(left) = allowance.checked_sub(entry.total_out().max(entry.total_in())) else { return true };
        allowance = left;
    }
    false
}

#[derive(Debug, thiserror::Error)]
enum SheetError {
    #[error(transparent)]
    Unreadable(Box<dyn std::error::Error>),
    #[error("it unpacks to more than the limit of {} MiB; save it as CSV", MAX_UNPACKED_PART_BYTES >> 20)]
    TooLarge,
    #[error("it spans more than {MAX_SHEET_CELLS} cells; save it as CSV")]
    TooManyCells,
}

fn unreadable(cause: impl Into<Box<dyn std::error::Error>>) -> SheetError {
    SheetError::Unreadable(cause.into())
}

fn load(workbook: &mut Sheets<Cursor<Bytes>>, name: &str) -> Result<Range<Data>, SheetError> {
    let Sheets::Xlsx(workbook) = workbook else {
        return workbook.worksheet_range(name).map_err(unreadable);
    };
    // The library's own loader fills the whole rectangle, which one stray cell far away can make enormous.
    let mut reader = match workbook.worksheet_cells_reader(name) {
        Err(calamine::XlsxError::NotAWorksheet(_)) => return Ok(Range::empty()),
        other => other.map_err(unreadable)?,
    };
    let (mut cells, mut height, mut width, mut text_bytes) = (Vec::new(), 0, 0, 0);
    while let Some(cell) = reader.next_cell().map_err(unreadable)? {
        let (row, column) = cell.get_position();
        let value = Data::from(cell.get_value().clone());
        // Each cell has its own copy of a shared string.
        text_bytes += value.get_string().map_or(0, str::len);
        if text_bytes > MAX_UNPACKED_PART_BYTES {
            return Err(SheetError::TooLarge);
        }
        if value != Data::Empty {
            (height, width) = (height.max(row as usize + 1), width.max(column as usize + 1));
            cells.push(calamine::Cell::new((row, column), value));
        }
        if height.saturating_mul(width).max(cells.len()) > MAX_SHEET_CELLS {
            return Err(SheetError::TooManyCells);
        }
    }
    Range::from_sparse(cells).map_err(unreadable)
}

impl Sheet {
    /// The number that a spreadsheet shows beside the first row in use.
    fn first_line(&self) -> usize {
        self.cells.start().map_or(1, |(row, _)| row as usize + 1)
    }

    fn next_filled_row(&mut self, record: &mut Record) -> bool {
        while self.next_row < self.cells.height() {
            let cells: Vec<_> = self.cells[self.next_row].iter().map(spell).collect();
            let raw: Vec<&str> = cells.iter().map(|(text, _)| text.as_str()).collect();
            record.start((self.first_line() + self.next_row) as u64, &raw.join("\t"));
            cells.iter().for_each(|(text, spelling)| record.push(text, *spelling));
            self.next_row += 1;
            if !record.is_blank() && !self.header.is_repeated_by(record) {
                return true;
            }
        }
        false
    }
}

impl Source for Sheet {
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        Ok(self.next_filled_row(record))
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Table(&self.header)
    }
}

fn spell(cell: &Data) -> (String, Spelling) {
    let typed = match cell {
        Data::String(text) => return (text.clone(), Spelling::Written),
        // A spreadsheet shows 15 digits. The rest are the noise of binary fractions.
        Data::Float(number) if number.fract() != 0.0 => format!("{number:.14e}").parse().unwrap_or(*number).to_string(),
        Data::DateTime(moment) => match moment.as_datetime() {
            Some(time) if moment.as_f64() < 1.0 => time.time().to_string(),
            Some(time) if moment.is_datetime() && moment.as_f64().fract() == 0.0 => time.date().to_string(),
            Some(time) if moment.is_datetime() => time.to_string(),
            _ => moment.as_f64().to_string(),
        },
        other => other.to_string(),
    };
    (typed, Spelling::Typed)
}
