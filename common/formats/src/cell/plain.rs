//! Numbers in their commonest spelling, read without the general rules. `None` leaves a cell to those.
//!
//! Each function takes the cell's place in a longer text, so that it can load eight bytes at once.

use std::ops::Range;

/// Up to 16 digits.
#[inline(always)]
pub(crate) fn count(text: &[u8], cell: Range<usize>) -> Option<i64> {
    match cell.len() {
        length @ 1..=8 => digits(text, cell.start, length),
        length @ 9..=16 => Some(digits(text, cell.start, length - 8)? * 100_000_000 + digits(text, cell.end - 8, 8)?),
        _ => None,
    }
}

#[inline(always)]
pub(crate) fn int(text: &[u8], cell: Range<usize>) -> Option<i64> {
    match text.get(cell.start)? {
        b'-' => count(text, cell.start + 1..cell.end).map(|size| -size),
        _ => count(text, cell),
    }
}

/// From one to eight digits, which are checked and summed side by side in one word.
#[inline(always)]
fn digits(text: &[u8], start: usize, length: usize) -> Option<i64> {
    const EACH_BYTE: u64 = u64::MAX / 0xff;
    let word = u64::from_le_bytes(*text.get(start..)?.first_chunk()?);
    let singles = (word ^ (EACH_BYTE * u64::from(b'0'))) << (64 - 8 * length);
    if (singles.wrapping_add(EACH_BYTE * (0x80 - 10)) | singles) & (EACH_BYTE * 0x80) != 0 {
        return None;
    }
    let pairs = (singles * 10 + (singles >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(i64::from((fours.wrapping_mul(10_000) + (fours >> 32)) as u32))
}

/// What a number's point says of its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Point {
    Absent,
    Decimal,
    /// As in `1.234`.
    MayPartThousands,
}

/// Digits with at most one point among them. The digits and the power of ten are both exact as floats, so their
/// quotient is correctly rounded.
#[inline]
pub(crate) fn float(text: &[u8], cell: Range<usize>) -> Option<(f64, Point)> {
    const POWERS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let cell = text.get(cell)?;
    let (sign, unsigned) = cell.strip_prefix(b"-").map_or((1.0, cell), |unsigned| (-1.0, unsigned));
    if unsigned.len() > POWERS.len() + 1 {
        return None;
    }
    let (whole, size) = leading_digits(unsigned, 0);
    match &unsigned[whole..] {
        _ if whole == 0 => None,
        [] => Some((sign * size as f64, Point::Absent)),
        [b'.', fraction @ ..] if !fraction.is_empty() => {
            let (places, size) = leading_digits(fraction, size);
            let is_unclear = places == 3 && whole <= 3 && unsigned[0] != b'0';
            let point = if is_unclear { Point::MayPartThousands } else { Point::Decimal };
            (places == fraction.len()).then(|| (sign * size as f64 / POWERS[places], point))
        }
        _ => None,
    }
}

/// How many digits `text` opens with, and `sum` with them written after it.
#[inline]
fn leading_digits(text: &[u8], sum: i64) -> (usize, i64) {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold((0, sum), |(count, sum), digit| (count + 1, sum * 10 + i64::from(digit - b'0')))
}
