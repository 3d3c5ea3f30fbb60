//! Tells a field that its sender has dropped or renamed from one that is merely sparse.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef};
use citypro_formats::ColumnReport;
use citypro_model::contract::{Column, Field};
use citypro_model::link::MissingField;
use citypro_model::time::MICROS_PER_SECOND;
use citypro_model::{Contract, name};
use serde::{Deserialize, Serialize};

use crate::delivery::{Delivery, row_id};

/// A run of nulls is no chance if it is this long, this many times the longest before it, and this unlikely.
const SHORTEST_RUN: u64 = 10;
const TIMES_THE_LONGEST_GAP: u64 = 3;
const GREATEST_CHANCE: f64 = 1e-5;
/// A field that was in every one of this many rows is missing as soon as a new column takes its place.
const FEWEST_ROWS_TO_EXPECT_A_FIELD: u64 = 3;
/// A field that has never had a value, from a sender with columns that no field reads, is missing after this many.
const MOST_ROWS_BEFORE_A_FIRST_VALUE: u64 = 1_000;
/// A field that goes missing again this soon, as when only one of two senders lacks it, stays missing until it has had
/// values for this long.
const FLAPPING_WITHIN: i64 = 600 * MICROS_PER_SECOND;
const MOST_COLUMNS: usize = 256;
const MOST_NAME_BYTES: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MissingFields {
    rows: u64,
    fields: BTreeMap<String, History>,
    /// For each column that no field reads, by a hash of its name, how many rows had come once it was seen. It is 0 for
    /// those of the first delivery.
    first_seen: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct History {
    values: u64,
    /// Before the last value.
    nulls: u64,
    longest_gap: u64,
    /// Nulls since the last value.
    run: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    finding: Option<Finding>,
}

/// The last time that a field was missing.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Finding {
    likeliest_column: Option<String>,
    at: i64,
    has_cleared: bool,
    is_flapping: bool,
}

impl MissingFields {
    /// `new_rows` are those of the delivery that are no repeats.
    pub fn observe(&mut self, contract: &Contract, delivery: &Delivery, new_rows: u64, now: i64) {
        if delivery.tags.is_empty() {
            return;
        }
        // A deleted row comes with its key alone.
        let new_rows = if delivery.tags.iter().any(|tag| tag.is_deleted) { 0 } else { new_rows };
        let seen_at = if self.rows == 0 { 0 } else { self.rows + new_rows };
        self.rows += new_rows;
        for column in &delivery.columns.unread {
            if self.first_seen.len() < MOST_COLUMNS {
                self.first_seen.entry(hash(column)).or_insert(seen_at);
            }
        }
        for (index, (field, values)) in provided(contract).zip(delivery.rows.columns()).enumerate() {
            let mut history = self.fields.remove(&field.name).unwrap_or_default();
            let has_values = values.null_count() < values.len();
            let in_some_rows = self.stand_in(&history, values, &delivery.columns, new_rows).map(Some);
            history.count(values, new_rows);
            let judged = self.judge(field, index, &history, &delivery.columns).map(|missing| missing.likeliest_column);
            match judged.or(in_some_rows) {
                Some(likeliest_column) => history.note_missing(likeliest_column, now),
                None if has_values => history.note_values(now),
                None => {}
            }
            self.fields.insert(field.name.clone(), history);
        }
    }

    pub fn list(&self) -> Vec<MissingField> {
        let missing = self.fields.iter().filter_map(|(field, history)| {
            let finding = history.finding.as_ref().filter(|finding| !finding.has_cleared)?;
            Some(MissingField { field: field.clone(), likeliest_column: finding.likeliest_column.clone() })
        });
        missing.collect()
    }

    /// The column that some of a delivery's rows have in the field's place, as when one sender of several has renamed it.
    fn stand_in(&self, history: &History, values: &ArrayRef, columns: &ColumnReport, new_rows: u64) -> Option<String> {
        if values.null_count() == 0 || new_rows == 0 {
            return None;
        }
        let known = history.finding.as_ref().and_then(|finding| finding.likeliest_column.as_ref());
        let was_in_every_row = history.nulls + history.run == 0 && history.values >= FEWEST_ROWS_TO_EXPECT_A_FIELD;
        let is_successor = |column: &&String| {
            let is_new = self.first_seen.get(&hash(column)) == Some(&self.rows);
            was_in_every_row && is_new && column.len() <= MOST_NAME_BYTES && could_be_a_name(column)
        };
        let mut unread = columns.unread.iter();
        unread.clone().find(|column| Some(*column) == known).or_else(|| unread.find(is_successor)).cloned()
    }

    fn judge(&self, field: &Field, index: usize, history: &History, columns: &ColumnReport) -> Option<MissingField> {
        let is_lacking = columns.not_in_header.contains(&index);
        let is_there_but_unused = history.values == 0 && !columns.never_seen.contains(&index);
        if !is_lacking && (history.run == 0 || is_there_but_unused) {
            return None;
        }
        let last_value_at = self.rows.saturating_sub(history.run);
        let is_new = |column: &&str| self.first_seen.get(&hash(column)).is_some_and(|seen| *seen > last_value_at);
        let unread = columns.unread.iter().map(String::as_str).filter(|column| column.len() <= MOST_NAME_BYTES);
        let candidates: Vec<&str> = unread.filter(|column| history.values == 0 || is_new(column)).collect();
        let wanted = if candidates.is_empty() { Vec::new() } else { field.columns() };
        let similar = wanted.iter().find_map(|wanted| most_alike(wanted, &candidates));
        let successors: Vec<&str> =
            candidates.iter().copied().filter(|column| is_new(column) && could_be_a_name(column)).collect();
        let successor = match (&successors[..], &candidates[..]) {
            ([only], _) => Some(*only),
            (_, [only]) if is_lacking && could_be_a_name(only) => Some(*only),
            _ => None,
        };
        let was_in_every_row = history.nulls == 0 && history.values >= FEWEST_ROWS_TO_EXPECT_A_FIELD;
        let is_missing = match history.values {
            _ if is_lacking || similar.is_some() => true,
            0 => history.run >= MOST_ROWS_BEFORE_A_FIRST_VALUE && !columns.unread.is_empty(),
            _ => (was_in_every_row && !successors.is_empty()) || history.has_an_unlikely_run(),
        };
        let likeliest_column = similar.or(successor).map(str::to_owned);
        is_missing.then(|| MissingField { field: field.name.clone(), likeliest_column })
    }
}

impl History {
    fn count(&mut self, values: &ArrayRef, new_rows: u64) {
        let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.end_run();
            self.values += new_rows;
            return;
        };
        let mut end = 0;
        for (from, to) in nulls.valid_slices() {
            self.run += new_rows.min((from - end) as u64);
            self.end_run();
            self.values += new_rows.min((to - from) as u64);
            end = to;
        }
        self.run += new_rows.min((values.len() - end) as u64);
    }

    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        // The time under another name says nothing of how sparse the field is.
        let was_renamed = |finding: &Finding| !finding.has_cleared && finding.likeliest_column.is_some();
        if !self.finding.as_ref().is_some_and(was_renamed) {
            self.nulls += run;
            self.longest_gap = self.longest_gap.max(run);
        }
    }

    fn has_an_unlikely_run(&self) -> bool {
        // By Laplace's rule of succession, each further null has the chance (nulls + 1) / (rows + 2). The sum of their
        // logarithms is taken as an integral.
        let sum_of_logs = |first: u64| {
            let integral = |x: f64| x * x.ln();
            let from = first as f64 - 0.5;
            integral(from + self.run as f64) - integral(from)
        };
        self.run >= SHORTEST_RUN.max(self.longest_gap.saturating_mul(TIMES_THE_LONGEST_GAP))
            && sum_of_logs(self.nulls + 1) - sum_of_logs(self.nulls + self.values + 2) < GREATEST_CHANCE.ln()
    }

    fn note_missing(&mut self, likeliest_column: Option<String>, now: i64) {
        let earlier = self.finding.take().filter(|finding| !finding.has_cleared || !finding.is_old(now));
        let is_flapping = earlier.as_ref().is_some_and(|finding| finding.has_cleared || finding.is_flapping);
        let likeliest_column = likeliest_column.or(earlier.and_then(|finding| finding.likeliest_column));
        self.finding = Some(Finding { likeliest_column, at: now, has_cleared: false, is_flapping });
    }

    fn note_values(&mut self, now: i64) {
        self.finding.take_if(|finding| finding.is_old(now) && (finding.has_cleared || finding.is_flapping));
        self.finding.iter_mut().for_each(|finding| finding.has_cleared = !finding.is_flapping);
    }
}

impl Finding {
    fn is_old(&self, now: i64) -> bool {
        now.saturating_sub(self.at) > FLAPPING_WITHIN
    }
}

fn provided(contract: &Contract) -> impl Iterator<Item = &Field> {
    contract.fields.iter().filter(|field| field.sql.is_none())
}

/// Paths are compared by their last parts, or all the members of one object would be alike.
fn most_alike<'a>(wanted: &Column, candidates: &[&'a str]) -> Option<&'a str> {
    fn last_part(path: &str) -> &str {
        path.rsplit('.').next().unwrap_or(path)
    }
    let Column::Name(wanted) = wanted else { return None };
    let wanted = last_part(wanted).to_lowercase();
    let has_the_word = |column: &&&str| {
        let words = last_part(column).to_lowercase();
        wanted.len() > 2 && words.split(['_', '-', ' ']).any(|word| word == wanted)
    };
    let closest = name::closest(&wanted, candidates.iter().map(|column| last_part(column)));
    let closest = candidates.iter().find(|column| Some(last_part(column)) == closest);
    closest.or_else(|| candidates.iter().find(has_the_word)).copied()
}

/// The name reaches the core, and the keys of a nested object, or keys with numbers in them, may be data.
fn could_be_a_name(column: &str) -> bool {
    !column.contains(['.', '@']) && column.chars().filter(char::is_ascii_digit).count() <= 1
}

fn hash(column: &str) -> u32 {
    u128::from_le_bytes(row_id(&[column.as_bytes()])) as u32
}
