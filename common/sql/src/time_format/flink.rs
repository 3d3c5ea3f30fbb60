//! Flink's patterns, which are those of Java's `DateTimeFormatter`, in English.

use chrono::{Datelike, Timelike};

use super::error::PatternError;
use super::part::{Case, Part};

pub fn parse(pattern: &str) -> Result<Vec<Part>, PatternError> {
    if pattern.contains("HH24") || pattern.contains("HH12") {
        return Err(PatternError::OtherDialect("the hour is `HH`, or `hh` on a 12-hour clock"));
    }
    let (mut parts, mut signs, mut is_quoted) = (Vec::new(), pattern.chars().peekable(), false);
    while let Some(sign) = signs.next() {
        match sign {
            '\'' if signs.next_if_eq(&'\'').is_some() => parts.push(Part::Literal('\'')),
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted || !(sign.is_ascii_alphabetic() || "[]{}#".contains(sign)) => {
                parts.push(Part::Literal(sign))
            }
            _ => parts.push(code(sign, 1 + std::iter::from_fn(|| signs.next_if_eq(&sign)).count())?),
        }
    }
    if is_quoted { Err(PatternError::OpenQuote) } else { Ok(parts) }
}

fn code(letter: char, count: usize) -> Result<Part, PatternError> {
    let number = |value| Part::Number(value, count);
    let word = |code| Part::Word(code, Case::Unchanged, 0);
    Ok(match (letter, count) {
        ('y', 2) => number(|time| (time.year() % 100).into()),
        ('y', 1..=4) => number(|time| time.year().into()),
        ('Q', 1..=2) => number(|time| time.quarter().into()),
        ('M', 1..=2) => number(|time| time.month().into()),
        ('M', 3) => word("%b"),
        ('M', 4) => word("%B"),
        ('d', 1..=2) => number(|time| time.day().into()),
        ('D', 1 | 3) => number(|time| time.ordinal().into()),
        ('E', 1..=3) => word("%a"),
        ('E', 4) => word("%A"),
        ('a', 1) => word("%p"),
        ('H', 1..=2) => number(|time| time.hour().into()),
        ('h', 1..=2) => number(|time| time.hour12().1.into()),
        ('K', 1..=2) => number(|time| (time.hour() % 12).into()),
        ('k', 1..=2) => number(|time| ((time.hour() + 23) % 24 + 1).into()),
        ('m', 1..=2) => number(|time| time.minute().into()),
        ('s', 1..=2) => number(|time| time.second().into()),
        ('S', 1..=9) => Part::Fraction(count),
        ('z', 1..=3) => Part::ZoneName(Case::Unchanged),
        ('Z', 1..=3) => Part::Offset { separator: "", omits_zero_minutes: false, writes_utc_as_z: false },
        ('X' | 'x', 1..=3) => Part::Offset {
            separator: if count == 3 { ":" } else { "" },
            omits_zero_minutes: count == 1,
            writes_utc_as_z: letter == 'X',
        },
        ('Y' | 'w' | 'W' | 'e', _) => return Err(PatternError::NeedsLocale(letter)),
        ('D', 2) => return Err(PatternError::OtherDialect("the day of the month is `dd`, and of the year `DDD`")),
        _ => return Err(PatternError::UnknownFlinkCode(letter.to_string().repeat(count))),
    })
}
