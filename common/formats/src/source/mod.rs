//! Every input format, brought to one form: a sequence of [`Record`]s.

mod avro;
mod decoder;
mod delimited;
mod delimited_run;
pub(crate) mod encoding;
mod gtfs_realtime;
mod header;
mod json;
mod json_arrays;
mod json_framing;
mod json_run;
mod lines;
mod parquet;
mod text;
mod workbook;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use citypro_model::contract::Column;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;

pub use self::avro::{AvroDatums, AvroRow, decimal_text};
use self::decoder::Decoded;
pub(crate) use self::decoder::{Decoder, StreamDecoder};
pub use self::encoding::read_text;
pub use self::header::SHIFTED;
pub(crate) use self::header::same_name;
use self::header::{Header, no_such_column};
use self::json::Picker;
pub use self::lines::NOT_TEXT;
use crate::error::FormatError;
use crate::limits::MAX_UNPACKED_BODY_BYTES;
use crate::record::Record;
use crate::run::TakeRun;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// What a reader is to take from its input.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    pub columns: Vec<Column>,
    /// For each column, whether a table without it is of no use.
    pub required: Vec<bool>,
    pub has_header: bool,
    pub encoding: &'static Encoding,
    pub row_limit: usize,
}

impl Wanted {
    /// The cells that a row needs for the columns that are wanted by position.
    fn least_width(&self) -> usize {
        let position = |column: &Column| if let Column::Position(position) = column { *position } else { 0 };
        self.columns.iter().map(position).max().unwrap_or(0)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter_map(|column| match column {
            Column::Name(name) => Some(name.as_str()),
            Column::Position(_) => None,
        })
    }
}

/// How the columns lie in an input's records.
#[derive(Clone, Copy)]
pub(crate) enum Layout<'a> {
    /// Nothing has been read yet, or there was nothing.
    Unknown,
    Table(&'a Header),
    Objects(&'a Picker),
}

impl<'a> Layout<'a> {
    /// The cell that holds the wanted column of this index.
    pub fn cell_of(self, column: usize) -> Option<usize> {
        match self {
            Self::Unknown => None,
            Self::Table(header) => header.cells[column],
            Self::Objects(_) => Some(column),
        }
    }

    /// The input's own column names, as far as it has been read.
    pub fn names(self) -> &'a [String] {
        match self {
            Self::Unknown => &[],
            Self::Table(header) => &header.names,
            Self::Objects(picker) => picker.offered(),
        }
    }

    /// A message for each wanted column that the input has not had.
    pub fn missing(self, wanted: &Wanted) -> Vec<String> {
        match self {
            Self::Unknown => Vec::new(),
            Self::Table(header) => {
                let missing = wanted.columns.iter().zip(&header.cells).filter(|(_, cell)| cell.is_none());
                missing.map(|(column, _)| no_such_column(column, &header.names)).collect()
            }
            Self::Objects(picker) => picker.never_seen(),
        }
    }
}

pub(crate) trait Source: Send {
    /// Reads the next row into `record`. False at the end.
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError>;

    /// Offers up to `most` of the next rows as a run, if they can be one, and says how many were taken.
    fn offer_run(&mut self, _most: usize, _: TakeRun) -> usize {
        0
    }

    fn layout(&self) -> Layout<'_>;
}

/// An input that can be read from its start again, as settling its date order needs.
#[derive(Debug, Clone)]
pub(crate) enum Origin {
    /// Held open, so that every pass reads the same file even if its name is taken by another.
    File(Arc<File>),
    Memory(Bytes),
}

impl Origin {
    pub fn file(path: &Path) -> Result<Self, FormatError> {
        let file = File::open(path)?;
        match file.metadata()?.file_type() {
            kind if kind.is_file() => Ok(Self::File(Arc::new(file))),
            kind if kind.is_dir() => Err(FormatError::new("this is a folder, not a file")),
            // A pipe can be read only once.
            _ => read_capped(file).map(Self::Memory),
        }
    }

    pub fn body(bytes: &[u8]) -> Result<Self, FormatError> {
        if bytes.starts_with(GZIP_MAGIC) {
            let unpacked = read_capped(MultiGzDecoder::new(bytes))?;
            if unpacked.starts_with(GZIP_MAGIC) {
                return Err(FormatError::new("this is gzip inside gzip; compress it only once"));
            }
            return Ok(Self::Memory(unpacked));
        }
        Ok(Self::Memory(Bytes::copy_from_slice(bytes)))
    }

    fn reader(&self) -> Box<dyn Read + Send> {
        match self {
            Self::File(file) => Box::new(FileCursor { file: Arc::clone(file), offset: 0 }),
            Self::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
        }
    }

    /// Tells the format from the first bytes, since a file's name often lies.
    fn format(&self) -> io::Result<Format> {
        let mut magic = Vec::new();
        self.reader().take(gtfs_realtime::OPENING_BYTES).read_to_end(&mut magic)?;
        Ok(match magic.get(..4).unwrap_or(&magic) {
            _ if gtfs_realtime::is_opening(&magic) => Format::GtfsRealtime,
            avro::MAGIC => Format::Avro,
            b"PAR1" => Format::Parquet,
            b"PK\x03\x04" | [0xd0, 0xcf, 0x11, 0xe0] => Format::Workbook,
            _ if magic.starts_with(GZIP_MAGIC) => Format::Text(Box::new(MultiGzDecoder::new(self.reader()))),
            _ => Format::Text(self.reader()),
        })
    }

    pub fn open(&self, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        match self.format()? {
            Format::GtfsRealtime => {
                let lines = gtfs_realtime::to_json_lines(&read_capped(self.reader())?)?;
                Self::Memory(lines.into()).open(&Wanted { encoding: UTF_8, ..wanted.clone() })
            }
            Format::Avro => Decoded::avro(self.reader(), wanted),
            Format::Parquet => parquet::open(self, wanted),
            Format::Workbook => {
                let bytes = read_capped(self.reader())?;
                contain_panic("workbook", || workbook::open(bytes, wanted))?
            }
            Format::Text(input) => Decoded::text(input, wanted),
        }
    }

    /// Nothing for UTF-8, and for a format that is not text.
    pub fn guess_encoding(&self) -> Result<Option<&'static Encoding>, FormatError> {
        const SAMPLE_BYTES: u64 = 16 << 20;
        let Format::Text(input) = self.format()? else { return Ok(None) };
        let mut sample = Vec::new();
        // A fault further on is for the reader to report, after the rows before it.
        let _ = input.take(SAMPLE_BYTES).read_to_end(&mut sample);
        Ok(encoding::guess(&sample))
    }
}

enum Format {
    GtfsRealtime,
    Avro,
    Parquet,
    Workbook,
    /// With its bytes, unpacked.
    Text(Box<dyn Read + Send>),
}

/// One pass over a file, with a position of its own.
struct FileCursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = &*self.file;
        io::Seek::seek(&mut file, io::SeekFrom::Start(self.offset))?;
        let length = file.read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

fn read_capped(input: impl Read) -> Result<Bytes, FormatError> {
    let mut bytes = Vec::new();
    input.take(MAX_UNPACKED_BODY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_UNPACKED_BODY_BYTES {
        let limit = MAX_UNPACKED_BODY_BYTES >> 20;
        return Err(FormatError::new(format!(
            "this must be held whole, and is over the limit of {limit} MiB; split it"
        )));
    }
    Ok(bytes.into())
}

/// Replaces `block` with the next part of `input`. It is empty at the end.
fn read_block(input: &mut impl Read, block: &mut Vec<u8>) -> io::Result<()> {
    const BLOCK_BYTES: usize = 256 << 10;
    if block.len() < BLOCK_BYTES {
        block.clear();
        return input.take(BLOCK_BYTES as u64).read_to_end(block).map(drop);
    }
    // Once it has grown, it is filled in place, since `read_to_end` would zero it again each time.
    let mut filled = 0;
    while filled < block.len() {
        match input.read(&mut block[filled..]) {
            Ok(0) => block.truncate(filled),
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Some libraries panic on a damaged file, which must cost that file and not the edge.
fn contain_panic<T>(format: &str, read: impl FnOnce() -> T) -> Result<T, FormatError> {
    panic::catch_unwind(AssertUnwindSafe(read)).map_err(|_| FormatError::new(format!("this {format} data is damaged")))
}
