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

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        humantime::parse_duration(text.trim()).map(Self).map_err(|_| {
            format!("{text:?} is not a length of time; write it like \"500ms\", \"5s\", \"10m\" or \"7d\"")
        })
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
