//! Bytes to text, in the encoding that a contract states. Only inference guesses one.

use std::fs::File;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::read_capped;
use crate::error::FormatError;

/// Stands for bytes that do not decode. No UTF-8 has it, so its row is refused, where U+FFFD would pass as text.
const MALFORMED: u8 = 0xff;

pub(crate) fn for_label(label: Option<&str>) -> Result<Option<&'static Encoding>, FormatError> {
    let Some(label) = label else { return Ok(None) };
    Encoding::for_label_no_replacement(label.as_bytes()).map(Some).ok_or_else(|| {
        FormatError::new(format!(
            "`encoding` is {label:?}, which is not a label such as \"utf-8\", \"windows-1252\" or \"utf-16le\""
        ))
    })
}

/// Gives the UTF-8 of `bytes`, in pieces.
pub(super) fn transcode(decoder: &mut Decoder, mut bytes: &[u8], is_last: bool, mut take: impl FnMut(&[u8])) {
    let mut text = [0; 16 << 10];
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut text, is_last);
        take(&text[..written]);
        bytes = &bytes[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => take(&[MALFORMED]),
        }
    }
}

/// The likeliest encoding of a sample that is not UTF-8. One that is, but for some damaged lines, gets none.
pub(crate) fn guess(sample: &[u8]) -> Option<&'static Encoding> {
    const MOST_LINES: usize = 2_000;
    if Encoding::for_bom(sample).is_some() || str::from_utf8(sample).is_ok() {
        return None;
    }
    let beyond_ascii = sample.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.is_ascii());
    let (utf8, other): (Vec<_>, Vec<_>) = beyond_ascii.take(MOST_LINES).partition(|line| str::from_utf8(line).is_ok());
    (other.len() > utf8.len()).then(|| {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&other.concat(), false);
        detector.guess(None, Utf8Detection::Deny)
    })
}

/// Reads a small file that a person typed, such as a contract or a rule. It is UTF-8, or has a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, FormatError> {
    let decode = || match UTF_8.decode(&read_capped(File::open(path)?)?) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        (_, _, true) => Err(FormatError::new("this is not UTF-8 text; save it as UTF-8")),
    };
    decode().map_err(|error| error.in_input(&path.display().to_string()))
}
