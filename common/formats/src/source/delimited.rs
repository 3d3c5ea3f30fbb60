//! Splits CSV and its relatives into cells.
//!
//! The `csv` crates never fail: one unclosed quote makes them swallow the following rows into a cell. Here it refuses
//! its own line and no other.

use std::ops::Range;

use memchr::{memchr, memchr2, memchr3, memmem};

use super::lines::Pending;
use crate::record::{Record, Spelling};

pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
/// As a delimiter, any number of them is one.
pub(super) const SPACES: u8 = b' ';

#[derive(Debug)]
pub(super) struct Splitter {
    delimiter: u8,
    cells: Vec<Found>,
}

#[derive(Debug)]
struct Found {
    span: Range<usize>,
    quoting: Quoting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Bare,
    Quoted,
    /// Quoted, and holding escapes of this kind.
    Escaped(Escape),
}

/// How a quote is written inside quotes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Escape {
    Doubling,
    /// As MySQL and PHP write it.
    Backslash,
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
        match self.find_row(pending) {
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
            let text = &row[cell.span.clone()];
            match cell.quoting {
                Quoting::Bare | Quoting::Quoted => record.push_span(cell.span.clone()),
                Quoting::Escaped(Escape::Doubling) => record.push(&text.replace("\"\"", "\""), Spelling::Written),
                Quoting::Escaped(Escape::Backslash) => record.push(&without_backslashes(text), Spelling::Written),
            }
        }
    }

    /// Gives the length of the next row, without its line end.
    ///
    /// A backslash escapes only in a row that is not standard CSV and makes sense that way, so `"C:\"` stays a path.
    fn find_row(&mut self, pending: &Pending) -> Result<usize, Stop> {
        let (bytes, may_wait) = (pending.unread(), pending.unread().len() <= pending.row_limit);
        let standard = self.find_cells(bytes, pending.ended, Escape::Doubling);
        let doubtful = match standard {
            Ok(length) if self.has_stray_quote(bytes, length) => length,
            Err(Stop::NeedsMore) if may_wait => return standard,
            Err(_) => pending.line_length().unwrap_or(bytes.len()),
            Ok(_) => return standard,
        };
        if memmem::find(&bytes[..doubtful], b"\\\"").is_none() {
            return standard;
        }
        match self.find_cells(bytes, pending.ended, Escape::Backslash) {
            Ok(length) if !self.has_stray_quote(bytes, length) => Ok(length),
            Err(Stop::NeedsMore) if may_wait => Err(Stop::NeedsMore),
            _ => self.find_cells(bytes, pending.ended, Escape::Doubling),
        }
    }

    fn has_stray_quote(&self, bytes: &[u8], length: usize) -> bool {
        let is_stray = |cell: &Found| cell.quoting == Quoting::Bare && bytes[cell.span.clone()].contains(&b'"');
        memchr(b'"', &bytes[..length]).is_some() && self.cells.iter().any(is_stray)
    }

    fn find_cells(&mut self, bytes: &[u8], ended: bool, escape: Escape) -> Result<usize, Stop> {
        self.cells.clear();
        let mut start = 0;
        loop {
            let opening = after_spaces(bytes, start);
            let is_quoted = bytes.get(opening) == Some(&b'"');
            let quoted = if is_quoted { self.quoted(bytes, opening + 1, ended, escape)? } else { None };
            let (cell, end) = quoted.unwrap_or_else(|| {
                let start = if self.delimiter == SPACES { opening } else { start };
                let end = memchr3(self.delimiter, b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |at| start + at);
                (Found { span: start..end, quoting: Quoting::Bare }, after_spaces(bytes, end))
            });
            self.cells.push(cell);
            match bytes.get(end) {
                None if !ended => return Err(Stop::NeedsMore),
                None | Some(b'\n' | b'\r') => return Ok(end),
                Some(_) => start = end + usize::from(self.delimiter != SPACES),
            }
        }
    }

    /// The quoted cell whose text begins at `start`, and where it ends. `None` if its quotes are only part of its
    /// text, as in `"Old" Harbour Road`.
    fn quoted(&self, bytes: &[u8], start: usize, ended: bool, escape: Escape) -> Result<Option<(Found, usize)>, Stop> {
        let escape_byte = if escape == Escape::Backslash { b'\\' } else { b'"' };
        let (mut quoting, mut from) = (Quoting::Quoted, start);
        loop {
            let Some(mark) = bytes.get(from..).and_then(|rest| memchr2(b'"', escape_byte, rest)).map(|at| from + at)
            else {
                return Err(if ended { Stop::UnclosedQuote } else { Stop::NeedsMore });
            };
            if bytes[mark] == escape_byte && (escape == Escape::Backslash || bytes.get(mark + 1) == Some(&b'"')) {
                (quoting, from) = (Quoting::Escaped(escape), mark + 2);
                continue;
            }
            let end = after_spaces(bytes, mark + 1);
            let is_parted = self.delimiter == SPACES && end > mark + 1;
            if is_parted || bytes.get(end).is_none_or(|byte| [self.delimiter, b'\n', b'\r'].contains(byte)) {
                return Ok(Some((Found { span: start..mark, quoting }, end)));
            }
            let spans_lines = memchr2(b'\n', b'\r', &bytes[start..mark]).is_some();
            return if spans_lines { Err(Stop::UnclosedQuote) } else { Ok(None) };
        }
    }
}

/// Some writers escape only quotes, so a backslash before anything else stays.
fn without_backslashes(text: &str) -> String {
    let (mut plain, mut signs) = (String::new(), text.chars().peekable());
    while let Some(sign) = signs.next() {
        plain.push(signs.next_if(|next| sign == '\\' && matches!(next, '"' | '\\' | '\n')).unwrap_or(sign));
    }
    plain
}

fn after_spaces(bytes: &[u8], mut at: usize) -> usize {
    while at < bytes.len() && bytes[at] == b' ' {
        at += 1;
    }
    at
}
