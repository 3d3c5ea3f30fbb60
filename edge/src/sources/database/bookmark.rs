//! How far a table has been polled. No I/O.
//!
//! Rows do not commit in the order of their ids or times, so the greatest value seen is not enough: a row below it
//! may still appear, for as long as `patience`.

use anyhow::{Context, ensure};
use chrono::{NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};

/// The highest are kept, since those are the ones that an open transaction can hold.
const MAX_GAPS: usize = 2000;
const MAX_GAPS_IN_SQL: usize = 50;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bookmark {
    Id {
        highest: Option<i64>,
        gaps: Vec<Gap>,
    },
    Modified(Modified),
    /// The server says which versions are still open, so nothing needs waiting for.
    Rowversion {
        highest: Option<String>,
    },
}

/// Ids that were passed over. They are asked for until `patience` has run out, and hold nothing else up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    first: i64,
    last: i64,
    found_at: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Modified {
    /// `patience` before the greatest value seen, if the values are times.
    recent: Option<String>,
    /// A value that was the greatest longer ago than `patience`. Without it, an idle table's last rows would be read
    /// for ever.
    settled: Option<String>,
    /// The next to settle, and when it was seen.
    settling: Option<(String, i64)>,
    latest: Option<String>,
}

/// One poll's circumstances.
#[derive(Debug, Clone, Copy)]
pub struct Poll {
    pub started: i64,
    pub patience: i64,
    /// No honest row was modified after this reading of a clock.
    pub local_now: NaiveDateTime,
}

impl Bookmark {
    /// A condition on the quoted `column` that every unread row meets.
    pub fn condition(&self, column: &str) -> String {
        let mut terms = vec![format!("{column} IS NOT NULL")];
        match self {
            Self::Id { highest: None, .. } => {}
            Self::Id { gaps, .. } if gaps.len() > MAX_GAPS_IN_SQL => {
                terms.push(format!("{column} >= {}", gaps[0].first))
            }
            Self::Id { highest: Some(highest), gaps } => {
                let in_gaps: String =
                    gaps.iter().map(|gap| format!(" OR {column} BETWEEN {} AND {}", gap.first, gap.last)).collect();
                terms.push(format!("({column} > {highest}{in_gaps})"));
            }
            Self::Modified(Modified { recent, settled, .. }) => {
                let literal =
                    |value: &String| if value.parse::<f64>().is_ok() { value.clone() } else { format!("'{value}'") };
                terms.extend(recent.iter().chain(settled).map(|value| format!("{column} > {}", literal(value))));
            }
            Self::Rowversion { highest } => {
                terms.extend(highest.iter().map(|highest| format!("{column} > {highest}")));
                terms.push(format!("{column} < MIN_ACTIVE_ROWVERSION()"));
            }
        }
        terms.join(" AND ")
    }

    /// Whether a row that the condition let through may be unread.
    pub fn wants(&self, value: &str) -> bool {
        match (self, value.parse::<i64>()) {
            (Self::Id { highest: Some(highest), gaps }, Ok(id)) => id > *highest || gap_of(gaps, id).is_some(),
            _ => true,
        }
    }

    /// Takes each row's value, in rising order.
    pub fn pass(&mut self, value: &str, poll: Poll) -> anyhow::Result<()> {
        // The value goes back into SQL, so it must be what it is said to be.
        let is_plain = value.chars().all(|character| character.is_ascii_digit() || " :.+-TZ".contains(character));
        match self {
            Self::Id { highest, gaps } => {
                pass_id(highest, gaps, value.parse().ok().context("a value is not an integer")?, poll)
            }
            Self::Modified(modified) => {
                ensure!(is_plain, "a value is not a time such as 2025-03-01 10:00:00, nor a number");
                // One row stamped years ahead must not hide all that follow it.
                if clock_reading(value).is_none_or(|time| time <= poll.local_now) {
                    modified.latest = Some(value.to_owned());
                }
            }
            Self::Rowversion { highest } => {
                let digits =
                    value.strip_prefix("0x").filter(|digits| digits.chars().all(|digit| digit.is_ascii_hexdigit()));
                *highest = Some(format!("0x{}", digits.context("a value is not a rowversion")?));
            }
        }
        Ok(())
    }

    /// Ends a poll. Only a poll that began after `patience` had run out can show that a row will never come.
    pub fn conclude(&mut self, poll: Poll) {
        let has_run_out = |since: i64| poll.started.saturating_sub(since) > poll.patience;
        match self {
            Self::Id { gaps, .. } => {
                gaps.retain(|gap| !has_run_out(gap.found_at));
                gaps.drain(..gaps.len().saturating_sub(MAX_GAPS));
            }
            Self::Modified(modified) => {
                if let Some((value, _)) = modified.settling.take_if(|(_, seen_at)| has_run_out(*seen_at)) {
                    modified.settled = Some(value);
                }
                if let Some(latest) =
                    modified.latest.as_ref().filter(|latest| modified.settled.as_ref() != Some(latest))
                {
                    modified.settling.get_or_insert((latest.clone(), poll.started));
                    modified.recent = earlier(latest, poll.patience);
                }
            }
            Self::Rowversion { .. } => {}
        }
    }
}

fn gap_of(gaps: &[Gap], id: i64) -> Option<usize> {
    let index = gaps.partition_point(|gap| gap.last < id);
    gaps.get(index).is_some_and(|gap| gap.first <= id).then_some(index)
}

fn pass_id(highest: &mut Option<i64>, gaps: &mut Vec<Gap>, id: i64, poll: Poll) {
    let (before, after) = (id.saturating_sub(1), id.saturating_add(1));
    if highest.is_none_or(|highest| id > highest) {
        let first = highest.replace(id).map_or(0, |highest| highest + 1);
        gaps.extend((first <= before).then_some(Gap { first, last: before, found_at: poll.started }));
        if gaps.len() > 2 * MAX_GAPS {
            gaps.drain(..MAX_GAPS);
        }
    } else if let Some(index) = gap_of(gaps, id) {
        let halves = [Gap { last: before, ..gaps[index] }, Gap { first: after, ..gaps[index] }];
        gaps.splice(index..=index, halves.into_iter().filter(|half| half.first <= half.last));
    }
}

fn clock_reading(value: &str) -> Option<NaiveDateTime> {
    NaiveDateTime::parse_from_str(&value.get(..19)?.replace('T', " "), "%F %T").ok()
}

/// Spelled as `value` is, since SQLite compares times as text.
fn earlier(value: &str, micros: i64) -> Option<String> {
    let time = clock_reading(value)?.checked_sub_signed(TimeDelta::microseconds(micros))?;
    Some(format!("{}{}{}{}", time.format("%F"), &value[10..11], time.format("%T"), &value[19..]))
}
