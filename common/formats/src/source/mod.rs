//! Every input format, brought to one form: a sequence of [`Record`]s.

mod archive;
mod avro;
pub(crate) mod column_names;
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
mod origin;
mod parquet;
mod shapefile;
mod text;
mod workbook;
mod xml;

use std::io::{self, Read};
use std::panic::{self, AssertUnwindSafe};

use bytes::Bytes;
use citypro_model::contract::Column;
use encoding_rs::Encoding;

pub use self::avro::{AvroDatums, AvroRow, decimal_text};
pub(crate) use self::decoder::{Decoder, StreamDecoder};
pub use self::encoding::read_text;
pub use self::header::SHIFTED;
pub(crate) use self::header::same_name;
use self::header::{Header, no_such_column};
use self::json::Picker;
pub use self::lines::NOT_TEXT;
pub(crate) use self::origin::Origin;
pub use self::shapefile::{is_sidecar, sidecars_of};
use crate::crs::Crs;
use crate::error::FormatError;
use crate::limits::MAX_UNPACKED_BODY_BYTES;
use crate::record::Record;
use crate::run::TakeRun;

/// What a reader is to take from its input.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    pub columns: Vec<Column>,
    /// For each column, whether a table without it is of no use.
    pub required: Vec<bool>,
    pub has_header: bool,
    /// As the contract states it.
    pub encoding: Option<&'static Encoding>,
    /// The system in which the contract expects `geometry`, unless that is WGS 84.
    pub crs: Option<Crs>,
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

    /// Where the last row is, if its line does not say, as in an archive of several tables.
    fn place_of_row(&self) -> Option<String> {
        None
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
