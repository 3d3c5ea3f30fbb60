//! Recognises the usual ways to write a time when the contract gives no `format`.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use chrono_tz::Tz;
use citypro_model::contract::Calendar;

use super::Fault;
use super::calendar::{self, NO_SUCH_DATE};
use super::conventions::Votes;

const NOT_A_TIME: &str = "is not a date or time in a usual spelling; give the field a `format`";
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// What a clock showed, and what the text says about whose clock it was.
pub(super) struct Reading<'a> {
    pub local: NaiveDateTime,
    pub zone: Zone<'a>,
}

pub(super) enum Zone<'a> {
    Unstated,
    SecondsEast(i32),
    Abbreviation(&'a str),
    Named(Tz),
}

impl<'a> Zone<'a> {
    /// From a name such as `UTC`, `GMT+3`, `CDT` or `America/Chicago`.
    pub fn of(name: &'a str) -> Option<Self> {
        if name.contains('/') { name.parse().ok().map(Self::Named) } else { Scanner(name).zone() }
    }
}

pub(super) fn recognise<'a>(
    text: &'a str,
    calendar: Option<Calendar>,
    day_first: &mut Votes,
) -> Result<Reading<'a>, Fault> {
    if let Some(reading) = bare_number(text) {
        return reading;
    }
    let mut scanner = Scanner(text);
    let date = scanner.date(calendar, day_first)?;
    let mut time = scanner.time_of_day().ok_or(NOT_A_TIME)?;
    if time.is_zero() && scanner.0.starts_with(' ') {
        // A date column that was exported with a midnight, joined to its time column.
        time = scanner.time_of_day().ok_or(NOT_A_TIME)?;
    }
    if time > TimeDelta::days(1) {
        return Err("has a clock past 24:00, and so could be on that date or the next".into());
    }
    let zone = scanner.zone().ok_or(NOT_A_TIME)?;
    Ok(Reading { local: date.and_time(NaiveTime::MIN) + time, zone })
}

/// The unit of a count since 1970 is told by its length, for the years 2001 to 2033.
fn bare_number(text: &str) -> Option<Result<Reading<'static>, Fault>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let places = match whole.len() {
        5 => return Some(Err("may be a spreadsheet's day number; if so, set `format = \"excel\"`".into())),
        10 if whole.starts_with('1') => 6,
        13 if whole.starts_with('1') => 3,
        16 if whole.starts_with('1') => 0,
        19 if whole.starts_with('1') => return bare_number(&whole[..16]),
        _ => return None,
    };
    let micros = whole.parse::<i64>().ok()? * 10_i64.pow(places) + fraction_in(fraction, places);
    Some(Ok(Reading { local: DateTime::from_timestamp_micros(micros)?.naive_utc(), zone: Zone::SecondsEast(0) }))
}

/// The first `places` digits of a fraction, as a whole number.
pub(super) fn fraction_in(digits: &str, places: u32) -> i64 {
    let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(places as usize);
    padded.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

fn position_of_name(names: &[&str], word: &str) -> Option<u32> {
    let starts = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(starts).filter(|_| word.len() >= 3).map(|index| index as u32 + 1)
}

fn value_of(digits: &str) -> Option<u32> {
    digits.parse().ok()
}

fn year_of(digits: &str) -> Option<i32> {
    match (digits.len(), digits.parse::<i32>().ok()?) {
        (4, year) => Some(year),
        (2, year) => Some(if year < 70 { 2000 + year } else { 1900 + year }),
        _ => None,
    }
}

/// The text that is still to be read.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    fn take_while(&mut self, wanted: fn(&u8) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.bytes().take_while(wanted).count());
        self.0 = rest;
        taken
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(u8::is_ascii_digit)
    }

    fn skip_gap(&mut self) {
        self.0 = self.0.trim_start_matches([' ', ',', '\u{a0}', '\u{202f}']);
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    /// A run of digits or of letters, after whatever parts it from the one before.
    fn date_part(&mut self) -> &'a str {
        self.take_while(|byte| b" ,./-".contains(byte));
        match self.digits() {
            "" => self.take_while(u8::is_ascii_alphabetic),
            digits => digits,
        }
    }

    fn date(&mut self, calendar: Option<Calendar>, day_first: &mut Votes) -> Result<NaiveDate, Fault> {
        let mut first = self.date_part();
        if position_of_name(&WEEKDAYS, first).is_some() {
            first = self.date_part();
        }
        let (year, month, day) = if matches!(first.len(), 8 | 12 | 14) && first.starts_with(['1', '2']) {
            let (month, day) = (value_of(&first[4..6]), value_of(&first[6..8]));
            self.after_compact_date(first)?;
            (&first[..4], month.filter(|month| (1..=12).contains(month)), day)
        } else {
            let is_dotted = self.0.starts_with('.');
            let (second, third) = (self.date_part(), self.date_part());
            match (position_of_name(&MONTHS, first), position_of_name(&MONTHS, second)) {
                (Some(month), _) => (third, Some(month), value_of(second)),
                (_, month) if first.len() == 4 => (first, month.or(value_of(second)), value_of(third)),
                (_, Some(month)) => (third, Some(month), value_of(first)),
                // Nobody who writes dates with dots puts the month first.
                _ if is_dotted => (third, value_of(second), value_of(first)),
                _ => return numeric_date(first, second, third, calendar, day_first),
            }
        };
        let ((year, month), day) = year_of(year).zip(month).zip(day).ok_or(NOT_A_TIME)?;
        calendar::date(calendar, year, month, day)
    }

    /// Leaves the clock digits of `20240314100203` to be read next. They must end the text.
    fn after_compact_date(&mut self, digits: &'a str) -> Result<(), Fault> {
        if digits.len() > 8 {
            if !self.0.is_empty() {
                return Err(NOT_A_TIME.into());
            }
            self.0 = &digits[8..];
        }
        Ok(())
    }

    /// The time since midnight, which is zero if none is written.
    fn time_of_day(&mut self) -> Option<TimeDelta> {
        self.skip_gap();
        let is_announced = self.eat("T") || self.eat("at ");
        let first = self.digits();
        if first.is_empty() {
            return (!is_announced).then_some(TimeDelta::zero());
        }
        let (hour, minute, second) = match first.len() {
            1 | 2 if self.eat(":") || self.eat(".") || self.eat("h") => {
                let minute = self.digits();
                (first, minute, if self.eat(":") || self.eat(".") { self.digits() } else { "00" })
            }
            1 | 2 if self.0.trim_start().starts_with(['a', 'A', 'p', 'P']) => (first, "00", "00"),
            4 => (&first[..2], &first[2..], "00"),
            6 => (&first[..2], &first[2..4], &first[4..]),
            _ => return None,
        };
        let micros = if self.eat(".") || self.eat(",") { fraction_in(self.digits(), 6) } else { 0 };
        let hour = self.on_24_hour_clock(value_of(hour)?)?;
        let (minute, second) = (value_of(minute).filter(|&m| m < 60)?, value_of(second).filter(|&s| s <= 60)?);
        let time = TimeDelta::seconds((hour * 3600 + minute * 60 + second).into()) + TimeDelta::microseconds(micros);
        Some(time)
    }

    fn on_24_hour_clock(&mut self, hour: u32) -> Option<u32> {
        let unread = self.0;
        self.skip_gap();
        if self.eat("AM") || self.eat("a.m.") {
            return (hour <= 12).then_some(hour % 12);
        }
        if self.eat("PM") || self.eat("p.m.") {
            return (1..=12).contains(&hour).then_some(hour % 12 + 12);
        }
        self.0 = unread;
        Some(hour)
    }

    /// Whatever is left must be a zone, or nothing.
    fn zone(&mut self) -> Option<Zone<'a>> {
        self.skip_gap();
        let is_from_utc = self.eat("Z") || self.eat("UTC") || self.eat("GMT");
        let sign = match self.0.as_bytes() {
            [] => return Some(if is_from_utc { Zone::SecondsEast(0) } else { Zone::Unstated }),
            [b'+', ..] => 1,
            [b'-', ..] => -1,
            letters if letters.iter().all(u8::is_ascii_uppercase) => return Some(Zone::Abbreviation(self.0)),
            _ => return None,
        };
        self.0 = &self.0[1..];
        let first = self.digits();
        let (hours, minutes) = match first.len() {
            4 => first.split_at(2),
            1 | 2 => (first, if self.eat(":") { self.digits() } else { "0" }),
            _ => return None,
        };
        let (hours, minutes) = (value_of(hours).filter(|&h| h <= 14)?, value_of(minutes).filter(|&m| m < 60)?);
        self.0.is_empty().then_some(Zone::SecondsEast(sign * (hours * 3600 + minutes * 60) as i32))
    }
}

fn numeric_date(
    first: &str,
    second: &str,
    year: &str,
    calendar: Option<Calendar>,
    day_first: &mut Votes,
) -> Result<NaiveDate, Fault> {
    let ((first, second), year) = value_of(first).zip(value_of(second)).zip(year_of(year)).ok_or(NOT_A_TIME)?;
    calendar::check_year(calendar, year)?;
    let as_day_first = calendar::date(calendar, year, second, first).ok();
    let as_month_first = calendar::date(calendar, year, first, second).ok();
    if as_day_first == as_month_first {
        return as_day_first.ok_or(NO_SUCH_DATE.into());
    }
    if as_day_first.is_none() || as_month_first.is_none() {
        day_first.vote(as_day_first.is_some());
    }
    match day_first.verdict() {
        Some(true) => as_day_first.ok_or("is not a date when the day comes first, as it does in the other rows".into()),
        Some(false) => {
            as_month_first.ok_or("is not a date when the month comes first, as it does in the other rows".into())
        }
        None => as_day_first.xor(as_month_first).ok_or(UNSETTLED_ORDER.into()),
    }
}

pub(crate) const UNSETTLED_ORDER: &str = "may be day-first or month-first, and the other rows do not settle it; \
                                          set the field's `format` to \"day_first\" or \"month_first\"";
