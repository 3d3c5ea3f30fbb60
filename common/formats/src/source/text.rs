//! Turns text, in whatever pieces it arrives, into records. Files and sockets share it.

use encoding_rs::{Encoding, UTF_8};

use super::delimited::{DELIMITERS, SPACES, Splitter};
use super::delimited_run;
use super::header::{self, Fit, Header};
use super::json::Picker;
use super::json_arrays::DeclaredColumns;
use super::json_framing::{Frame, Framing, is_json, is_unsettled, preamble_length, stated_grid};
use super::lines::Pending;
use super::{Decoder, Layout, Wanted, encoding};
use crate::error::FormatError;
use crate::limits::MAX_HEADER_ROW;
use crate::record::Record;
use crate::run::{Outline, Run, TakeRun};

/// How much of a document is looked at to tell its layout.
const PREVIEW_BYTES: usize = 256 << 10;

/// Files that people give by mistake, whose first bytes could pass for a header.
const OTHER_FILES: [(&[u8], &str); 7] = [
    (b"\x89PNG", "a picture"),
    (b"\xff\xd8\xff", "a picture"),
    (b"GIF87a", "a picture"),
    (b"GIF89a", "a picture"),
    (b"%PDF-", "a PDF document"),
    (b"{\\rtf", "a word processor's document"),
    (b"SQLite format 3", "a database or a GeoPackage"),
];

/// Whether the reader may wait for more text before it settles on a layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    /// A file or a body, which ends.
    Document,
    /// A socket, whose next row may be hours away. The first line decides.
    Stream,
}

#[derive(Debug)]
enum Syntax {
    Unknown,
    Delimited(Splitter, Header),
    Json(Framing, Picker, Option<DeclaredColumns>),
}

pub(super) struct TextDecoder {
    /// `None` for UTF-8, which passes as it is, and is checked row by row.
    transcoder: Option<encoding_rs::Decoder>,
    pending: Pending,
    wanted: Wanted,
    arrival: Arrival,
    syntax: Syntax,
    outline: Outline,
}

impl TextDecoder {
    /// `opening` is only looked at, for a byte-order mark.
    pub fn new(wanted: Wanted, arrival: Arrival, opening: &[u8]) -> Self {
        let encoding = Encoding::for_bom(opening).map_or(wanted.encoding.unwrap_or(UTF_8), |(marked, _)| marked);
        // Decoding would hide the bytes by which these are known.
        let encoding = if OTHER_FILES.iter().any(|(magic, _)| opening.starts_with(magic)) { UTF_8 } else { encoding };
        let transcoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        let pending = Pending::new(wanted.row_limit, encoding);
        Self { transcoder, pending, wanted, arrival, syntax: Syntax::Unknown, outline: Outline::default() }
    }

    fn detect(&mut self) -> Result<(), FormatError> {
        let pending = &mut self.pending;
        if pending.unread().starts_with("\u{feff}".as_bytes()) {
            pending.advance(3);
        }
        pending.skip_while(|byte| matches!(byte, b'\n' | b'\r' | b' '));
        let has_enough = match self.arrival {
            Arrival::Document => pending.unread().len() >= PREVIEW_BYTES,
            Arrival::Stream => pending.line_length().is_some() || pending.unread().len() > pending.row_limit,
        };
        if pending.unread().is_empty() || !(has_enough || pending.ended) {
            return Ok(());
        }
        check_is_text(pending.unread())?;
        let preamble = if self.arrival == Arrival::Document { preamble_length(pending.unread()) } else { 0 };
        if is_json(&pending.unread()[preamble..]) {
            let may_wait =
                self.arrival == Arrival::Document && !pending.ended && pending.unread().len() <= pending.row_limit;
            if may_wait && is_unsettled(&pending.unread()[preamble..], &self.wanted) {
                return Ok(());
            }
            pending.advance(preamble);
            let is_stream_of_lines = self.arrival == Arrival::Stream && !pending.unread().starts_with(b"[");
            let mut picker = Picker::new(&self.wanted)?;
            if self.arrival == Arrival::Document && self.wanted.crs.is_none() {
                picker.conversion = stated_grid(pending.unread(), &self.wanted);
            }
            let (framing, columns) =
                if is_stream_of_lines { (Framing::Lines, None) } else { Framing::detect(pending, &self.wanted) };
            self.syntax = Syntax::Json(framing, picker, columns);
            return Ok(());
        }
        if pending.unread().starts_with(b"<?xml") || pending.unread().starts_with(b"<!") {
            return Err(FormatError::new(
                "this is XML or a web page, which cannot be read line by line; send XML as a file or a request's body",
            ));
        }
        self.detect_table()
    }

    fn detect_table(&mut self) -> Result<(), FormatError> {
        let delimiters = match *self.pending.unread() {
            // Excel's way to name the delimiter.
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] if delimiter.is_ascii() => vec![delimiter],
            _ => DELIMITERS.to_vec(),
        };
        let reading = |delimiter| {
            let rows = self.first_rows(delimiter);
            let (header_row, fit) = header::find(&rows, &self.wanted);
            (fit, delimiter, rows, header_row)
        };
        let mut best = delimiters.into_iter().rev().map(reading).max_by_key(|(fit, ..)| *fit);
        // Any list of names has spaces, so they part cells only where nothing else gives the contract its columns.
        let has_columns = |fit: &Fit, least_names| match self.wanted.has_header {
            true => fit.wanted_names >= least_names,
            false => fit.usual_width >= self.wanted.least_width(),
        };
        if !self.wanted.columns.is_empty() && !best.as_ref().is_some_and(|(fit, ..)| has_columns(fit, 1)) {
            best = Some(reading(SPACES)).filter(|(fit, ..)| has_columns(fit, 2)).or(best);
        }
        let best = best.filter(|(_, _, rows, _)| !rows.is_empty());
        let Some((fit, delimiter, rows, header_row)) = best else {
            if self.pending.unread().len() < PREVIEW_BYTES {
                return Ok(());
            }
            return Err(FormatError::new(format!("the first row does not end within {} KiB", PREVIEW_BYTES >> 10)));
        };
        let mut splitter = Splitter::new(delimiter);
        let header = if self.wanted.has_header {
            let mut skipped = Record::default();
            while splitter.next(&mut self.pending, &mut skipped) && skipped.line < rows[header_row].line {}
            // The preview has patched any bytes that do not decode.
            let mut header =
                Header::bind(if skipped.damage.is_some() { &skipped } else { &rows[header_row] }, &self.wanted)?;
            // What a socket's rows mean must not depend on how many came together.
            if self.arrival == Arrival::Document {
                header.learn_width(&rows[header_row + 1..]);
            }
            header
        } else {
            Header::by_position(fit.usual_width, &self.wanted)?
        };
        self.syntax = Syntax::Delimited(splitter, header);
        Ok(())
    }

    fn first_rows(&self, delimiter: u8) -> Vec<Record> {
        let mut preview = self.pending.preview(PREVIEW_BYTES);
        let mut splitter = Splitter::new(delimiter);
        let mut record = Record::default();
        let rows = std::iter::from_fn(|| splitter.next(&mut preview, &mut record).then(|| record.clone()));
        rows.filter(|row| !row.is_blank() && !row.raw().starts_with("sep=")).take(MAX_HEADER_ROW).collect()
    }
}

fn check_is_text(opening: &[u8]) -> Result<(), FormatError> {
    let is_control = |byte: &&u8| matches!(byte, 1..=8 | 14..=25 | 28..=31);
    if let Some((_, kind)) = OTHER_FILES.iter().find(|(magic, _)| opening.starts_with(magic)) {
        return Err(FormatError::new(format!("this is {kind}, not a table; give the data as CSV, Excel or GeoJSON")));
    }
    Err(FormatError::new(match opening {
        [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            "every other byte of this is zero, as in UTF-16; save it as UTF-8, or state its `encoding` as \"utf-16le\" \
             or \"utf-16be\""
        }
        _ if opening.iter().take(4096).filter(is_control).count() * 20 > opening.len().clamp(100, 4096) => {
            "this is a binary file of no known format; the known ones are CSV, Excel, JSON, GeoJSON, XML, KML, \
             Shapefile, Avro, Parquet and GTFS-Realtime"
        }
        _ => return Ok(()),
    }))
}

impl Decoder for TextDecoder {
    fn feed(&mut self, bytes: &[u8]) {
        match &mut self.transcoder {
            Some(transcoder) => encoding::transcode(transcoder, bytes, false, |text| self.pending.extend(text)),
            None => self.pending.extend(bytes),
        }
    }

    fn end(&mut self) {
        if let Some(mut transcoder) = self.transcoder.take() {
            encoding::transcode(&mut transcoder, &[], true, |text| self.pending.extend(text));
        }
        self.pending.ended = true;
    }

    fn layout(&self) -> Layout<'_> {
        match &self.syntax {
            Syntax::Unknown => Layout::Unknown,
            Syntax::Delimited(_, header) => Layout::Table(header),
            Syntax::Json(_, picker, _) => Layout::Objects(picker),
        }
    }

    fn offer_run(&mut self, most: usize, take: TakeRun) -> usize {
        let Self { pending, wanted, syntax, outline, .. } = self;
        if most == 0 || wanted.columns.is_empty() {
            return 0;
        }
        pending.skip_while(|byte| matches!(byte, b'\n' | b'\r'));
        // No row of a run can then be over the limit.
        let text = &pending.unread()[..pending.unread().len().min(pending.row_limit)];
        let run = match syntax {
            Syntax::Delimited(splitter, header) if DELIMITERS.contains(&splitter.delimiter()) => {
                outline.start(header.names.len(), false);
                delimited_run::outline_rows(text, splitter.delimiter(), most, outline);
                let run = Run::new(text, outline, pending.line());
                run.first(header.rows_of_data(run))
            }
            Syntax::Json(Framing::Lines, picker, _) => {
                outline.start(wanted.columns.len(), true);
                picker.known_keys.outline_rows(text, most, outline);
                Run::new(text, outline, pending.line())
            }
            _ => return 0,
        };
        let taken = run.first(take(run));
        let (rows, length) = (taken.rows(), taken.length());
        pending.pass_lines(rows, length);
        rows
    }

    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        if matches!(self.syntax, Syntax::Unknown) {
            self.detect()?;
        }
        match &mut self.syntax {
            Syntax::Unknown => Ok(false),
            Syntax::Delimited(splitter, header) => {
                while splitter.next(&mut self.pending, record) {
                    if !record.is_blank() && !header.is_repeated_by(record) {
                        header.check_width(record);
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Syntax::Json(framing, picker, columns) => match framing.next(&mut self.pending, record)? {
                Frame::Row(length) => {
                    if let Some(json) = self.pending.start_record(length, record) {
                        match columns.as_ref().map(|columns| columns.to_object(json)) {
                            None => picker.pick(json, record),
                            Some(Ok(object)) => picker.pick_row(self.pending.line(), &object, record),
                            Some(Err(damage)) => record.damage = Some(damage.to_string()),
                        }
                    }
                    self.pending.advance(length);
                    Ok(true)
                }
                Frame::Refused => Ok(true),
                Frame::NothingYet => Ok(false),
            },
        }
    }
}
