//! A feed's next time is usually in the same minute as its last, and then only the seconds need reading.

use super::time::Instant;

/// The length of `2025-03-04T10:00`.
const OPENING_BYTES: usize = 16;

/// A minute that the general rules have read from ISO 8601.
pub(crate) struct Minute {
    opening: [u8; OPENING_BYTES],
    /// An offset of up to this many bytes, and its length.
    zone: ([u8; 6], usize),
    start: i64,
}

impl Minute {
    /// `None` unless every second of the minute is sure to be read alike.
    pub fn of(text: &[u8], instant: Instant) -> Option<Self> {
        let (opening, rest) = text.split_first_chunk::<OPENING_BYTES>()?;
        let fits = |(byte, shape): (&u8, &u8)| match shape {
            b'0' => byte.is_ascii_digit(),
            b'T' => matches!(byte, b'T' | b' '),
            _ => byte == shape,
        };
        // Until 1972, some zones changed their clocks in the middle of a minute.
        let is_regular = opening[..4] > b"1972"[..] && opening[11..13] < b"24"[..] && !instant.occurred_twice;
        if !(is_regular && opening.iter().zip(b"0000-00-00T00:00").all(fits)) {
            return None;
        }
        let (micros, offset) = seconds(rest).filter(|(_, rest)| matches!(rest, [] | [b'Z' | b'+' | b'-', ..]))?;
        let mut zone = [0; 6];
        zone.get_mut(..offset.len())?.copy_from_slice(offset);
        Some(Self { opening: *opening, zone: (zone, offset.len()), start: instant.micros - micros })
    }

    /// The time, if it is in this minute.
    #[inline]
    pub fn read(&self, text: &[u8]) -> Option<i64> {
        let (_, rest) = text.split_first_chunk().filter(|(opening, _)| **opening == self.opening)?;
        let (micros, offset) = seconds(rest)?;
        offset.iter().eq(&self.zone.0[..self.zone.1]).then_some(self.start + micros)
    }
}

/// Reads `:07` or `:07.25` as microseconds, and gives what follows.
#[inline]
fn seconds(text: &[u8]) -> Option<(i64, &[u8])> {
    const PLACE_VALUES: [i64; 6] = [100_000, 10_000, 1_000, 100, 10, 1];
    let [b':', tens @ b'0'..=b'5', units @ b'0'..=b'9', rest @ ..] = text else { return None };
    let mut micros = i64::from((tens - b'0') * 10 + (units - b'0')) * 1_000_000;
    let [b'.', fraction @ ..] = rest else { return Some((micros, rest)) };
    let mut places = 0;
    while let Some(digit @ b'0'..=b'9') = fraction.get(places) {
        micros += i64::from(digit - b'0') * PLACE_VALUES.get(places).unwrap_or(&0);
        places += 1;
    }
    Some((micros, &fraction[places..]))
}
