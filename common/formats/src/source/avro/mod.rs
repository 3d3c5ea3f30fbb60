//! Avro containers, in whatever pieces they arrive. Files, bodies and sockets share this.
//!
//! The library decodes each block. The blocks are found here, because its reader cannot wait for more bytes, and takes
//! an empty block or a cut-off one for the end of the data.

mod datum;

use std::io::Cursor;

use apache_avro::{Reader, Schema};

pub use self::datum::AvroDatums;
use self::datum::{damaged, limit_allocations, to_json};
use super::json::Picker;
use super::{Decoder, Layout, Wanted};
use crate::error::FormatError;
use crate::limits::MAX_AVRO_BLOCK_BYTES;
use crate::record::Record;

pub(super) const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: usize = 16;

pub(super) struct AvroDecoder {
    unread: Vec<u8>,
    ended: bool,
    header: Vec<u8>,
    block: Option<(Reader<'static, Cursor<Vec<u8>>>, Schema)>,
    picker: Picker,
    row_number: u64,
}

impl AvroDecoder {
    pub fn new(wanted: &Wanted) -> Result<Self, FormatError> {
        limit_allocations();
        let picker = Picker::new(wanted)?;
        Ok(Self { unread: Vec::new(), ended: false, header: Vec::new(), block: None, picker, row_number: 0 })
    }

    /// Moves past the next header or block, unless it has not all arrived.
    fn open_next(&mut self) -> Result<bool, FormatError> {
        // No block opens with this letter, which would be a negative count. A sender may join files end to end.
        let is_header = self.unread.starts_with(&MAGIC[..1]);
        let mut scanner = Scanner { bytes: &self.unread, at: 0 };
        let length = match if is_header { scanner.header() } else { scanner.block() } {
            Ok(length) => length,
            Err(Stop::NeedsMore) if !self.ended || self.unread.is_empty() => return Ok(false),
            Err(Stop::NeedsMore) => return Err(damaged("it ends in the middle of a block; was it cut short?")),
            Err(Stop::TooLong) => {
                let limit = MAX_AVRO_BLOCK_BYTES >> 20;
                return Err(damaged(format!("a block is damaged, or over the limit of {limit} MiB")));
            }
        };
        let part: Vec<u8> = self.unread.drain(..length).collect();
        let container = if is_header { part.clone() } else { [&self.header[..], &part].concat() };
        let rows = Reader::new(Cursor::new(container)).map_err(damaged)?;
        let schema = rows.writer_schema().clone();
        self.block = Some((rows, schema));
        if is_header {
            self.header = part;
        }
        Ok(true)
    }
}

impl Decoder for AvroDecoder {
    fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    fn end(&mut self) {
        self.ended = true;
    }

    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        loop {
            if let Some((rows, schema)) = &mut self.block
                && let Some(row) = rows.next()
            {
                self.row_number += 1;
                self.picker.pick_row(self.row_number, &to_json(row.map_err(damaged)?, schema)?, record);
                return Ok(true);
            }
            self.block = None;
            if !self.open_next()? {
                return Ok(false);
            }
        }
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Objects(&self.picker)
    }
}

enum Stop {
    NeedsMore,
    TooLong,
}

/// Measures a header or a block without decoding it.
struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Scanner<'_> {
    fn header(&mut self) -> Result<usize, Stop> {
        self.skip(MAGIC.len())?;
        loop {
            let entries = self.long()?;
            match entries {
                0 => return self.skip(MARKER_BYTES),
                // A negative count is followed by the entries' size.
                ..0 => self.skip_sized().map(drop)?,
                _ => (0..entries).try_for_each(|_| self.skip_sized().and_then(|_| self.skip_sized()).map(drop))?,
            }
        }
    }

    fn block(&mut self) -> Result<usize, Stop> {
        self.long()?;
        self.skip_sized()?;
        self.skip(MARKER_BYTES)
    }

    fn long(&mut self) -> Result<i64, Stop> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let byte = self.bytes[self.skip(1)? - 1];
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(Stop::TooLong)
    }

    fn skip_sized(&mut self) -> Result<usize, Stop> {
        let length = usize::try_from(self.long()?).map_err(|_| Stop::TooLong)?;
        self.skip(length)
    }

    /// Gives the position after the skipped bytes.
    fn skip(&mut self, length: usize) -> Result<usize, Stop> {
        self.at = self.at.checked_add(length).filter(|&end| end <= MAX_AVRO_BLOCK_BYTES).ok_or(Stop::TooLong)?;
        if self.at <= self.bytes.len() { Ok(self.at) } else { Err(Stop::NeedsMore) }
    }
}
