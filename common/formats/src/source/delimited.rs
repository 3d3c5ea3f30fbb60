//! Splits CSV and its relatives into cells.
//!
//! The `csv` crates never fail: one unclosed quote makes them swallow the following rows into a cell. Here it refuses
//! its own line and no other.

use std::ops::Range;

use memchr::{memchr, memchr2, memchr3};

use super::lines::Pending;
use crate::record::{Record, Spelling};

pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Debug)]
pub(super) struct Splitter {
    delimiter: u8,
    cells: Vec<Found>,
}

#[derive(Debug)]
struct Found {
    span: Range<usize>,
    has_doubled_quotes: bool,
}

enum Stop {
    NeedsMore,
    UnclosedQuote,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, cells: Vec::new() }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Reads the next row into `record`, unless no whole row has arrived.
    pub fn next(&mut self, pending: &mut Pending, record: &mut Record) -> bool {
        pending.skip_while(|byte| matches!(byte, b'\n' | b'\r'));
        // Old DOS programs end a file with Ctrl-Z.
        if matches!(pending.unread(), [] | [0x1a]) {
            return false;
        }
        match self.find_cells(pending.unread(), pending.ended) {
            Ok(length) => {
                if let Some(row) = pending.start_record(length, record) {
                    self.fill(row, record);
                }
                pending.advance(length);
            }
            Err(Stop::NeedsMore) if pending.unread().len() <= pending.row_limit => return false,
            Err(Stop::NeedsMore) if pending.line_length().is_none() => {
                pending.refuse_line(record, pending.oversize_reason());
            }
            Err(_) => pending.refuse_line(record, "a cell opens with a quote that is never closed"),
        }
        true
    }

    fn fill(&self, row: &str, record: &mut Record) {
        for cell in &self.cells {
            if cell.has_doubled_quotes {
                record.push(&row[cell.span.clone()].replace("\"\"", "\""), Spelling::Written);
            } else {
                record.push_span(cell.span.clone());
            }
        }
    }

    /// Gives the length of the first row, without its line end.
    fn find_cells(&mut self, bytes: &[u8], ended: bool) -> Result<usize, Stop> {
        self.cells.clear();
        let mut start = 0;
        loop {
            let opening = after_spaces(bytes, start);
            let quoted = if bytes.get(opening) == Some(&b'"') { self.quoted(bytes, opening + 1, ended)? } else { None };
            let (cell, end) = quoted.unwrap_or_else(|| {
                let end = memchr3(self.delimiter, b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |at| start + at);
                (Found { span: start..end, has_doubled_quotes: false }, end)
            });
            self.cells.push(cell);
            match bytes.get(end) {
                Some(&byte) if byte == self.delimiter => start = end + 1,
                None if !ended => return Err(Stop::NeedsMore),
                _ => return Ok(end),
            }
        }
    }

    /// The quoted cell whose text begins at `start`, and where it ends. `None` if its quotes are only part of its
    /// text, as in `"Old" Harbour Road`.
    fn quoted(&self, bytes: &[u8], start: usize, ended: bool) -> Result<Option<(Found, usize)>, Stop> {
        let mut has_doubled_quotes = false;
        let mut from = start;
        loop {
            let Some(quote) = memchr(b'"', &bytes[from..]).map(|at| from + at) else {
                return Err(if ended { Stop::UnclosedQuote } else { Stop::NeedsMore });
            };
            if bytes.get(quote + 1) == Some(&b'"') {
                has_doubled_quotes = true;
                from = quote + 2;
                continue;
            }
            let end = after_spaces(bytes, quote + 1);
            if bytes.get(end).is_none_or(|&byte| byte == self.delimiter || byte == b'\n' || byte == b'\r') {
                return Ok(Some((Found { span: start..quote, has_doubled_quotes }, end)));
            }
            let spans_lines = memchr2(b'\n', b'\r', &bytes[start..quote]).is_some();
            return if spans_lines { Err(Stop::UnclosedQuote) } else { Ok(None) };
        }
    }
}

fn after_spaces(bytes: &[u8], mut at: usize) -> usize {
    while at < bytes.len() && bytes[at] == b' ' {
        at += 1;
    }
    at
}
