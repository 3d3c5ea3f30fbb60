//! What the cells of one column could be.

use std::collections::HashSet;

use chrono::NaiveTime;
use chrono_tz::Tz;
use citypro_model::contract::{Column, Field, FieldType};

use crate::cell::conventions::Votes;
use crate::cell::number::{UNSETTLED_MARK, parse_float};
use crate::cell::point::parse_one_cell;
use crate::cell::time::{TimeReader, UNSETTLED_ORDER};
use crate::cell::{is_null_word, parse_bool};
use crate::record::Spelling;

/// Words in the name of a column whose digits label something, and are not to be added up.
const LABEL_WORDS: [&str; 19] = [
    "phone",
    "telephone",
    "tel",
    "mobile",
    "msisdn",
    "fax",
    "caller",
    "callee",
    "calling",
    "called",
    "imei",
    "imsi",
    "zip",
    "zipcode",
    "postal",
    "postcode",
    "plate",
    "account",
    "card",
];
const TIME_WORDS: [&str; 8] = ["time", "timestamp", "ts", "date", "datetime", "at", "updated", "created"];

pub(super) struct Profile {
    pub name: String,
    pub column: Column,
    rows: u64,
    /// Cells with a value. Each of the counts below is among these.
    filled: u64,
    ints: u64,
    floats: u64,
    bools: u64,
    times: u64,
    times_with_clock: u64,
    clocks: u64,
    points: u64,
    least: f64,
    greatest: f64,
    /// Kept only while the column could still be the key.
    distinct: Option<HashSet<String>>,
}

impl Profile {
    pub fn new(name: String, column: Column) -> Self {
        let could_be_key =
            name.ends_with("rowid") || name.split('_').any(|word| ["id", "uuid", "guid"].contains(&word));
        Self {
            name,
            column,
            rows: 0,
            filled: 0,
            ints: 0,
            floats: 0,
            bools: 0,
            times: 0,
            times_with_clock: 0,
            clocks: 0,
            points: 0,
            least: f64::INFINITY,
            greatest: f64::NEG_INFINITY,
            distinct: could_be_key.then(HashSet::new),
        }
    }

    pub fn observe(&mut self, text: &str, spelling: Spelling) {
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
        if let Some(number) = as_quantity(text, spelling) {
            self.floats += 1;
            self.ints += u64::from(text.parse::<i64>().is_ok());
            (self.least, self.greatest) = (self.least.min(number), self.greatest.max(number));
        } else if text.len() > 1 && parse_bool(text).is_ok() {
            self.bools += 1;
        } else if is_time(text) {
            self.times += 1;
            self.times_with_clock += u64::from(text.contains(':') && !text.contains("T00:00:00"));
        } else if ["%H:%M:%S%.f", "%H:%M", "%I:%M %p", "%I:%M:%S %p"]
            .iter()
            .any(|f| NaiveTime::parse_from_str(text, f).is_ok())
        {
            self.clocks += 1;
        } else if is_point(text) {
            self.points += 1;
        }
    }

    /// A column of times or points stays one despite `tolerance` of its cells, as a share, being something else.
    pub fn field(&self, tolerance: f64) -> Field {
        let nearly_all = |count: u64| count as f64 >= self.filled as f64 * (1.0 - tolerance);
        let epoch = self.epoch_format();
        let kind = match self.filled {
            0 => FieldType::Text,
            _ if epoch.is_some() || nearly_all(self.times) => FieldType::Timestamp,
            _ if nearly_all(self.points) => FieldType::Point,
            all if self.ints == all && self.is_named(&LABEL_WORDS) && self.greatest >= 1000.0 => FieldType::Text,
            all if self.ints == all => FieldType::Int,
            all if self.floats == all => FieldType::Float,
            all if self.bools == all => FieldType::Bool,
            _ => FieldType::Text,
        };
        let mut field = Field::new(&self.name, kind);
        field.format = epoch.map(str::to_owned);
        if self.column != Column::Name(self.name.clone()) {
            field.from = vec![self.column.clone()];
        }
        field
    }

    fn epoch_format(&self) -> Option<&'static str> {
        let is_within = |from: f64| self.floats == self.filled && self.least >= from && self.greatest < from * 4.0;
        let format = [(1e9, "epoch_s"), (1e12, "epoch_ms")].into_iter().find(|&(from, _)| is_within(from));
        format.filter(|_| self.filled > 0 && self.is_named(&TIME_WORDS)).map(|(_, format)| format)
    }

    pub fn is_named(&self, words: &[&str]) -> bool {
        self.name.split('_').any(|word| words.contains(&word))
    }

    pub fn is_always_filled(&self) -> bool {
        self.filled == self.rows
    }

    pub fn is_as_full_as(&self, other: &Self) -> bool {
        self.filled >= other.filled
    }

    /// As a delimiter at the end of every line leaves.
    pub fn is_unnamed_and_empty(&self) -> bool {
        self.filled == 0 && matches!(self.column, Column::Position(_))
    }

    pub fn has_time_of_day(&self) -> bool {
        self.times_with_clock > 0 || self.epoch_format().is_some()
    }

    pub fn is_clock(&self) -> bool {
        self.filled > 0 && self.clocks == self.rows
    }

    pub fn is_degrees(&self, limit: f64) -> bool {
        self.filled > 0 && self.floats == self.filled && self.least >= -limit && self.greatest <= limit
    }

    /// A short sample would show any column to be unique, so only a name like `id` or `row_id` is trusted there.
    pub fn is_key(&self) -> bool {
        const CONVINCING_ROWS: u64 = 100;
        let is_plainly_named = ["id", "row_id", "rowid", "uuid", "guid"].contains(&self.name.as_str());
        self.distinct.is_some() && self.rows >= if is_plainly_named { 1 } else { CONVINCING_ROWS }
    }
}

/// The cell's value, if it is a number that would lose nothing by being stored as one.
pub(super) fn as_quantity(text: &str, spelling: Spelling) -> Option<f64> {
    let digits = text.trim_start_matches('-').as_bytes();
    let is_label = text.starts_with('+')
        || matches!(digits, [b'0', b'0'..=b'9', ..])
        || (text.contains(' ') && !text.contains(','))
        || (digits.iter().all(u8::is_ascii_digit) && text.parse::<i64>().is_err())
        || (spelling == Spelling::Written && text.contains(['e', 'E']) && !text.contains(['.', ',', '-', '+']))
        || (text.matches('.').count() > 1 && !text.contains(','));
    match parse_float(text, spelling, &mut Votes::default()) {
        _ if is_label => None,
        Err(fault) if fault == UNSETTLED_MARK => text.replace(',', ".").parse().ok(),
        other => other.ok(),
    }
}

pub(super) fn is_time(text: &str) -> bool {
    let is_spelled_out =
        text.len() >= 6 && text.contains(['-', '/', ':', ' ']) || text.len() == 10 && text.contains('.');
    let parse = || TimeReader::usual(Tz::UTC).parse(text, Spelling::Written, &mut Votes::default(), None);
    is_spelled_out && parse().err().is_none_or(|fault| fault == UNSETTLED_ORDER)
}

fn is_point(text: &str) -> bool {
    // A bare pair of numbers in JSON is as likely a range or a size.
    !text.starts_with('[')
        && (text.starts_with(['{', '(', 'P']) || text.contains('.'))
        && parse_one_cell(text)
            .is_ok_and(|point| point.is_none_or(|(lon, lat)| lon.abs() <= 180.0 && lat.abs() <= 90.0))
}
