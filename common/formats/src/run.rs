//! Consecutive rows, one to a line, whose cells can be read where they lie.
//!
//! A run is read by the column, which is several times quicker than a [`Record`](crate::record::Record) at a time. It
//! only ever holds rows that are accepted: any other row ends it, and is read as a record.

use std::ops::Range;

use crate::record::{Row, Spelling, unpadded};

/// Where a cell lies in a run's text.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// What a format finds in the text. It is kept between runs for its allocations.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    /// The cells of each row in turn.
    pub cells: Vec<Span>,
    /// Where each row's line end is over.
    pub ends: Vec<usize>,
    pub width: usize,
    /// Whether a cell outside quotes is [`Spelling::Typed`].
    pub has_types: bool,
}

impl Outline {
    pub fn start(&mut self, width: usize, has_types: bool) {
        self.cells.clear();
        self.ends.clear();
        (self.width, self.has_types) = (width, has_types);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    text: &'a str,
    outline: &'a Outline,
    first_line: u64,
    rows: usize,
}

impl<'a> Run<'a> {
    /// The outline's rows, up to the first that is not UTF-8.
    pub fn new(bytes: &'a [u8], outline: &'a Outline, first_line: u64) -> Self {
        let bytes = &bytes[..outline.ends.last().copied().unwrap_or(0)];
        let text =
            std::str::from_utf8(bytes).unwrap_or_else(|_| bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
        Self { text, outline, first_line, rows: outline.ends.partition_point(|end| *end <= text.len()) }
    }

    pub fn first(self, rows: usize) -> Self {
        Self { rows: rows.min(self.rows), ..self }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn lines(&self) -> Range<u64> {
        self.first_line..self.first_line + self.rows as u64
    }

    /// The bytes that its rows take.
    pub fn length(&self) -> usize {
        self.rows.checked_sub(1).map_or(0, |last| self.outline.ends[last])
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    #[inline]
    pub fn row(&'a self, row: usize) -> RunRow<'a> {
        RunRow { run: self, cells: &self.outline.cells[row * self.outline.width..][..self.outline.width] }
    }

    /// One cell of each row from `first_row` on, with any padding. There are none if the rows lack that cell.
    #[inline]
    pub fn column(&self, cell: usize, first_row: usize) -> impl ExactSizeIterator<Item = Span> + use<'a> {
        let width = self.outline.width;
        let cells = if cell < width { &self.outline.cells[..self.rows * width] } else { &[] };
        cells.get(first_row * width..).unwrap_or_default().chunks_exact(width.max(1)).map(move |row| row[cell])
    }

    #[inline]
    pub fn spelling(&self, cell: Span) -> Spelling {
        let is_bare = || cell.range().start.checked_sub(1).is_some_and(|before| self.text.as_bytes()[before] != b'"');
        if self.outline.has_types && is_bare() { Spelling::Typed } else { Spelling::Written }
    }
}

pub(crate) struct RunRow<'a> {
    run: &'a Run<'a>,
    cells: &'a [Span],
}

impl Row for RunRow<'_> {
    fn width(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", |cell| unpadded(&self.run.text[cell.range()]))
    }

    fn spelling(&self, index: usize) -> Spelling {
        self.cells.get(index).map_or(Spelling::Written, |cell| self.run.spelling(*cell))
    }
}

/// Is offered a run, and says how many of its rows, from the first, it has taken.
pub(crate) type TakeRun<'a> = &'a mut dyn FnMut(Run) -> usize;
