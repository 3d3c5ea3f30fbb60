//! The formats that can be read as their bytes arrive, and the two ways to feed them: from a file, and from a socket.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};

use super::avro::{self, AvroDecoder};
use super::text::{Arrival, TextDecoder};
use super::{Layout, Source, Wanted, encoding, read_block};
use crate::error::FormatError;
use crate::record::Record;
use crate::run::TakeRun;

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

/// Reads an input from its start.
type Open = Box<dyn Fn() -> Box<dyn Read + Send> + Send>;

/// A decoder that is fed from a file as it needs more.
pub(super) struct Decoded {
    input: Box<dyn Read + Send>,
    /// `None` for UTF-8, which passes as it is so that a damaged row is refused and not patched.
    transcoder: Option<encoding_rs::Decoder>,
    /// For as long as all the text has been ASCII. Telling the encoding takes a pass of its own, which it then spares.
    undetected: Option<Open>,
    block: Vec<u8>,
    has_ended: bool,
    decoder: Box<dyn Decoder>,
}

impl Decoded {
    pub fn text(open: Open, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        let mut block = Vec::new();
        read_block(&mut open(), &mut block)?;
        let (input, encoding) = (open(), encoding::from_opening(&block)?);
        let transcoder = encoding.filter(|encoding| *encoding != UTF_8).map(Encoding::new_decoder);
        let undetected = encoding.is_none().then_some(open);
        let decoder = Box::new(TextDecoder::new(wanted.clone(), Arrival::Document));
        Ok(Box::new(Self { input, transcoder, undetected, block, has_ended: false, decoder }))
    }

    pub fn avro(input: Box<dyn Read + Send>, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        let decoder = Box::new(AvroDecoder::new(wanted)?);
        Ok(Box::new(Self { input, transcoder: None, undetected: None, block: Vec::new(), has_ended: false, decoder }))
    }

    fn refill(&mut self) -> Result<(), FormatError> {
        read_block(&mut self.input, &mut self.block)?;
        self.has_ended = self.block.is_empty();
        if let Some(open) = self.undetected.take_if(|_| !self.block.is_ascii()) {
            let encoding = encoding::detect(open())?;
            self.transcoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        }
        match &mut self.transcoder {
            None => self.decoder.feed(&self.block),
            Some(transcoder) => {
                let mut text = String::with_capacity(transcoder.max_utf8_buffer_length(self.block.len()).unwrap_or(0));
                // With that much room the decoder takes all of its input.
                let _ = transcoder.decode_to_string(&self.block, &mut text, self.has_ended);
                self.decoder.feed(text.as_bytes());
            }
        }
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
                opening if avro::MAGIC.starts_with(opening) && bytes.is_some() => return Ok(None),
                _ => Box::new(TextDecoder::new(self.wanted.clone(), Arrival::Stream)),
            };
            self.decoder.insert(decoder).feed(&std::mem::take(&mut self.opening));
        }
        if bytes.is_none() {
            self.decoder.iter_mut().for_each(|decoder| decoder.end());
        }
        Ok(self.decoder.as_mut())
    }
}
