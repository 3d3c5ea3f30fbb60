//! PostgreSQL's patterns. It would copy letters that it does not know, which hides a mistake, so those are refused.

use chrono::{Datelike, Timelike};

use super::error::PatternError;
use super::part::{Case, Part, Time};

/// The longest name of a month or a day.
const NAME_WIDTH: usize = 9;

type NumberCode = (&'static str, fn(&Time) -> i64, usize);

/// A code comes before any other that it starts with.
const NUMBERS: [NumberCode; 19] = [
    ("HH24", |time| time.hour().into(), 2),
    ("HH12", |time| time.hour12().1.into(), 2),
    ("HH", |time| time.hour12().1.into(), 2),
    ("MI", |time| time.minute().into(), 2),
    ("SSSSS", |time| time.num_seconds_from_midnight().into(), 1),
    ("SSSS", |time| time.num_seconds_from_midnight().into(), 1),
    ("SS", |time| time.second().into(), 2),
    ("YYYY", |time| time.year().into(), 4),
    ("YY", |time| (time.year() % 100).into(), 2),
    ("IYYY", |time| time.iso_week().year().into(), 4),
    ("IW", |time| time.iso_week().week().into(), 2),
    ("ID", |time| time.weekday().number_from_monday().into(), 1),
    ("MM", |time| time.month().into(), 2),
    ("DDD", |time| time.ordinal().into(), 3),
    ("DD", |time| time.day().into(), 2),
    ("D", |time| time.weekday().number_from_sunday().into(), 1),
    ("WW", |time| (time.ordinal0() / 7 + 1).into(), 2),
    ("W", |time| (time.day0() / 7 + 1).into(), 1),
    ("Q", |time| time.quarter().into(), 1),
];
const WORDS: [(&str, &str, usize); 6] = [
    ("MONTH", "%B", NAME_WIDTH),
    ("MON", "%b", 0),
    ("DAY", "%A", NAME_WIDTH),
    ("DY", "%a", 0),
    ("AM", "%p", 0),
    ("PM", "%p", 0),
];
const FRACTIONS: [(&str, usize); 8] =
    [("MS", 3), ("US", 6), ("FF1", 1), ("FF2", 2), ("FF3", 3), ("FF4", 4), ("FF5", 5), ("FF6", 6)];

pub fn parse(pattern: &str) -> Result<Vec<Part>, PatternError> {
    if ["HH:MM", "HH12:MM", "HH24:MM"].iter().any(|slip| pattern.to_uppercase().contains(slip)) {
        return Err(PatternError::OtherDialect("`MM` is the month, and minutes are `MI`"));
    }
    let (mut parts, mut rest) = (Vec::new(), pattern);
    while let Some(sign) = rest.chars().next() {
        if sign == '"' {
            let (text, after) = rest[1..].split_once('"').ok_or(PatternError::OpenDoubleQuote)?;
            parts.extend(text.chars().map(Part::Literal));
            rest = after;
        } else if sign.is_ascii_alphabetic() {
            let unknown = PatternError::UnknownPostgresCode(format!("{rest:.8}"));
            parts.push(take_code(&mut rest).ok_or(unknown)?);
        } else {
            parts.push(Part::Literal(sign));
            rest = &rest[sign.len_utf8()..];
        }
    }
    Ok(parts)
}

fn take_code(rest: &mut &str) -> Option<Part> {
    let is_padded = !take(rest, "FM");
    let padded = |width| if is_padded { width } else { 0 };
    let case = match rest.as_bytes() {
        [b'a'..=b'z', ..] => Case::Lower,
        [_, b'a'..=b'z', ..] => Case::Unchanged,
        _ => Case::Upper,
    };
    if let Some((_, code, width)) = WORDS.into_iter().find(|(name, ..)| take(rest, name)) {
        Some(Part::Word(code, case, padded(width)))
    } else if let Some((_, value, width)) = NUMBERS.into_iter().find(|(name, ..)| take(rest, name)) {
        Some(Part::Number(value, padded(width)))
    } else if let Some((_, digits)) = FRACTIONS.into_iter().find(|(name, _)| take(rest, name)) {
        Some(Part::Fraction(digits))
    } else if take(rest, "TZH:TZM") {
        Some(Part::Offset { separator: ":", omits_zero_minutes: false, writes_utc_as_z: false })
    } else if take(rest, "OF") {
        Some(Part::Offset { separator: ":", omits_zero_minutes: true, writes_utc_as_z: false })
    } else {
        take(rest, "TZ").then_some(Part::ZoneName(case))
    }
}

fn take(rest: &mut &str, code: &str) -> bool {
    let after = rest.split_at_checked(code.len()).filter(|(start, _)| start.eq_ignore_ascii_case(code));
    after.map(|(_, after)| *rest = after).is_some()
}
