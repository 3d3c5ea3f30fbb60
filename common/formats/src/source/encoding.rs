//! Tells a text file's encoding from the file as a whole: its first accent may be a long way in.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::{read_block, read_capped};
use crate::error::FormatError;

/// The search ends once it has found this much text that is not ASCII.
const SAMPLE_BYTES: usize = 32 << 10;

pub(super) fn detect(mut input: impl Read) -> Result<&'static Encoding, FormatError> {
    let mut block = Vec::new();
    read_block(&mut input, &mut block)?;
    if let Some(encoding) = from_opening(&block)? {
        return Ok(encoding);
    }
    let sample = lines_beyond_ascii(&mut input, block)?;
    // Other encodings seldom form UTF-8 by chance, so a few bad bytes among many good ones are damage.
    let good: usize = sample.utf8_chunks().map(|chunk| chunk.valid().chars().filter(|c| !c.is_ascii()).count()).sum();
    let bad = sample.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    if good >= bad * 2 {
        return Ok(UTF_8);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, true);
    Ok(detector.guess(None, Utf8Detection::Deny))
}

/// The encoding, if a file's first block settles it. Any other is one in which ASCII is spelled as ASCII.
pub(super) fn from_opening(block: &[u8]) -> Result<Option<&'static Encoding>, FormatError> {
    let encoding = Encoding::for_bom(block).map(|(encoding, _)| encoding).or_else(|| utf16_unmarked(block));
    let is_control = |byte: &&u8| matches!(byte, 1..=8 | 14..=25 | 28..=31);
    if encoding.is_none() && block.iter().take(4096).filter(is_control).count() * 20 > block.len().clamp(100, 4096) {
        return Err(FormatError::new(
            "this is a binary file of no known format; the known ones are CSV, Excel, JSON, GeoJSON, Avro, Parquet \
             and GTFS-Realtime",
        ));
    }
    Ok(encoding)
}

/// In UTF-16, every other byte of delimiters and digits is zero.
fn utf16_unmarked(block: &[u8]) -> Option<&'static Encoding> {
    let opening = &block[..block.len().min(1024)];
    let zeros = |offset: usize| opening.iter().skip(offset).step_by(2).filter(|&&byte| byte == 0).count();
    match (zeros(0), zeros(1)) {
        (even, odd) if odd * 4 > opening.len() && even * 8 < odd => Some(UTF_16LE),
        (even, odd) if even * 4 > opening.len() && odd * 8 < even => Some(UTF_16BE),
        _ => None,
    }
}

fn lines_beyond_ascii(input: &mut impl Read, mut block: Vec<u8>) -> io::Result<Vec<u8>> {
    let mut sample = Vec::new();
    while !block.is_empty() && sample.len() < SAMPLE_BYTES {
        if Encoding::ascii_valid_up_to(&block) < block.len() {
            for line in block.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.is_ascii()) {
                if sample.len() < SAMPLE_BYTES {
                    sample.extend_from_slice(line);
                }
            }
        }
        read_block(input, &mut block)?;
    }
    Ok(sample)
}

/// Reads a small file that a person typed, such as a contract or a rule, however their editor encoded it.
pub fn read_text(path: &Path) -> Result<String, FormatError> {
    let decode = || {
        let bytes = read_capped(File::open(path)?)?;
        let (text, _, is_damaged) = detect(&bytes[..])?.decode(&bytes);
        if is_damaged {
            Err(FormatError::new("it holds bytes that are not text; save it as UTF-8"))
        } else {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
    };
    decode().map_err(|error| error.in_input(&path.display().to_string()))
}
