//! Text that has arrived and is not yet read, and the number of the line that it starts on.

use encoding_rs::{Encoding, UTF_8};
use memchr::{memchr2, memchr2_iter};

use crate::limits::MAX_RAW_BYTES;
use crate::record::Record;

/// How the reason opens for a row that does not decode.
pub const NOT_TEXT: &str = "the row holds bytes that are not";

#[derive(Debug)]
pub(super) struct Pending {
    bytes: Vec<u8>,
    start: usize,
    line: u64,
    /// A CR and its LF may arrive apart, and are one line end.
    after_carriage_return: bool,
    /// The rest of an oversized line is dropped as it arrives.
    skipping_line: bool,
    pub ended: bool,
    pub row_limit: usize,
    /// What the text was before it became UTF-8.
    encoding: &'static Encoding,
}

impl Pending {
    pub fn new(row_limit: usize, encoding: &'static Encoding) -> Self {
        Self {
            bytes: Vec::new(),
            start: 0,
            line: 1,
            after_carriage_return: false,
            skipping_line: false,
            ended: false,
            row_limit,
            encoding,
        }
    }

    /// A second reader of the same text, for trying a layout out. Even a row that does not decode shows the layout.
    pub fn preview(&self, bytes: usize) -> Self {
        let unread = self.unread();
        Self {
            bytes: String::from_utf8_lossy(&unread[..unread.len().min(bytes)]).into_owned().into(),
            start: 0,
            ended: self.ended && unread.len() <= bytes,
            ..*self
        }
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.drain(..self.start);
        self.start = 0;
        self.bytes.extend_from_slice(bytes);
        if self.skipping_line {
            self.skip_line();
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn advance(&mut self, length: usize) {
        let passed = &self.bytes[self.start..self.start + length];
        for at in memchr2_iter(b'\n', b'\r', passed) {
            let follows_return = if at == 0 { self.after_carriage_return } else { passed[at - 1] == b'\r' };
            self.line += u64::from(passed[at] == b'\r' || !follows_return);
        }
        if let Some(&last) = passed.last() {
            self.after_carriage_return = last == b'\r';
        }
        self.start += length;
    }

    /// As [`Self::advance`], over whole lines that each end in LF.
    pub fn pass_lines(&mut self, lines: usize, length: usize) {
        self.after_carriage_return &= lines == 0;
        self.line += lines as u64;
        self.start += length;
    }

    pub fn skip_while(&mut self, skipped: impl Fn(u8) -> bool) {
        let length = self.unread().iter().take_while(|&&byte| skipped(byte)).count();
        self.advance(length);
    }

    /// The length of the next line, once all of it is here.
    pub fn line_length(&self) -> Option<usize> {
        memchr2(b'\n', b'\r', self.unread()).or(self.ended.then_some(self.unread().len()))
    }

    pub fn skip_line(&mut self) {
        let length = self.line_length();
        self.skipping_line = length.is_none();
        self.advance(length.unwrap_or(self.unread().len()));
    }

    /// Gives up on the next line alone, so that the rows behind it are still read.
    pub fn refuse_line(&mut self, record: &mut Record, reason: impl Into<String>) {
        let length = self.line_length().unwrap_or(self.unread().len());
        self.start_damaged(length, record, reason);
        self.skip_line();
    }

    pub fn oversize_reason(&self) -> String {
        oversize_reason(self.row_limit)
    }

    /// Starts `record` on the next `length` bytes, and gives them if they are text.
    pub fn start_record(&self, length: usize, record: &mut Record) -> Option<&str> {
        let bytes = &self.unread()[..length];
        if length > self.row_limit {
            self.start_damaged(length, record, format!("{}: it has {length} bytes", self.oversize_reason()));
            return None;
        }
        let text = std::str::from_utf8(bytes).ok();
        match text {
            Some(text) => record.start(self.line, text),
            None => {
                let remedy = "state the `encoding` that it has in the contract";
                self.start_damaged(length, record, format!("{NOT_TEXT} {} text; {remedy}", self.encoding.name()));
            }
        }
        text
    }

    fn start_damaged(&self, length: usize, record: &mut Record, reason: impl Into<String>) {
        let bytes = &self.unread()[..length];
        record.start_damaged(self.line, bytes, reason);
        // Under any other encoding, these are no longer the sender's bytes.
        if self.encoding == UTF_8 && length <= MAX_RAW_BYTES && str::from_utf8(bytes).is_err() {
            record.undecoded = Some(bytes.into());
        }
    }
}

pub(super) fn oversize_reason(row_limit: usize) -> String {
    format!("the row is longer than the limit of {} MiB", row_limit >> 20)
}
