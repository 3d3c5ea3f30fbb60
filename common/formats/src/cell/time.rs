//! Timestamps: from a cell's text, through the provider's clock, to microseconds since 1970 in UTC.

use std::borrow::Cow;
use std::ops::Range;

use chrono::format::{Fixed, Item, Parsed, StrftimeItems, parse, parse_and_remainder};
use chrono::{Datelike, LocalResult, NaiveDate, NaiveTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;
use citypro_model::contract::Calendar;

use super::conventions::Votes;
pub(crate) use super::time_spelling::UNSETTLED_ORDER;
use super::time_spelling::{Reading, Zone, fraction_in, recognise};
use super::{Fault, calendar, plain};
use crate::record::Spelling;

/// The years 1 to 9999, which RFC 3339 can spell.
const SPELLABLE_MICROS: Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

enum Format {
    Usual,
    /// The usual spellings, with the order of `01/02` settled.
    Ordered {
        day_first: bool,
    },
    /// A count since 1970, whose unit is 10 to the `places` microseconds.
    Epoch {
        places: u32,
    },
    EpochNanos,
    SpreadsheetDays,
    Pattern {
        pattern: String,
        items: Vec<Item<'static>>,
        clock_digits: usize,
    },
}

#[derive(Debug, thiserror::Error)]
#[error(
    "format {0:?} is not day_first, month_first, epoch_s, epoch_ms, epoch_us, epoch_ns, excel, or a pattern such as \
     \"%d/%m/%Y %H:%M\""
)]
pub(crate) struct UnknownTimeFormat(String);

pub(crate) struct TimeReader {
    format: Format,
    calendar: Option<Calendar>,
    zone: Tz,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Instant {
    pub micros: i64,
    /// The clock showed this time twice that night.
    pub occurred_twice: bool,
}

impl TimeReader {
    pub fn usual(calendar: Option<Calendar>, zone: Tz) -> Self {
        Self { format: Format::Usual, calendar, zone }
    }

    pub fn new(format: Option<&str>, calendar: Option<Calendar>, zone: Tz) -> Result<Self, UnknownTimeFormat> {
        let format = match format {
            None => Format::Usual,
            Some("epoch_s") => Format::Epoch { places: 6 },
            Some("epoch_ms") => Format::Epoch { places: 3 },
            Some("epoch_us") => Format::Epoch { places: 0 },
            Some("epoch_ns") => Format::EpochNanos,
            Some("day_first") => Format::Ordered { day_first: true },
            Some("month_first") => Format::Ordered { day_first: false },
            Some("excel") => Format::SpreadsheetDays,
            Some(pattern) => {
                let items = StrftimeItems::new(pattern).parse_to_owned().ok().filter(|_| pattern.contains('%'));
                let items = items.ok_or_else(|| UnknownTimeFormat(pattern.into()))?;
                let clock_digits = match pattern.rsplit(' ').next() {
                    Some("%H%M") => 4,
                    Some("%H%M%S") => 6,
                    _ => 0,
                };
                Format::Pattern { pattern: pattern.to_owned(), items, clock_digits }
            }
        };
        Ok(Self { format, calendar, zone })
    }

    pub fn takes_usual_spellings(&self) -> bool {
        matches!(self.format, Format::Usual | Format::Ordered { .. })
    }

    /// As [`Self::parse`] in microseconds, for a whole count since 1970. `None` leaves the cell to that.
    #[inline]
    pub fn plain_count(&self, text: &[u8], cell: Range<usize>) -> Option<i64> {
        let unit = match (&self.format, &text[cell.clone()]) {
            (Format::Epoch { places }, _) => 10_i64.pow(*places),
            (Format::Usual, digits @ [b'1', ..]) if digits.len() == 13 => 1_000,
            (Format::Usual, digits @ [b'1', ..]) if digits.len() == 10 => 1_000_000,
            _ => return None,
        };
        plain::count(text, cell)?.checked_mul(unit).filter(|micros| SPELLABLE_MICROS.contains(micros))
    }

    /// `previous` is the time of the row before, which tells the two passes of a repeated hour apart.
    pub fn parse(
        &self,
        text: &str,
        spelling: Spelling,
        day_first: &mut Votes,
        previous: Option<i64>,
    ) -> Result<Instant, Fault> {
        let padded;
        let reading = match &self.format {
            Format::Usual => recognise(text, self.calendar, day_first),
            Format::Ordered { day_first } => recognise(text, self.calendar, &mut Votes::settled(*day_first)),
            Format::Epoch { places } => from_epoch(text, *places).ok_or("is not a count since 1970".into()),
            Format::EpochNanos => from_epoch_nanos(text).ok_or("is not a count since 1970".into()),
            Format::SpreadsheetDays => from_spreadsheet_days(text).ok_or("is not a spreadsheet's day number".into()),
            Format::Pattern { pattern, items, clock_digits } => {
                padded = with_whole_clock(text, *clock_digits);
                from_pattern(&padded, items, self.calendar)
                    .unwrap_or_else(|| Err(format!("is not a time in the format {pattern:?}").into()))
            }
        };
        // A workbook's own date cell has no spelling for a format to describe.
        let reading = match reading {
            Err(fault) if spelling == Spelling::Typed && text.contains('-') => {
                recognise(text, self.calendar, day_first).or(Err(fault))
            }
            other => other,
        };
        let instant = self.resolve(&reading?, previous).or_else(|fault| from_rfc_822(text).ok_or(fault))?;
        if SPELLABLE_MICROS.contains(&instant.micros) {
            Ok(instant)
        } else {
            Err("is outside the years 1 to 9999".into())
        }
    }

    fn resolve(&self, reading: &Reading, previous: Option<i64>) -> Result<Instant, Fault> {
        let at_offset = |seconds: i32| reading.local.and_utc().timestamp_micros() - i64::from(seconds) * 1_000_000;
        let once = |micros| Ok(Instant { micros, occurred_twice: false });
        if let Zone::SecondsEast(seconds) = reading.zone {
            return once(at_offset(seconds));
        }
        let zone = if let Zone::Named(zone) = reading.zone { zone } else { self.zone };
        let candidates = zone.from_local_datetime(&reading.local);
        if let Zone::Abbreviation(letters) = reading.zone {
            let mut both = candidates.earliest().into_iter().chain(candidates.latest());
            let named = both.find(|time| time.offset().to_string() == letters);
            let unknown = || format!("is not in the contract's timezone, {}, on that date", self.zone);
            return once(named.ok_or_else(unknown)?.timestamp_micros());
        }
        match candidates {
            LocalResult::Single(time) => once(time.timestamp_micros()),
            LocalResult::Ambiguous(earlier, later) => {
                let (earlier, later) = (earlier.timestamp_micros(), later.timestamp_micros());
                let later_is_nearer =
                    previous.is_some_and(|previous| later.abs_diff(previous) < earlier.abs_diff(previous));
                Ok(Instant { micros: if later_is_nearer { later } else { earlier }, occurred_twice: true })
            }
            // The clock had not been put forward yet, so it still kept the day before's offset.
            LocalResult::None => {
                let day_before = reading.local - TimeDelta::days(1);
                once(at_offset(zone.offset_from_utc_datetime(&day_before).fix().local_minus_utc()))
            }
        }
    }
}

/// In a date such as RSS has, the standard says what `EST` and its like mean.
fn from_rfc_822(text: &str) -> Option<Instant> {
    const ZONES: [&str; 9] = ["UT", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];
    let has_form = text.get(3..4) == Some(",") && ZONES.contains(&text.rsplit(' ').next()?);
    let time = chrono::DateTime::parse_from_rfc2822(text).ok().filter(|_| has_form)?;
    Some(Instant { micros: time.timestamp_micros(), occurred_twice: false })
}

fn from_epoch(text: &str, places: u32) -> Option<Reading<'static>> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let fraction = fraction.bytes().all(|byte| byte.is_ascii_digit()).then(|| fraction_in(fraction, places))?;
    let fraction = if whole.starts_with('-') { -fraction } else { fraction };
    let micros = whole.parse::<i64>().ok()?.checked_mul(10_i64.pow(places))?.checked_add(fraction)?;
    Some(Reading { local: chrono::DateTime::from_timestamp_micros(micros)?.naive_utc(), zone: Zone::SecondsEast(0) })
}

fn from_epoch_nanos(text: &str) -> Option<Reading<'static>> {
    let local = chrono::DateTime::from_timestamp_micros(text.parse::<i64>().ok()?.div_euclid(1_000))?.naive_utc();
    Some(Reading { local, zone: Zone::SecondsEast(0) })
}

fn from_spreadsheet_days(text: &str) -> Option<Reading<'static>> {
    const DAYS_BEFORE_1970: f64 = 25_569.0;
    if let Some((days, clock)) = text.split_once(' ') {
        let spelled = format!("{} {clock}", from_spreadsheet_days(days)?.local.date());
        let reading = recognise(&spelled, Some(Calendar::Gregorian), &mut Votes::default()).ok()?;
        return matches!(reading.zone, Zone::Unstated)
            .then_some(Reading { local: reading.local, zone: Zone::Unstated });
    }
    let days = text.replace(',', ".").parse::<f64>().ok().filter(|days| (61.0..3e6).contains(days))?;
    let seconds = ((days - DAYS_BEFORE_1970) * 86_400.0).round() as i64;
    Some(Reading { local: chrono::DateTime::from_timestamp(seconds, 0)?.naive_utc(), zone: Zone::Unstated })
}

/// A clock that was stored as a number has lost its leading zeros.
fn with_whole_clock(text: &str, clock_digits: usize) -> Cow<'_, str> {
    let (date, clock) = text.split_at(text.rfind(' ').map_or(0, |space| space + 1));
    if clock.len() < clock_digits { format!("{date}{clock:0>clock_digits$}").into() } else { text.into() }
}

/// `None` if the text does not fit the pattern.
fn from_pattern<'a>(
    text: &'a str,
    items: &[Item<'static>],
    calendar: Option<Calendar>,
) -> Option<Result<Reading<'a>, Fault>> {
    let (parsed, zone_name) = parse_with_zone_name(text, items)?;
    if let Some(seconds) = parsed.timestamp() {
        let local = chrono::DateTime::from_timestamp(seconds, parsed.nanosecond().unwrap_or(0))?.naive_utc();
        return Some(Ok(Reading { local, zone: Zone::SecondsEast(0) }));
    }
    let Some(zone) = parsed.offset().map(Zone::SecondsEast).or_else(|| Zone::of(zone_name)) else {
        return Some(Err("names a time zone that is not known".into()));
    };
    let clock = clock_of(parsed.clone())?;
    Some(date_of(parsed, calendar)?.map(|date| Reading { local: date.and_time(clock), zone }))
}

/// chrono passes over what `%Z` stands for.
fn parse_with_zone_name<'a>(text: &'a str, items: &[Item<'static>]) -> Option<(Parsed, &'a str)> {
    let mut parsed = Parsed::new();
    let Some(place) = items.iter().position(|item| *item == Item::Fixed(Fixed::TimezoneName)) else {
        parse(&mut parsed, text, items.iter()).ok()?;
        return Some((parsed, ""));
    };
    let rest = parse_and_remainder(&mut parsed, text, items[..place].iter()).ok()?;
    let is_offset_next = matches!(items.get(place + 1), Some(Item::Fixed(_)));
    let is_in_name =
        |sign: char| sign.is_alphabetic() || (!is_offset_next && (sign.is_ascii_digit() || "+-:/_".contains(sign)));
    let (name, rest) = rest.split_at(rest.find(|sign| !is_in_name(sign)).unwrap_or(rest.len()));
    parse(&mut parsed, rest, items[place + 1..].iter()).ok()?;
    Some((parsed, name))
}

/// Parts that the pattern lacks are the first month and day.
fn date_of(mut parsed: Parsed, calendar: Option<Calendar>) -> Option<Result<NaiveDate, Fault>> {
    // `%Y` would take the `24` of a short date for the year 24.
    if parsed.year().is_some_and(|year| !(1000..=9999).contains(&year)) {
        return None;
    }
    if let Some(Calendar::Buddhist | Calendar::Persian) = calendar {
        let (month, day) = parsed.month().zip(parsed.day())?;
        return Some(calendar::date(calendar, parsed.year()?, month, day));
    }
    // Setting a part fails, and changes nothing, where the text gave it another value.
    if parsed.to_naive_date().is_err() {
        let _ = (parsed.set_month(1), parsed.set_day(1));
    }
    let date = parsed.to_naive_date().ok()?;
    Some(calendar::check_year(calendar, date.year()).map(|()| date))
}

/// Parts that the pattern lacks are zero.
fn clock_of(mut parsed: Parsed) -> Option<NaiveTime> {
    if parsed.hour_mod_12().is_none() {
        let _ = parsed.set_hour(0);
    }
    let _ = parsed.set_minute(0);
    parsed.to_naive_time().ok()
}
