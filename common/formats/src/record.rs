//! One row of any format, as cells of text in a buffer that is used again for the next row.

use std::ops::Range;

use crate::limits::MAX_RAW_BYTES;

/// Who spelled a cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Spelling {
    /// A person or a locale: its decimal mark and date order are the file's.
    #[default]
    Written,
    /// A format with types of its own: a number has a decimal point, and a time is ISO 8601.
    Typed,
}

/// A row's cells, wherever they are held.
pub(crate) trait Row {
    fn width(&self) -> usize;

    /// A cell without its padding. One that the row lacks is empty.
    fn cell(&self, index: usize) -> &str;

    fn spelling(&self, index: usize) -> Spelling;

    fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.width()).map(|index| self.cell(index))
    }
}

#[inline]
pub(crate) fn unpadded(cell: &str) -> &str {
    if is_unpadded(cell.as_bytes()) {
        return cell;
    }
    cell.trim_matches(|character: char| character.is_whitespace() || character == '\0')
}

/// Whether its first and last bytes alone show that a cell is neither empty nor padded.
#[inline]
pub(crate) fn is_unpadded(cell: &[u8]) -> bool {
    cell.first().zip(cell.last()).is_some_and(|(first, last)| first.is_ascii_graphic() && last.is_ascii_graphic())
}

#[derive(Debug, Clone, Default)]
struct Cell {
    span: Range<usize>,
    spelling: Spelling,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Record {
    pub line: u64,
    /// Why the row could not be split into cells.
    pub damage: Option<String>,
    /// The bytes of a row that is not UTF-8.
    pub undecoded: Option<Box<[u8]>>,
    /// It is the first row of another table, whose columns may lie in another order.
    pub opens_table: bool,
    /// The row as it arrived, followed by any cells that had to be unescaped.
    text: String,
    raw_length: usize,
    cells: Vec<Cell>,
}

impl Row for Record {
    fn width(&self) -> usize {
        self.cells.len()
    }

    fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", |cell| unpadded(&self.text[cell.span.clone()]))
    }

    fn spelling(&self, index: usize) -> Spelling {
        self.cells.get(index).map_or(Spelling::Written, |cell| cell.spelling)
    }
}

impl Record {
    pub fn start(&mut self, line: u64, raw: &str) {
        self.line = line;
        self.damage = None;
        self.undecoded = None;
        self.opens_table = false;
        self.text.clear();
        self.text.push_str(raw);
        self.raw_length = raw.len();
        self.cells.clear();
    }

    pub fn start_damaged(&mut self, line: u64, raw: &[u8], damage: impl Into<String>) {
        self.start(line, &String::from_utf8_lossy(&raw[..raw.len().min(MAX_RAW_BYTES)]));
        self.damage = Some(damage.into());
    }

    /// Adds a cell that is a part of the raw row.
    pub fn push_span(&mut self, span: Range<usize>) {
        self.cells.push(Cell { span, spelling: Spelling::Written });
    }

    pub fn push(&mut self, text: &str, spelling: Spelling) {
        self.set(self.cells.len(), text, spelling);
    }

    pub fn set(&mut self, index: usize, text: &str, spelling: Spelling) {
        if self.cells.len() <= index {
            self.cells.resize_with(index + 1, Cell::default);
        }
        let start = self.text.len();
        self.text.push_str(text);
        self.cells[index] = Cell { span: start..self.text.len(), spelling };
    }

    /// The number of cells up to the last one that holds anything.
    pub fn filled_width(&self) -> usize {
        (0..self.width()).rfind(|&index| !self.cell(index).is_empty()).map_or(0, |index| index + 1)
    }

    /// Whether only some cells open with a space, as where a sentence was split at its comma.
    pub fn is_unevenly_spaced(&self) -> bool {
        let texts = || {
            self.cells.iter().skip(1).map(|cell| &self.text[cell.span.clone()]).filter(|text| !text.trim().is_empty())
        };
        texts().any(|text| text.starts_with(' ')) && !texts().all(|text| text.starts_with(' '))
    }

    /// Whether it was split only at marks that a space follows, and has no quoted cell.
    pub fn is_split_prose(&self) -> bool {
        let follows_mark =
            |cell: &Cell| cell.span.start > 0 && matches!(self.text.as_bytes()[cell.span.start - 1], b',' | b';');
        let is_spaced = |cell: &Cell| follows_mark(cell) && self.text[cell.span.clone()].starts_with(' ');
        self.filled_width() > 1 && !self.text.trim_start().starts_with('"') && self.cells.iter().skip(1).all(is_spaced)
    }

    /// Makes the raw row its one cell.
    pub fn join_cells(&mut self) {
        self.cells.clear();
        self.push_span(0..self.raw_length);
    }

    pub fn is_blank(&self) -> bool {
        self.damage.is_none() && self.cells().all(str::is_empty)
    }

    /// The bytes that the row took.
    pub fn length(&self) -> usize {
        self.raw_length
    }

    pub fn raw(&self) -> &str {
        &self.text[..self.text.floor_char_boundary(self.raw_length.min(MAX_RAW_BYTES))]
    }
}
