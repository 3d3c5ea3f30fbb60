//! Avro containers, in whatever pieces they arrive. Files, bodies and sockets share this.
//!
//! The library's reader cannot wait for more bytes, takes an empty block or a cut-off one for the end of the data, and
//! gives up on a whole block for one bad value. So blocks and values are found here, and it decodes each.

mod datum;
mod leaf;
mod scanner;

use apache_avro::Codec;

use self::datum::damaged;
pub use self::datum::{AvroDatums, AvroRow};
pub use self::leaf::decimal_text;
use self::scanner::{Scanner, Stop};
use super::json::Picker;
use super::{Decoder, Layout, Wanted};
use crate::error::FormatError;
use crate::limits::MAX_AVRO_BLOCK_BYTES;
use crate::record::Record;

pub(super) const MAGIC: &[u8] = b"Obj\x01";

pub(super) struct AvroDecoder {
    unread: Vec<u8>,
    ended: bool,
    header: Option<Header>,
    block: Block,
    picker: Picker,
    paths: Vec<String>,
    row_number: u64,
}

struct Header {
    datums: AvroDatums,
    codec: Codec,
    marker: Vec<u8>,
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    at: usize,
    rows_left: usize,
}

impl AvroDecoder {
    pub fn new(wanted: &Wanted) -> Result<Self, FormatError> {
        Ok(Self {
            unread: Vec::new(),
            ended: false,
            header: None,
            block: Block::default(),
            picker: Picker::new(wanted)?,
            paths: wanted.names().map(str::to_owned).collect(),
            row_number: 0,
        })
    }

    /// Moves past the next header or block, unless it has not all arrived.
    fn open_next(&mut self) -> Result<bool, FormatError> {
        let mut scanner = Scanner::new(&self.unread);
        let opened = match &self.header {
            // No block opens with this letter, which would be a negative count. A sender may join files end to end.
            Some(header) if !self.unread.starts_with(&MAGIC[..1]) => {
                scanner.block().map(|block| header.unpack(block).map(|block| self.block = block))
            }
            _ => scanner.header().map(|(entries, marker)| {
                if !self.unread.starts_with(MAGIC) {
                    return Err(damaged("a header is damaged"));
                }
                Header::new(&entries, marker).map(|header| self.header = Some(header))
            }),
        };
        match opened {
            Ok(outcome) => outcome?,
            Err(Stop::NeedsMore) if !self.ended || self.unread.is_empty() => return Ok(false),
            Err(Stop::NeedsMore) => return Err(damaged("it ends in the middle of a block; was it cut short?")),
            Err(Stop::TooLong) => {
                let limit = MAX_AVRO_BLOCK_BYTES >> 20;
                return Err(damaged(format!("a block is damaged, or over the limit of {limit} MiB")));
            }
        }
        let length = scanner.at;
        self.unread.drain(..length);
        Ok(true)
    }
}

impl Header {
    fn new(entries: &[scanner::Entry], marker: &[u8]) -> Result<Self, FormatError> {
        let text = |wanted: &str| {
            let value = entries.iter().find(|(key, _)| *key == wanted.as_bytes());
            value.map(|(_, value)| str::from_utf8(value).map_err(damaged)).transpose()
        };
        let datums = AvroDatums::new(text("avro.schema")?.ok_or_else(|| damaged("its header has no schema"))?, &[])?;
        let codec = text("avro.codec")?.unwrap_or("null");
        let unknown = |_| damaged(format!("it is packed with {codec:?}; use deflate, snappy or zstandard"));
        Ok(Self { datums, codec: codec.parse().map_err(unknown)?, marker: marker.to_vec() })
    }

    fn unpack(&self, (rows, packed, marker): (i64, &[u8], &[u8])) -> Result<Block, FormatError> {
        if marker != self.marker {
            return Err(damaged("a block does not end with its marker"));
        }
        let mut bytes = packed.to_vec();
        if rows != 0 {
            self.codec.decompress(&mut bytes).map_err(damaged)?;
        }
        let rows_left = usize::try_from(rows).ok().filter(|rows| *rows <= bytes.len());
        Ok(Block {
            rows_left: rows_left.ok_or_else(|| damaged("a block claims more rows than it holds"))?,
            bytes,
            at: 0,
        })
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
            if let Some(header) = self.header.as_ref().filter(|_| self.block.rows_left > 0) {
                let (row, length) = header.datums.decode_first(&self.block.bytes[self.block.at..])?;
                self.block.at += length;
                self.block.rows_left -= 1;
                if self.block.rows_left == 0 && self.block.at < self.block.bytes.len() {
                    return Err(damaged("a block holds more than its rows"));
                }
                self.row_number += 1;
                self.picker.pick_row(self.row_number, &row.json, record);
                record.damage = record.damage.take().or_else(|| row.fault_in(&self.paths));
                return Ok(true);
            }
            if !self.open_next()? {
                return Ok(false);
            }
        }
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Objects(&self.picker)
    }
}
