//! The parts that a pattern is made of, in either dialect.

use std::fmt::{self, Write};

use arrow::array::timezone::Tz;
use chrono::{DateTime, FixedOffset, Timelike};
use datafusion::common::Result;

pub type Time = DateTime<FixedOffset>;

pub enum Part {
    Literal(char),
    /// With zeros before it, up to this width.
    Number(fn(&Time) -> i64, usize),
    /// This many digits of the second's fraction.
    Fraction(usize),
    /// What a strftime code gives, in this case, with spaces after it up to this width.
    Word(&'static str, Case, usize),
    Strftime(String),
    ZoneName(Case),
    Offset {
        /// Between the hours and the minutes.
        separator: &'static str,
        omits_zero_minutes: bool,
        writes_utc_as_z: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Case {
    Upper,
    Lower,
    Unchanged,
}

impl Case {
    fn apply(self, word: String) -> String {
        match self {
            Self::Upper => word.to_uppercase(),
            Self::Lower => word.to_lowercase(),
            Self::Unchanged => word,
        }
    }
}

/// Arrow's zones may be offsets, and only chrono's know their abbreviations.
pub struct Zone(Tz, Option<chrono_tz::Tz>);

pub struct Clock {
    time: Time,
    zone: Option<chrono_tz::Tz>,
}

impl Zone {
    /// A time with no zone is written as it stands.
    pub fn named(name: Option<&str>) -> Result<Self> {
        Ok(Self(name.unwrap_or("+00:00").parse()?, name.and_then(|name| name.parse().ok())))
    }

    pub fn clock_at(&self, micros: i64) -> Option<Clock> {
        /// About 30,000 years, so that no offset takes a time out of chrono's range.
        const FARTHEST: u64 = 1 << 60;
        let time = DateTime::from_timestamp_micros(micros).filter(|_| micros.unsigned_abs() < FARTHEST)?;
        Some(Clock { time: time.with_timezone(&self.0).fixed_offset(), zone: self.1 })
    }
}

impl Part {
    pub fn write(&self, Clock { time, zone }: &Clock, out: &mut impl Write) -> fmt::Result {
        match self {
            Self::Literal(sign) => out.write_char(*sign),
            Self::Number(value, width) => write!(out, "{:0width$}", value(time)),
            Self::Fraction(digits) => write!(out, "{:.digits$}", format!("{:09}", time.nanosecond())),
            Self::Word(code, case, width) => write!(out, "{:width$}", case.apply(time.format(code).to_string())),
            Self::Strftime(pattern) => write!(out, "{}", time.format(pattern)),
            Self::ZoneName(case) => {
                let name = zone.map(|zone| time.with_timezone(&zone).offset().to_string());
                out.write_str(&case.apply(name.unwrap_or_default()))
            }
            Self::Offset { separator, omits_zero_minutes, writes_utc_as_z } => {
                let minutes = time.offset().local_minus_utc() / 60;
                let sign = if minutes < 0 { '-' } else { '+' };
                match (minutes.abs() / 60, minutes.abs() % 60) {
                    (0, 0) if *writes_utc_as_z => out.write_char('Z'),
                    (hours, 0) if *omits_zero_minutes => write!(out, "{sign}{hours:02}"),
                    (hours, minutes) => write!(out, "{sign}{hours:02}{separator}{minutes:02}"),
                }
            }
        }
    }
}
