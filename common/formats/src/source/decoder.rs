//! The formats that can be read as their bytes arrive, and the two ways to feed them: from a file, and from a socket.

use std::io::Read;

use super::avro::{self, AvroDecoder};
use super::text::{Arrival, TextDecoder};
use super::{Layout, Source, Wanted, read_block};
use crate::error::FormatError;
use crate::record::Record;
use crate::run::TakeRun;

const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];

pub(crate) trait Decoder: Send {
    fn feed(&mut self, bytes: &[u8]);

    /// Says that no more bytes will come.
    fn end(&mut self);

    /// Reads the next row into `record`, unless no whole row has arrived.
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError>;

    /// Offers up to `most` of the next rows as a run, if they can be one, and says how many were taken.
    fn offer_run(&mut self, _most: usize, _: TakeRun) -> usize {
        0
    }

    fn layout(&self) -> Layout<'_>;
}

/// A decoder that is fed from a file as it needs more.
pub(super) struct Decoded {
    input: Box<dyn Read + Send>,
    block: Vec<u8>,
    has_ended: bool,
    decoder: Box<dyn Decoder>,
}

impl Decoded {
    pub fn text(mut input: Box<dyn Read + Send>, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        let mut block = Vec::new();
        read_block(&mut input, &mut block)?;
        let mut decoder = Box::new(TextDecoder::new(wanted.clone(), Arrival::Document, &block));
        decoder.feed(&block);
        Ok(Box::new(Self { input, block, has_ended: false, decoder }))
    }

    pub fn avro(input: Box<dyn Read + Send>, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        let decoder = Box::new(AvroDecoder::new(wanted)?);
        Ok(Box::new(Self { input, block: Vec::new(), has_ended: false, decoder }))
    }

    fn refill(&mut self) -> Result<(), FormatError> {
        read_block(&mut self.input, &mut self.block)?;
        self.has_ended = self.block.is_empty();
        self.decoder.feed(&self.block);
        if self.has_ended {
            self.decoder.end();
        }
        Ok(())
    }
}

impl Source for Decoded {
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        while !self.decoder.next(record)? {
            if self.has_ended {
                return Ok(false);
            }
            self.refill()?;
        }
        Ok(true)
    }

    fn offer_run(&mut self, most: usize, take: TakeRun) -> usize {
        self.decoder.offer_run(most, take)
    }

    fn layout(&self) -> Layout<'_> {
        self.decoder.layout()
    }
}

/// Tells a socket's format from its first bytes.
pub(crate) struct StreamDecoder {
    wanted: Wanted,
    opening: Vec<u8>,
    decoder: Option<Box<dyn Decoder>>,
}

impl StreamDecoder {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, opening: Vec::new(), decoder: None }
    }

    pub fn layout(&self) -> Layout<'_> {
        self.decoder.as_ref().map_or(Layout::Unknown, |decoder| decoder.layout())
    }

    /// Takes the next bytes, or `None` at the end, and gives the decoder once the format is known.
    pub fn feed(&mut self, bytes: Option<&[u8]>) -> Result<Option<&mut Box<dyn Decoder>>, FormatError> {
        if let Some(decoder) = &mut self.decoder {
            decoder.feed(bytes.unwrap_or_default());
        } else {
            self.opening.extend_from_slice(bytes.unwrap_or_default());
            let decoder: Box<dyn Decoder> = match &self.opening {
                opening if opening.starts_with(avro::MAGIC) => Box::new(AvroDecoder::new(&self.wanted)?),
                opening if is_part_of_a_mark(opening) && bytes.is_some() => return Ok(None),
                opening => Box::new(TextDecoder::new(self.wanted.clone(), Arrival::Stream, opening)),
            };
            self.decoder.insert(decoder).feed(&std::mem::take(&mut self.opening));
        }
        if bytes.is_none() {
            self.decoder.iter_mut().for_each(|decoder| decoder.end());
        }
        Ok(self.decoder.as_mut())
    }
}

fn is_part_of_a_mark(opening: &[u8]) -> bool {
    let mut marks = BYTE_ORDER_MARKS.into_iter().chain([avro::MAGIC]);
    marks.any(|mark| opening.len() < mark.len() && mark.starts_with(opening))
}
