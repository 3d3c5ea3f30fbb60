//! Instants and lengths of time. Event time is microseconds since the Unix epoch.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use crate::wall_clock::now;

pub const MICROS_PER_SECOND: i64 = 1_000_000;

/// The instant of an event time, held within the years that chrono can spell.
pub fn instant(micros: i64) -> DateTime<Utc> {
    let limit = if micros < 0 { DateTime::<Utc>::MIN_UTC } else { DateTime::<Utc>::MAX_UTC };
    DateTime::from_timestamp_micros(micros).unwrap_or(limit)
}

/// How far event time has come: no later on-time row is earlier than this.
///
/// It is stored and sent as its microseconds, with the two ends of their range for [`Self::NONE`] and [`Self::END`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Watermark(i64);

impl Watermark {
    /// Nothing has been promised yet.
    pub const NONE: Self = Self(i64::MIN);
    /// No row will come.
    pub const END: Self = Self(i64::MAX);

    #[inline]
    pub const fn at(micros: i64) -> Self {
        Self(micros)
    }

    /// For storing it, and for comparing it with event times.
    #[inline]
    pub const fn micros(self) -> i64 {
        self.0
    }

    #[inline]
    pub fn has_begun(self) -> bool {
        self != Self::NONE
    }

    #[inline]
    pub fn has_ended(self) -> bool {
        self == Self::END
    }

    /// Its event time, if it has begun and has not ended.
    #[inline]
    pub fn time(self) -> Option<i64> {
        (self.has_begun() && !self.has_ended()).then_some(self.0)
    }

    /// Whether a row of this event time would be late.
    #[inline]
    pub fn has_passed(self, time: i64) -> bool {
        time < self.0
    }

    /// Moves it by some microseconds, unless it has not begun or has ended. No move ends it.
    #[inline]
    pub fn shifted(self, by: i64) -> Self {
        self.time().map_or(self, |time| Self(time.saturating_add(by).min(Self::END.0 - 1)))
    }
}

/// A length of time as settings spell it: `"250ms"`, `"5s"`, `"7d"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn micros(self) -> i64 {
        i64::try_from(self.0.as_micros()).unwrap_or(i64::MAX)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a length of time; write it like \"500ms\", \"5s\", \"10m\" or \"7d\"")]
pub struct InvalidSpan(String);

impl TryFrom<String> for Span {
    type Error = InvalidSpan;

    fn try_from(text: String) -> Result<Self, InvalidSpan> {
        humantime::parse_duration(text.trim()).map(Self).map_err(|_| InvalidSpan(text))
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Days stay days: humantime would turn 45 of them into a month and a remainder.
        const DAY: u64 = 86_400;
        let days = self.0.as_secs() / DAY;
        let rest = self.0 - Duration::from_secs(days * DAY);
        match days {
            0 => humantime::format_duration(rest).fmt(f),
            _ if rest.is_zero() => write!(f, "{days}d"),
            _ => write!(f, "{days}d {}", humantime::format_duration(rest)),
        }
    }
}
