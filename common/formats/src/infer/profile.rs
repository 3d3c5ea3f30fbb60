//! What the cells of one column could be.

use std::collections::HashSet;

use chrono::{Datelike, NaiveDate, NaiveTime};
use chrono_tz::Tz;
use citypro_model::contract::{Calendar, Column, DecimalMark, Field, FieldType};

use super::Purpose;
use crate::cell::conventions::Votes;
use crate::cell::number::{UNSETTLED_MARK, parse_float};
use crate::cell::point::parse_one_cell;
use crate::cell::time::{TimeReader, UNSETTLED_ORDER};
use crate::cell::{is_null_word, parse_bool, with_ascii_digits};
use crate::record::Spelling;

/// Words in the name of a column whose digits label something, and are not to be added up.
const LABEL_WORDS: &str = "phone telephone tel mobile msisdn fax caller callee calling called imei imsi \
                           zip zipcode postal postcode plate account card";
const TIME_WORDS: &str = "time timestamp ts date datetime at updated created";
const DATE_PATTERNS: [&str; 6] = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%d-%b-%Y"];
const CLOCK_PATTERNS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M %p", "%I:%M:%S %p"];

const OTHER_CALENDARS: [Calendar; 2] = [Calendar::Buddhist, Calendar::Persian];

pub(super) struct Profile {
    pub name: String,
    pub column: Column,
    purpose: Purpose,
    rows: u64,
    /// Cells with a value. Each of the counts below is among these.
    filled: u64,
    ints: u64,
    ints_with_point: u64,
    /// Cells that are whole if a comma, or a point, lies between thousands.
    grouped_by_comma: u64,
    grouped_by_point: u64,
    numbers: Vec<f64>,
    bools: u64,
    times: u64,
    times_with_clock: u64,
    times_in_other_calendars: [u64; OTHER_CALENDARS.len()],
    clocks: u64,
    points: u64,
    day_first: Votes,
    /// Those that every time so far has fitted.
    date_patterns: Vec<&'static str>,
    /// Kept only while the column could still be the key.
    distinct: Option<HashSet<String>>,
}

impl Profile {
    pub fn new(name: String, column: Column, purpose: Purpose) -> Self {
        let could_be_key = name.ends_with("rowid") || has_word(&name, "id uuid guid");
        Self {
            name,
            column,
            purpose,
            rows: 0,
            filled: 0,
            ints: 0,
            ints_with_point: 0,
            grouped_by_comma: 0,
            grouped_by_point: 0,
            numbers: Vec::new(),
            bools: 0,
            times: 0,
            times_with_clock: 0,
            times_in_other_calendars: [0; _],
            clocks: 0,
            points: 0,
            day_first: Votes::default(),
            date_patterns: DATE_PATTERNS.into(),
            distinct: could_be_key.then(HashSet::new),
        }
    }

    /// `decimal_comma` gathers the votes of every column.
    pub fn observe(&mut self, text: &str, spelling: Spelling, decimal_comma: &mut Votes) {
        self.rows += 1;
        let is_null = text.is_empty() || is_null_word(text);
        if self.distinct.as_mut().is_some_and(|seen| is_null || !seen.insert(text.to_owned())) {
            self.distinct = None;
        }
        if is_null {
            return;
        }
        // Most of a sample is plain text, which a few cells show. The rest need not be tried.
        const CELLS_TO_TRY: u64 = 100;
        let typed = self.numbers.len() as u64 + self.bools + self.times + self.clocks + self.points;
        self.filled += 1;
        if self.filled > CELLS_TO_TRY && typed == 0 {
            return;
        }
        let text = &*with_ascii_digits(text);
        if let Some(number) = as_quantity(text, spelling, decimal_comma) {
            self.numbers.push(number);
            self.ints += u64::from(text.parse::<i64>().is_ok());
            self.ints_with_point +=
                u64::from(text.strip_suffix(".0").is_some_and(|whole| whole.parse::<i64>().is_ok()));
            self.grouped_by_comma += u64::from(spelling == Spelling::Written && is_grouped(text, ','));
            self.grouped_by_point += u64::from(spelling == Spelling::Written && is_grouped(text, '.'));
        } else if text.len() > 1 && parse_bool(text).is_ok() {
            self.bools += 1;
        } else if is_time(text, None, &mut self.day_first) || self.is_in_another_calendar(text) {
            self.times += 1;
            self.times_with_clock += u64::from(text.contains(':') && !text.contains("T00:00:00"));
            let fits = |pattern: &&str| NaiveDate::parse_from_str(text, pattern).is_ok_and(|date| date.year() >= 1000);
            self.date_patterns.retain(fits);
        } else if CLOCK_PATTERNS.iter().any(|pattern| NaiveTime::parse_from_str(text, pattern).is_ok()) {
            self.clocks += 1;
        } else if is_point(text, self.purpose) {
            self.points += 1;
        }
    }

    /// A table has no contract in which the guess could be seen, so its column stays text.
    fn is_in_another_calendar(&mut self, text: &str) -> bool {
        let fits = |calendar| self.purpose == Purpose::Feed && is_time(text, Some(calendar), &mut self.day_first);
        let found = OTHER_CALENDARS.into_iter().position(fits);
        found.inspect(|&place| self.times_in_other_calendars[place] += 1).is_some()
    }

    pub fn calendar(&self) -> Option<Calendar> {
        let mut counts = OTHER_CALENDARS.into_iter().zip(self.times_in_other_calendars);
        counts.find(|(_, times)| times * 2 > self.times).map(|(calendar, _)| calendar)
    }

    /// Whether `count` is all of `whole` but for a feed's stray cells: one in fifty, or one in a short sample.
    fn is_nearly_all(&self, count: u64, whole: u64) -> bool {
        let strays = if self.purpose == Purpose::Feed && whole >= 5 { (whole / 50).max(1) } else { 0 };
        count > 0 && count + strays >= whole
    }

    /// What the sample settles is written down, since a live feed's one row at a time would not settle it.
    pub fn field(&self, decimal_comma: Option<bool>) -> Field {
        let nearly_all = |count: u64| self.is_nearly_all(count, self.filled);
        let grouped =
            decimal_comma.map_or(0, |comma| if comma { self.grouped_by_point } else { self.grouped_by_comma });
        let kind = match self.filled {
            0 => FieldType::Text,
            _ if self.count_format().is_some() || nearly_all(self.times) => FieldType::Timestamp,
            _ if nearly_all(self.points) => FieldType::Point,
            _ if self.is_named(LABEL_WORDS) && self.reaches(1000.0) && self.ints == self.filled => FieldType::Text,
            all if self.ints + grouped == all => FieldType::Int,
            // A program that keeps whole numbers as floats writes id 17 as `17.0`.
            all if self.ints + self.ints_with_point == all && self.is_named("id uniqueid") => FieldType::Int,
            all if self.numbers.len() as u64 == all && !self.is_named("id uniqueid") => FieldType::Float,
            all if self.bools == all => FieldType::Bool,
            _ => FieldType::Text,
        };
        let mut field = Field::new(&self.name, kind);
        if kind == FieldType::Timestamp {
            field.format = self.time_format().map(str::to_owned);
            field.calendar = self.calendar();
        }
        if matches!(kind, FieldType::Int | FieldType::Float) && self.grouped_by_comma + self.grouped_by_point > 0 {
            field.decimal_mark = decimal_comma.map(|comma| if comma { DecimalMark::Comma } else { DecimalMark::Point });
        }
        if self.column != Column::Name(self.name.clone()) {
            field.from = vec![self.column.clone()];
        }
        field
    }

    /// The format of times that are written as plain numbers.
    fn count_format(&self) -> Option<&'static str> {
        match () {
            () if self.is_named(TIME_WORDS) && self.is_within(1e9, 4e9) => Some("epoch_s"),
            () if self.is_named(TIME_WORDS) && self.is_within(1e12, 4e12) => Some("epoch_ms"),
            () if self.is_named(TIME_WORDS) && self.is_within(1e15, 4e15) => Some("epoch_us"),
            () if self.is_named(TIME_WORDS) && self.is_within(1e18, 4e18) => Some("epoch_ns"),
            // The years 2000 to 2049.
            () if self.is_named("date datetime timestamp at") && self.is_within(36_526.0, 54_789.0) => Some("excel"),
            () => None,
        }
    }

    pub fn time_format(&self) -> Option<&'static str> {
        self.count_format().or(self.date_order())
    }

    fn date_order(&self) -> Option<&'static str> {
        { self.day_first }.verdict().map(|day_first| if day_first { "day_first" } else { "month_first" })
    }

    /// The one pattern that fits every cell, if they are dates.
    pub fn date_pattern(&self) -> Option<&'static str> {
        <[&str; 1]>::try_from(&self.date_patterns[..]).ok().filter(|_| self.times > 0).map(|[pattern]| pattern)
    }

    /// `words` are separated by spaces.
    pub fn is_named(&self, words: &str) -> bool {
        has_word(&self.name, words)
    }

    pub fn filled_share(&self) -> f64 {
        self.filled as f64 / self.rows.max(1) as f64
    }

    pub fn is_nearly_always_filled(&self) -> bool {
        self.is_nearly_all(self.filled, self.rows)
    }

    /// As a delimiter at the end of every line leaves.
    pub fn is_unnamed_and_empty(&self) -> bool {
        self.filled == 0 && matches!(self.column, Column::Position(_))
    }

    pub fn has_time_of_day(&self) -> bool {
        self.times_with_clock > 0 || self.count_format().is_some_and(|format| format != "excel" || !self.is_all_whole())
    }

    fn is_all_whole(&self) -> bool {
        self.numbers.iter().all(|number| number.fract() == 0.0)
    }

    pub fn is_clock(&self) -> bool {
        self.is_nearly_all(self.clocks, self.filled)
    }

    /// A clock stored as a number, such as 1205.
    pub fn is_numeric_clock(&self) -> bool {
        self.is_whole_within(0.0, 2359.0) && self.reaches(1000.0)
    }

    pub fn is_within(&self, least: f64, greatest: f64) -> bool {
        self.is_nearly_all(self.count_within(least, greatest), self.filled)
    }

    pub fn is_all_within(&self, least: f64, greatest: f64) -> bool {
        self.count_within(least, greatest) == self.filled
    }

    fn count_within(&self, least: f64, greatest: f64) -> u64 {
        self.numbers.iter().filter(|number| (least..=greatest).contains(*number)).count() as u64
    }

    fn reaches(&self, least: f64) -> bool {
        self.numbers.iter().any(|number| *number >= least)
    }

    pub fn is_whole_within(&self, least: f64, greatest: f64) -> bool {
        self.is_nearly_all(self.ints, self.filled) && self.is_within(least, greatest)
    }

    /// A short sample would show any column to be unique, so only a name like `id` or `row_id` is trusted there.
    pub fn is_key(&self) -> bool {
        const CONVINCING_ROWS: u64 = 100;
        let is_plainly_named = ["id", "row_id", "rowid", "uuid", "guid"].contains(&self.name.as_str());
        self.distinct.is_some() && self.rows >= if is_plainly_named { 1 } else { CONVINCING_ROWS }
    }
}

fn has_word(name: &str, words: &str) -> bool {
    name.split('_').any(|part| words.split(' ').any(|word| word == part))
}

/// Whether a number is whole with `mark`, or spaces, between its thousands.
fn is_grouped(text: &str, mark: char) -> bool {
    let mut groups = text.trim_start_matches('-').split([mark, '\u{a0}', '\u{202f}']);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    groups.next().is_some_and(|first| is_digits(first) && first.len() <= 3 && !first.starts_with('0'))
        && groups.clone().next().is_some()
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// The cell's value, if it is a number that would lose nothing by being stored as one.
pub(super) fn as_quantity(text: &str, spelling: Spelling, decimal_comma: &mut Votes) -> Option<f64> {
    let digits = text.trim_start_matches('-').as_bytes();
    let is_label = text.starts_with('+')
        || matches!(digits, [b'0', b'0'..=b'9', ..])
        || (text.contains(' ') && !text.contains(','))
        || (digits.iter().all(u8::is_ascii_digit) && text.parse::<i64>().is_err())
        || (spelling == Spelling::Written && text.contains(['e', 'E']) && !text.contains(['.', ',', '-', '+']))
        || (text.matches('.').count() > 1 && !text.contains(','));
    if is_label {
        return None;
    }
    // Only a cell that is a number may vote: a list such as `1,2,3` says nothing of the decimal mark.
    let mut votes = *decimal_comma;
    match parse_float(text, spelling, &mut votes) {
        Err(fault) if fault == UNSETTLED_MARK => text.replace(',', ".").parse().ok(),
        other => other.ok().inspect(|_| *decimal_comma = votes),
    }
}

pub(crate) fn is_time(text: &str, calendar: Option<Calendar>, day_first: &mut Votes) -> bool {
    let is_spelled_out =
        text.len() >= 6 && text.contains(['-', '/', ':', ' ']) || text.len() == 10 && text.contains('.');
    let mut parse = || TimeReader::usual(calendar, Tz::UTC).parse(text, Spelling::Written, day_first, None);
    is_spelled_out && parse().err().is_none_or(|fault| fault == UNSETTLED_ORDER)
}

fn is_point(text: &str, purpose: Purpose) -> bool {
    // A bare pair of numbers in JSON is as likely a range or a size.
    !text.starts_with('[')
        // As a point, a table's collection would lose its shapes.
        && (purpose == Purpose::Feed || !text.contains("\"geometries\""))
        && (text.starts_with(['{', '(', 'P']) || text.contains('.'))
        && parse_one_cell(text)
            .is_ok_and(|point| point.is_none_or(|(lon, lat)| lon.abs() <= 180.0 && lat.abs() <= 90.0))
}
