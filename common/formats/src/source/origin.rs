//! Where an input's bytes are, and which format they have.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::Encoding;
use flate2::read::MultiGzDecoder;

use super::archive::{self, Archive, Entry};
use super::decoder::Decoded;
use super::shapefile::{self, Shapefile};
use super::{Source, Wanted, avro, contain_panic, encoding, gtfs_realtime, parquet, read_capped, workbook, xml};
use crate::error::FormatError;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// An input that can be read from its start again, as settling its date order needs.
#[derive(Debug, Clone)]
pub(crate) enum Origin {
    /// Held open, so that every pass reads the same file even if its name is taken by another.
    File(Arc<File>),
    Memory(Bytes),
    Zipped(Arc<Entry>),
    Shapefile(Arc<Shapefile>),
}

enum Format<'a> {
    GtfsRealtime,
    Avro,
    Parquet,
    Workbook,
    Archive(Archive),
    Shapefile(&'a Shapefile),
    Xml,
    Text,
}

impl Origin {
    pub fn file(path: &Path) -> Result<Self, FormatError> {
        let file = File::open(path)?;
        let origin = match file.metadata()?.file_type() {
            kind if kind.is_file() => Self::File(Arc::new(file)),
            kind if kind.is_dir() => return Err(FormatError::new("this is a folder, not a file")),
            // A pipe can be read only once.
            _ => return read_capped(file).map(Self::Memory),
        };
        if origin.opening()?.starts_with(shapefile::MAGIC) {
            return Ok(Self::Shapefile(Arc::new(Shapefile::beside(path, origin)?)));
        }
        Ok(origin)
    }

    /// A file whose rows are all held at once, and which therefore has the limits of a body.
    pub fn held_file(path: &Path) -> Result<Self, FormatError> {
        match Self::file(path)? {
            shapefile @ Self::Shapefile(_) => Ok(shapefile),
            other => Self::body(&other.whole()?),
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

    /// For the origins whose bytes lie in a file or in memory as they are.
    pub(super) fn seekable(&self) -> Option<Box<dyn ReadSeek>> {
        match self {
            Self::File(file) => Some(Box::new(FileCursor { file: Arc::clone(file), offset: 0 })),
            Self::Memory(bytes) => Some(Box::new(Cursor::new(bytes.clone()))),
            Self::Zipped(_) | Self::Shapefile(_) => None,
        }
    }

    fn reader(&self) -> io::Result<Box<dyn Read + Send>> {
        match self {
            Self::Zipped(entry) => entry.reader(),
            _ => Ok(self.seekable().ok_or(io::ErrorKind::Unsupported)?),
        }
    }

    pub(super) fn whole(&self) -> Result<Bytes, FormatError> {
        match self {
            Self::Memory(bytes) => Ok(bytes.clone()),
            _ => read_capped(self.reader()?),
        }
    }

    fn opening(&self) -> io::Result<Vec<u8>> {
        let mut magic = Vec::new();
        self.reader()?.take(gtfs_realtime::OPENING_BYTES).read_to_end(&mut magic)?;
        Ok(magic)
    }

    /// The bytes of a text format, unpacked.
    pub(super) fn text(&self) -> Result<Box<dyn Read + Send>, FormatError> {
        match self {
            _ if !self.opening()?.starts_with(GZIP_MAGIC) => Ok(self.reader()?),
            Self::Zipped(_) => Err(FormatError::new(archive::PACKED_TWICE)),
            _ => Ok(Box::new(MultiGzDecoder::new(self.reader()?))),
        }
    }

    /// Up to `bytes` of the text. A fault in it is for the reader to report, after the rows before it.
    pub(super) fn sample(&self, bytes: u64) -> Result<Vec<u8>, FormatError> {
        let mut sample = Vec::new();
        let _ = self.text()?.take(bytes).read_to_end(&mut sample);
        Ok(sample)
    }

    /// Tells the format from the first bytes, since a file's name often lies.
    fn format(&self, encoding: Option<&'static Encoding>) -> Result<Format<'_>, FormatError> {
        if let Self::Shapefile(shapefile) = self {
            return Ok(Format::Shapefile(shapefile));
        }
        let magic = self.opening()?;
        Ok(match magic.get(..4).unwrap_or(&magic) {
            _ if gtfs_realtime::is_opening(&magic) => Format::GtfsRealtime,
            avro::MAGIC => Format::Avro,
            b"PAR1" => Format::Parquet,
            b"PK\x03\x04" | b"PK\x05\x06" => Archive::open(self)?.map_or(Format::Workbook, Format::Archive),
            [0xd0, 0xcf, 0x11, 0xe0] => Format::Workbook,
            shapefile::MAGIC => {
                return Err(FormatError::new(
                    "this is a Shapefile's .shp alone; put it in a ZIP archive with its .dbf and .prj",
                ));
            }
            _ if xml::is_opening(&self.sample(xml::OPENING_BYTES)?, encoding) => Format::Xml,
            _ => Format::Text,
        })
    }

    pub fn open(&self, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        match self.format(wanted.encoding)? {
            Format::GtfsRealtime => {
                let lines = gtfs_realtime::to_json_lines(&self.whole()?)?;
                Self::Memory(lines.into()).open(&Wanted { encoding: None, ..wanted.clone() })
            }
            Format::Avro => Decoded::avro(self.reader()?, wanted),
            Format::Parquet => parquet::open(self, wanted),
            Format::Workbook => {
                let bytes = self.whole()?;
                contain_panic("workbook", || workbook::open(bytes, wanted))?
            }
            Format::Archive(archive) => archive.rows(wanted),
            Format::Shapefile(shapefile) => shapefile.open(wanted),
            Format::Xml => xml::open(self, wanted),
            Format::Text => Decoded::text(self.text()?, wanted),
        }
    }

    /// Nothing for UTF-8, for a format that is not text, and for a file that states its own encoding.
    pub fn guess_encoding(&self) -> Result<Option<&'static Encoding>, FormatError> {
        const SAMPLE_BYTES: u64 = 16 << 20;
        Ok(match self.format(None)? {
            Format::Archive(archive) => archive.guess_encoding(),
            Format::Shapefile(shapefile) => shapefile.guess_encoding()?,
            Format::Xml if xml::declared_encoding(&self.sample(xml::OPENING_BYTES)?).is_some() => None,
            Format::Xml | Format::Text => encoding::guess(&self.sample(SAMPLE_BYTES)?),
            Format::GtfsRealtime | Format::Avro | Format::Parquet | Format::Workbook => None,
        })
    }
}

pub(super) trait ReadSeek: Read + Seek + Send {}

impl<T: Read + Seek + Send> ReadSeek for T {}

/// One pass over a file, with a position of its own.
struct FileCursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(self.offset))?;
        let length = file.read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl Seek for FileCursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(self.offset))?;
        self.offset = file.seek(to)?;
        Ok(self.offset)
    }
}
