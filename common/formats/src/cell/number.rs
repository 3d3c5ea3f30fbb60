//! Numbers as any locale writes them.

use std::borrow::Cow;

use super::Fault;
use super::conventions::Votes;
use crate::record::Spelling;

const NOT_A_NUMBER: Fault = Cow::Borrowed("is not a number");
pub(crate) const UNSETTLED_MARK: &str = "may have three decimal places or be in the thousands, and the other rows do \
                                         not settle it; set the field's `decimal_mark` to \".\" or \",\"";
const MAX_DECIMAL_DIGITS: u32 = 38;

pub(crate) fn parse_int(text: &str, spelling: Spelling, decimal_comma: &mut Votes) -> Result<i64, Fault> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    let plain = plain_spelling(text, spelling, decimal_comma)?;
    if spelling == Spelling::Written && plain.ends_with(".000") && !decimal_comma.has_votes() {
        return Err("could be a whole number or a thousand times that; write it with no separator".into());
    }
    let number = scaled(&plain, 0, "is not a whole number")?;
    let significant_digits =
        plain.split(['e', 'E']).next().unwrap_or_default().bytes().filter(u8::is_ascii_digit).count();
    if number.unsigned_abs() >= 100_000_000_000 && significant_digits <= number.unsigned_abs().ilog10() as usize {
        return Err("has lost its last digits, as long numbers do in a spreadsheet; export the column as text".into());
    }
    i64::try_from(number).map_err(|_| "is too large for an int; make the field a decimal or text".into())
}

pub(crate) fn parse_float(text: &str, spelling: Spelling, decimal_comma: &mut Votes) -> Result<f64, Fault> {
    let number = plain_spelling(text, spelling, decimal_comma)?.parse::<f64>();
    number.ok().filter(|number| number.is_finite()).ok_or(NOT_A_NUMBER)
}

/// The number times 10 to the `scale`. It is never rounded.
pub(crate) fn parse_decimal(
    text: &str,
    spelling: Spelling,
    decimal_comma: &mut Votes,
    scale: i8,
) -> Result<i128, Fault> {
    let plain = plain_spelling(text, spelling, decimal_comma)?;
    scaled(&plain, scale, "has more decimal places than the field keeps; raise its `scale`")
}

fn scaled(plain: &str, scale: i8, too_precise: &'static str) -> Result<i128, Fault> {
    let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((plain, "0"));
    let exponent: i16 = exponent.parse().map_err(|_| NOT_A_NUMBER)?;
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return Err(NOT_A_NUMBER);
    }
    let kept = usize::try_from(whole.len() as i64 + i64::from(exponent) + i64::from(scale)).unwrap_or(0);
    if digits().skip(kept).any(|digit| digit != b'0') {
        return Err(too_precise.into());
    }
    let mut padded = digits().chain(std::iter::repeat(b'0')).take(kept);
    let size = padded.try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    let size = size.filter(|&size| size < 10_i128.pow(MAX_DECIMAL_DIGITS)).ok_or("has too many digits")?;
    Ok(if mantissa.starts_with('-') { -size } else { size })
}

/// The number with a decimal point and nothing between its thousands.
fn plain_spelling<'a>(text: &'a str, spelling: Spelling, decimal_comma: &mut Votes) -> Result<Cow<'a, str>, Fault> {
    if spelling == Spelling::Typed {
        return Ok(text.into());
    }
    let unsigned = text.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    if !mantissa.chars().all(|character| character.is_ascii_digit() || is_separator(character)) {
        return Err(NOT_A_NUMBER);
    }
    let mark = decimal_mark(mantissa, !exponent.is_empty(), decimal_comma)?;
    let (whole, fraction) = mark.map_or((mantissa, ""), |at| (&mantissa[..at], &mantissa[at + 1..]));
    let is_grouped = whole.contains(is_separator);
    if (is_grouped && !is_grouped_in_threes(whole)) || fraction.contains(is_separator) {
        return Err(NOT_A_NUMBER);
    }
    if !is_grouped && !text.contains([',', '\u{2212}']) {
        return Ok(text.into());
    }
    let sign = if text.starts_with(['-', '\u{2212}']) { "-" } else { "" };
    let point = if mark.is_some() { "." } else { "" };
    Ok(format!("{sign}{}{point}{fraction}{exponent}", whole.replace(is_separator, "")).into())
}

fn is_separator(character: char) -> bool {
    matches!(character, '.' | ',' | ' ' | '\'' | '\u{2019}' | '\u{a0}' | '\u{202f}')
}

fn is_grouped_in_threes(whole: &str) -> bool {
    let mut groups = whole.split(is_separator);
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3)
}

/// Where the decimal mark is, if there is one.
fn decimal_mark(mantissa: &str, has_exponent: bool, decimal_comma: &mut Votes) -> Result<Option<usize>, Fault> {
    let Some(last) = mantissa.rfind(['.', ',']) else { return Ok(None) };
    let is_comma = mantissa.as_bytes()[last] == b',';
    let before = &mantissa[..last];
    if before.contains(if is_comma { ',' } else { '.' }) {
        // A mark that comes twice is between thousands.
        if is_grouped_in_threes(mantissa) {
            decimal_comma.vote(!is_comma);
        }
        return Ok(None);
    }
    if has_exponent || before.contains(is_separator) || !is_grouped_in_threes(mantissa) {
        decimal_comma.vote(is_comma);
        return Ok(Some(last));
    }
    match decimal_comma.verdict() {
        Some(verdict) => Ok((verdict == is_comma).then_some(last)),
        None if !is_comma && !decimal_comma.has_votes() => Ok(Some(last)),
        None => Err(UNSETTLED_MARK.into()),
    }
}
