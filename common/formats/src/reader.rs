//! The three ways in: a file, a request's body, and a socket.

use std::path::Path;

use citypro_model::Contract;

use crate::error::FormatError;
use crate::limits::{MAX_BODY_ROWS, MAX_ROW_BYTES, MAX_UNPACKED_BODY_BYTES};
use crate::record::Record;
use crate::rows::{Chunk, RowBuilder, Size};
use crate::source::{Layout, Origin, Source, StreamDecoder};

/// Why [`StreamReader::cut_off`] refuses a row.
pub const CUT_SHORT: &str = "it has no line end, so it may have been cut short; end every row with one";

/// Finds what parsing a contract cannot: an `encoding`, a `format` or a `crs` that means nothing.
pub fn check_readable(contract: &Contract) -> Result<(), FormatError> {
    RowBuilder::new(contract, None, MAX_ROW_BYTES).map(drop)
}

/// Reads a whole body in any format. `previous_time` is that of the feed's last row, in microseconds, which tells the
/// two passes of a repeated hour apart.
pub fn read_bytes(
    name: &str,
    bytes: &[u8],
    contract: &Contract,
    previous_time: Option<i64>,
) -> Result<Vec<Chunk>, FormatError> {
    let origin = Origin::body(bytes).map_err(|error| error.in_input(name))?;
    let mut reader = FileReader::new(name, origin, contract, previous_time, MAX_ROW_BYTES)?;
    let mut chunks = Vec::new();
    while let Some(chunk) = reader.next() {
        chunks.push(chunk?);
        check_held(reader.given).map_err(|error| error.in_input(name))?;
    }
    Ok(chunks)
}

/// A file's rows, a chunk at a time and in bounded memory. There is at least one chunk, and none after an error.
pub struct FileReader {
    name: String,
    origin: Origin,
    contract: Contract,
    /// `None` once it has ended.
    source: Option<Box<dyn Source>>,
    record: Record,
    rows: RowBuilder,
    /// Of all the chunks so far.
    given: Size,
    has_surveyed_dates: bool,
    has_surveyed_numbers: bool,
    /// Held back until the rows before it have been given.
    failure: Option<FormatError>,
}

impl FileReader {
    pub fn open(path: &Path, contract: &Contract) -> Result<Self, FormatError> {
        let name = path.display().to_string();
        let origin = Origin::file(path).map_err(|error| error.in_input(&name))?;
        Self::new(&name, origin, contract, None, MAX_ROW_BYTES)
    }

    pub(crate) fn new(
        name: &str,
        origin: Origin,
        contract: &Contract,
        previous_time: Option<i64>,
        row_limit: usize,
    ) -> Result<Self, FormatError> {
        let rows = RowBuilder::new(contract, previous_time, row_limit)?;
        Ok(Self {
            name: name.to_owned(),
            source: Some(origin.open(&rows.wanted).map_err(|error| error.in_input(name))?),
            origin,
            contract: contract.clone(),
            record: Record::default(),
            rows,
            given: Size::default(),
            has_surveyed_dates: false,
            has_surveyed_numbers: false,
            failure: None,
        })
    }

    /// Reads until the chunk is full, and says whether there may be more.
    fn fill(&mut self, source: &mut dyn Source) -> Result<bool, FormatError> {
        while !self.rows.is_full() {
            let most = self.rows.room_for_run(source.layout());
            if source.offer_run(most, &mut |run| self.rows.take_run(run)) > 0 {
                continue;
            }
            if !source.next(&mut self.record)? {
                return Ok(false);
            }
            let mut outcome = self.rows.parse(&self.record, source.layout());
            let needs_dates = self.rows.conventions.day_first.consulted && !self.has_surveyed_dates;
            let needs_numbers = self.rows.conventions.decimal_comma.consulted && !self.has_surveyed_numbers;
            if needs_dates || needs_numbers {
                self.survey(needs_dates, needs_numbers)?;
                outcome = self.rows.parse(&self.record, source.layout());
            }
            if let Err(refusal) = &mut outcome
                && let Some(place) = source.place_of_row()
            {
                refusal.reason = format!("in {place}, {}", refusal.reason);
            }
            self.rows.commit(&self.record, outcome);
        }
        Ok(true)
    }

    /// Lets the whole file vote on its date order or decimal mark. Most files never need this second pass, and most
    /// that do settle within a few hundred rows.
    fn survey(&mut self, dates: bool, numbers: bool) -> Result<(), FormatError> {
        let mut rows = RowBuilder::new(&self.contract, None, self.rows.wanted.row_limit)?;
        let mut source = self.origin.open(&rows.wanted)?;
        let mut record = Record::default();
        // A fault ends the survey only. The main pass reports it, after the rows before it.
        while source.next(&mut record).unwrap_or(false) {
            let _ = rows.parse(&record, source.layout());
            let votes = &rows.conventions;
            if (!dates || votes.day_first.has_enough_votes()) && (!numbers || votes.decimal_comma.has_enough_votes()) {
                break;
            }
        }
        if dates {
            (self.rows.conventions.day_first, self.has_surveyed_dates) = (rows.conventions.day_first, true);
        }
        if numbers {
            (self.rows.conventions.decimal_comma, self.has_surveyed_numbers) = (rows.conventions.decimal_comma, true);
        }
        Ok(())
    }
}

impl Iterator for FileReader {
    type Item = Result<Chunk, FormatError>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(mut source) = self.source.take() else { return self.failure.take().map(Err) };
        let mut warnings = Vec::new();
        let mut has_more = false;
        match self.fill(source.as_mut()) {
            Ok(true) => has_more = true,
            Ok(false) => warnings = source.layout().missing(&self.rows.wanted),
            Err(error) if self.rows.is_empty() => return Some(Err(error.in_input(&self.name))),
            Err(error) => self.failure = Some(error.in_input(&self.name)),
        }
        self.given.rows += self.rows.size().rows;
        self.given.bytes += self.rows.size().bytes;
        let chunk = self.rows.take_chunk(source.layout(), warnings);
        self.source = has_more.then_some(source);
        Some(chunk)
    }
}

/// Reads from a socket: an Avro container, or text that is JSON Lines or CSV whose first line is its header.
///
/// Half a row waits for its other half, up to [`MAX_ROW_BYTES`]. Date order and decimal mark are learnt from the rows
/// so far, since there is no looking ahead. After an error the stream is of no more use.
pub struct StreamReader {
    decoder: StreamDecoder,
    record: Record,
    rows: RowBuilder,
    failure: Option<FormatError>,
    is_cut_off: bool,
}

impl StreamReader {
    /// `previous_time` is as for [`read_bytes`].
    pub fn new(contract: &Contract, previous_time: Option<i64>) -> Result<Self, FormatError> {
        let rows = RowBuilder::new(contract, previous_time, MAX_ROW_BYTES)?;
        Ok(Self {
            decoder: StreamDecoder::new(rows.wanted.clone()),
            record: Record::default(),
            rows,
            failure: None,
            is_cut_off: false,
        })
    }

    /// For rows that this program has spelled, in UTF-8 and in no order. An hour that occurs twice is then always the
    /// earlier, whichever rows are read with it.
    pub fn unordered(contract: &Contract) -> Result<Self, FormatError> {
        let mut reader = Self::new(&Contract { encoding: None, ..contract.clone() }, None)?;
        reader.rows.disregard_order();
        Ok(reader)
    }

    /// The rows that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Chunk, FormatError> {
        self.read(Some(bytes))
    }

    /// The last row, if the sender closed without ending its line.
    pub fn finish(&mut self) -> Result<Chunk, FormatError> {
        self.read(None)
    }

    /// As [`Self::finish`], where the sender may have been stopped in the middle of a line. JSON shows by itself whether
    /// a row is whole. In a table, `9` may be the start of `950`, so that row is refused.
    pub fn cut_off(&mut self) -> Result<Chunk, FormatError> {
        self.is_cut_off = true;
        self.read(None)
    }

    fn read(&mut self, bytes: Option<&[u8]>) -> Result<Chunk, FormatError> {
        if self.failure.is_none() {
            self.failure = self.decode(bytes).err();
        }
        match &self.failure {
            // The rows before a fault are given first, as long as there is a next call to report it.
            Some(error) if self.rows.is_empty() || bytes.is_none() => Err(error.clone()),
            _ => self.rows.take_chunk(self.decoder.layout(), Vec::new()),
        }
    }

    fn decode(&mut self, bytes: Option<&[u8]>) -> Result<(), FormatError> {
        let Some(decoder) = self.decoder.feed(bytes)? else { return Ok(()) };
        loop {
            let most = if self.is_cut_off { 0 } else { self.rows.room_for_run(decoder.layout()) };
            if decoder.offer_run(most, &mut |run| self.rows.take_run(run)) == 0 {
                if !decoder.next(&mut self.record)? {
                    return Ok(());
                }
                if self.is_cut_off && matches!(decoder.layout(), Layout::Table(_)) {
                    self.record.damage = Some(CUT_SHORT.into());
                }
                let outcome = self.rows.parse(&self.record, decoder.layout());
                self.rows.commit(&self.record, outcome);
            }
            check_held(self.rows.size())?;
        }
    }
}

/// For rows that are all held at once, which a little compressed input can make very many of.
fn check_held(held: Size) -> Result<(), FormatError> {
    let limit = match held {
        Size { rows, .. } if rows > MAX_BODY_ROWS => format!("{MAX_BODY_ROWS} rows"),
        Size { bytes, .. } if bytes > MAX_UNPACKED_BODY_BYTES => {
            format!("{} MiB unpacked", MAX_UNPACKED_BODY_BYTES >> 20)
        }
        _ => return Ok(()),
    };
    Err(FormatError::new(format!("this is over the limit of {limit} at a time; send it in parts")))
}
