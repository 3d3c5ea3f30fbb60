//! What the cells of one column could be.

use std::collections::HashSet;

use chrono::{Datelike, NaiveDate, NaiveTime};
use chrono_tz::Tz;
use citypro_model::contract::{Column, DecimalMark, Field, FieldType};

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

pub(super) struct Profile {
    pub name: String,
    pub column: Column,
    rows: u64,
    /// Cells with a value. Each of the counts below is among these.
    filled: u64,
    ints: u64,
    /// Cells that are whole if a comma, or a point, lies between thousands.
    grouped_by_comma: u64,
    grouped_by_point: u64,
    floats: u64,
    bools: u64,
    times: u64,
    times_with_clock: u64,
    clocks: u64,
    points: u64,
    least: f64,
    greatest: f64,
    day_first: Votes,
    /// Those that every time so far has fitted.
    date_patterns: Vec<&'static str>,
    /// Kept only while the column could still be the key.
    distinct: Option<HashSet<String>>,
}

impl Profile {
    pub fn new(name: String, column: Column) -> Self {
        let could_be_key = name.ends_with("rowid") || has_word(&name, "id uuid guid");
        Self {
            name,
            column,
            rows: 0,
            filled: 0,
            ints: 0,
            grouped_by_comma: 0,
            grouped_by_point: 0,
            floats: 0,
            bools: 0,
            times: 0,
            times_with_clock: 0,
            clocks: 0,
            points: 0,
            least: f64::INFINITY,
            greatest: f64::NEG_INFINITY,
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
        let typed = self.floats + self.bools + self.times + self.clocks + self.points;
        self.filled += 1;
        if self.filled > CELLS_TO_TRY && typed == 0 {
            return;
        }
        let text = &*with_ascii_digits(text);
        if let Some(number) = as_quantity(text, spelling, decimal_comma) {
            self.floats += 1;
            self.ints += u64::from(text.parse::<i64>().is_ok());
            self.grouped_by_comma += u64::from(spelling == Spelling::Written && is_grouped(text, ','));
            self.grouped_by_point += u64::from(spelling == Spelling::Written && is_grouped(text, '.'));
            (self.least, self.greatest) = (self.least.min(number), self.greatest.max(number));
        } else if text.len() > 1 && parse_bool(text).is_ok() {
            self.bools += 1;
        } else if is_time(text, &mut self.day_first) {
            self.times += 1;
            self.times_with_clock += u64::from(text.contains(':') && !text.contains("T00:00:00"));
            let fits = |pattern: &&str| NaiveDate::parse_from_str(text, pattern).is_ok_and(|date| date.year() >= 1000);
            self.date_patterns.retain(fits);
        } else if CLOCK_PATTERNS.iter().any(|pattern| NaiveTime::parse_from_str(text, pattern).is_ok()) {
            self.clocks += 1;
        } else if is_point(text) {
            self.points += 1;
        }
    }

    /// A column of times or points stays one despite `tolerance` of its cells, as a share, being something else.
    /// What the sample settles is written down, since a live feed's one row at a time would not settle it.
    pub fn field(&self, tolerance: f64, decimal_comma: Option<bool>) -> Field {
        let nearly_all = |count: u64| count as f64 >= self.filled as f64 * (1.0 - tolerance);
        let grouped =
            decimal_comma.map_or(0, |comma| if comma { self.grouped_by_point } else { self.grouped_by_comma });
        let kind = match self.filled {
            0 => FieldType::Text,
            _ if self.count_format().is_some() || nearly_all(self.times) => FieldType::Timestamp,
            _ if nearly_all(self.points) => FieldType::Point,
            _ if self.is_named(LABEL_WORDS) && self.greatest >= 1000.0 && self.ints == self.filled => FieldType::Text,
            all if self.ints + grouped == all => FieldType::Int,
            all if self.floats == all && !self.is_named("id uniqueid") => FieldType::Float,
            all if self.bools == all => FieldType::Bool,
            _ => FieldType::Text,
        };
        let mut field = Field::new(&self.name, kind);
        if kind == FieldType::Timestamp {
            field.format = self.count_format().or(self.date_order()).map(str::to_owned);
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
            // The years 2000 to 2049.
            () if self.is_named("date datetime timestamp at") && self.is_within(36_526.0, 54_789.0) => Some("excel"),
            () => None,
        }
    }

    pub fn date_order(&self) -> Option<&'static str> {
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

    /// As a delimiter at the end of every line leaves.
    pub fn is_unnamed_and_empty(&self) -> bool {
        self.filled == 0 && matches!(self.column, Column::Position(_))
    }

    pub fn has_time_of_day(&self) -> bool {
        self.times_with_clock > 0 || self.count_format().is_some()
    }

    pub fn is_clock(&self) -> bool {
        self.filled > 0 && self.clocks == self.filled
    }

    /// A clock stored as a number, such as 1205.
    pub fn is_numeric_clock(&self) -> bool {
        self.is_whole_within(0.0, 2359.0) && self.greatest >= 1000.0
    }

    pub fn is_within(&self, least: f64, greatest: f64) -> bool {
        self.filled > 0 && self.floats == self.filled && self.least >= least && self.greatest <= greatest
    }

    pub fn is_whole_within(&self, least: f64, greatest: f64) -> bool {
        self.ints == self.filled && self.is_within(least, greatest)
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

pub(super) fn is_time(text: &str, day_first: &mut Votes) -> bool {
    let is_spelled_out =
        text.len() >= 6 && text.contains(['-', '/', ':', ' ']) || text.len() == 10 && text.contains('.');
    let mut parse = || TimeReader::usual(Tz::UTC).parse(text, Spelling::Written, day_first, None);
    is_spelled_out && parse().err().is_none_or(|fault| fault == UNSETTLED_ORDER)
}

fn is_point(text: &str) -> bool {
    // A bare pair of numbers in JSON is as likely a range or a size.
    !text.starts_with('[')
        && (text.starts_with(['{', '(', 'P']) || text.contains('.'))
        && parse_one_cell(text)
            .is_ok_and(|point| point.is_none_or(|(lon, lat)| lon.abs() <= 180.0 && lat.abs() <= 90.0))
}
