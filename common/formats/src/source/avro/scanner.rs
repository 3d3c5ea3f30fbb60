//! Measures the parts of Avro data without decoding them.

use super::MAGIC;
use crate::limits::MAX_AVRO_BLOCK_BYTES;

const MARKER_BYTES: usize = 16;

pub enum Stop {
    NeedsMore,
    TooLong,
}

pub struct Scanner<'a> {
    bytes: &'a [u8],
    pub at: usize,
}

/// A key of a header's metadata, and its value.
pub type Entry<'a> = (&'a [u8], &'a [u8]);

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// A container's metadata, and the marker that ends each of its blocks.
    pub fn header(&mut self) -> Result<(Vec<Entry<'a>>, &'a [u8]), Stop> {
        self.take(MAGIC.len())?;
        let mut entries = Vec::new();
        while let count @ 1.. = self.count()? {
            for _ in 0..count {
                entries.push((self.sized()?, self.sized()?));
            }
        }
        Ok((entries, self.take(MARKER_BYTES)?))
    }

    /// Its number of rows, their bytes, and its marker.
    pub fn block(&mut self) -> Result<(i64, &'a [u8], &'a [u8]), Stop> {
        Ok((self.long()?, self.sized()?, self.take(MARKER_BYTES)?))
    }

    /// Of the next items of an array or a map. It is 0 after the last.
    pub fn count(&mut self) -> Result<u64, Stop> {
        let count = self.long()?;
        // A negative count is followed by the items' size.
        if count < 0 {
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }

    pub fn long(&mut self) -> Result<i64, Stop> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(Stop::TooLong)
    }

    pub fn sized(&mut self) -> Result<&'a [u8], Stop> {
        let length = usize::try_from(self.long()?).map_err(|_| Stop::TooLong)?;
        self.take(length)
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Stop> {
        let start = self.at;
        self.at = start.checked_add(length).filter(|&end| end <= MAX_AVRO_BLOCK_BYTES).ok_or(Stop::TooLong)?;
        self.bytes.get(start..self.at).ok_or(Stop::NeedsMore)
    }

    /// What it has passed since it was at `start`.
    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..self.at]
    }
}
