//! How far a table has been polled. No I/O.
//!
//! Rows do not commit in the order of their ids or times, so the greatest value seen is not enough: a row below it
//! may still appear, for as long as `patience`. And a clock can be set back, as a local one is each autumn. What is
//! unlikely and costly to ask for is left to the polls that look back.

use anyhow::{Context, ensure};
use chrono::{MappedLocalTime, NaiveDateTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use citypro_model::time::MICROS_PER_SECOND;
use serde::{Deserialize, Serialize};

use super::counter::Counter;
use super::witnesses::{Evidence, Witnesses};

/// The highest are kept, since those are the ones that an open transaction can hold.
const MAX_GAPS: usize = 2000;
const GAPS_PER_STATEMENT: usize = 100;
const CLOCK_SETBACK: i64 = 3600 * MICROS_PER_SECOND;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bookmark {
    Id {
        highest: Option<i64>,
        gaps: Vec<Gap>,
        #[serde(default)]
        witnesses: Witnesses,
    },
    Modified(Modified),
    /// The server says which versions are still open, so nothing needs waiting for.
    Rowversion {
        highest: Option<String>,
        #[serde(default)]
        counter: Counter,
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
    #[serde(flatten)]
    near: Cursor,
    /// For the polls that look back. It has an hour's more patience.
    #[serde(default)]
    far: Option<Box<Cursor>>,
    /// If the values are whole numbers.
    #[serde(default)]
    counter: Counter,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Cursor {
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
    pub looks_back: bool,
}

impl Bookmark {
    /// Conditions on the quoted `column`, for rising values. Every row that this poll is to find meets one.
    pub fn conditions(&self, column: &str, poll: Poll) -> Vec<String> {
        let mut terms = vec![format!("{column} IS NOT NULL")];
        match self {
            Self::Id { highest: None, .. } => {}
            Self::Id { highest: Some(highest), gaps, .. } => {
                let between = |gap: &Gap| format!("{column} BETWEEN {} AND {}", gap.first, gap.last);
                let (older, newest) = gaps.split_at(gaps.len().saturating_sub(GAPS_PER_STATEMENT));
                let older = older.chunks(GAPS_PER_STATEMENT).filter(|_| poll.looks_back);
                let mut statements = Vec::from_iter(older.map(|gaps| Vec::from_iter(gaps.iter().map(between))));
                // The last row is read again, to see that it is still the same one.
                statements.push(newest.iter().map(between).chain([format!("{column} >= {highest}")]).collect());
                return statements.iter().map(|ranges| ranges.join(" OR ")).collect();
            }
            Self::Modified(Modified { near, far, .. }) => {
                let cursor = far.as_deref().filter(|_| poll.looks_back).unwrap_or(near);
                let literal =
                    |value: &String| if value.parse::<f64>().is_ok() { value.clone() } else { format!("'{value}'") };
                terms.extend(cursor.floors().map(|value| format!("{column} > {}", literal(value))));
            }
            Self::Rowversion { highest, .. } => {
                terms.extend(highest.iter().map(|highest| format!("{column} > {highest}")));
                terms.push(format!("{column} < MIN_ACTIVE_ROWVERSION()"));
            }
        }
        vec![terms.join(" AND ")]
    }

    /// Whether the latest value is a local time that the zone's clocks show twice.
    pub fn is_in_repeated_hour(&self, zone: Tz) -> bool {
        let Self::Modified(Modified { near, .. }) = self else { return false };
        let latest = near.latest.as_deref().and_then(clock_reading);
        latest.is_some_and(|time| matches!(zone.from_local_datetime(&time), MappedLocalTime::Ambiguous(..)))
    }

    /// Whether only a poll that looks back would find a row with this value.
    pub fn is_behind(&self, value: &str) -> bool {
        let Self::Modified(Modified { near, .. }) = self else { return false };
        near.floors().any(|floor| match (value.parse::<f64>(), floor.parse::<f64>()) {
            (Ok(value), Ok(floor)) => value < floor,
            _ => clock_reading(value).zip(clock_reading(floor)).is_some_and(|(value, floor)| value < floor),
        })
    }

    pub fn is_reused(&self, value: &str) -> bool {
        matches!((self, value.parse()), (Self::Id { witnesses, .. }, Ok(id)) if witnesses.is_reused(id))
    }

    /// What is known of the stamps of changes, if it follows those and not ids.
    pub fn counter(&mut self) -> Option<&mut Counter> {
        match self {
            Self::Id { .. } => None,
            Self::Modified(Modified { counter, .. }) | Self::Rowversion { counter, .. } => Some(counter),
        }
    }

    /// The greatest stamp that has been read, as the database spells it.
    pub fn latest(&self) -> Option<&str> {
        match self {
            Self::Id { .. } => None,
            Self::Modified(modified) => modified.near.latest.as_deref(),
            Self::Rowversion { highest, .. } => highest.as_deref(),
        }
    }

    /// The highest id that has been read, and what is known of the rows up to it.
    pub fn anchor(&self) -> Option<(i64, &Witnesses)> {
        let Self::Id { highest, witnesses, .. } = self else { return None };
        Some(((*highest)?, witnesses))
    }

    /// Moves back to the last row that is still the one that was read. Gives whether anything has changed.
    pub fn reconcile(&mut self, evidence: &Evidence) -> bool {
        let before = self.clone();
        if let Self::Id { highest, gaps, witnesses } = self {
            *highest = highest.and_then(|highest| witnesses.reconcile(highest, evidence));
            gaps.retain(|gap| Some(gap.first) <= *highest);
            gaps.iter_mut().for_each(|gap| gap.last = gap.last.min(highest.unwrap_or(gap.last)));
        }
        *self != before
    }

    /// Whether a row that the condition let through may be unread.
    pub fn wants(&self, value: &str) -> bool {
        match (self, value.parse::<i64>()) {
            (Self::Id { highest: Some(highest), gaps, .. }, Ok(id)) => id > *highest || gap_of(gaps, id).is_some(),
            _ => true,
        }
    }

    /// Takes each row's value, in rising order.
    pub fn pass(&mut self, value: &str, poll: Poll) -> anyhow::Result<()> {
        // The value goes back into SQL, so it must be what it is said to be.
        let is_plain = value.chars().all(|character| character.is_ascii_digit() || " :.+-TZ".contains(character));
        match self {
            Self::Id { highest, gaps, .. } => {
                pass_id(highest, gaps, value.parse().ok().context("a value is not an integer")?, poll)
            }
            Self::Modified(modified) => {
                ensure!(is_plain, "a value is not a time such as 2025-03-01 10:00:00, nor a number");
                // One row stamped years ahead must not hide all that follow it. MySQL's zero date has no value.
                if !value.is_empty() && clock_reading(value).is_none_or(|time| time <= poll.local_now) {
                    modified.near.latest = Some(value.to_owned());
                }
            }
            Self::Rowversion { highest, .. } => {
                let digits =
                    value.strip_prefix("0x").filter(|digits| digits.chars().all(|digit| digit.is_ascii_hexdigit()));
                *highest = Some(format!("0x{}", digits.context("a value is not a rowversion")?));
            }
        }
        Ok(())
    }

    /// Ends a poll. Only a poll that began after `patience` had run out can show that a row will never come.
    pub fn conclude(&mut self, poll: Poll) {
        match self {
            Self::Id { gaps, .. } => {
                gaps.retain(|gap| !(poll.looks_back && poll.has_run_out(gap.found_at)));
                gaps.drain(..gaps.len().saturating_sub(MAX_GAPS));
            }
            Self::Modified(Modified { near, far, .. }) => {
                if poll.looks_back {
                    let far = far.get_or_insert_with(|| Box::new(near.clone()));
                    far.latest.clone_from(&near.latest);
                    far.conclude(Poll { patience: poll.patience.saturating_add(CLOCK_SETBACK), ..poll });
                }
                near.conclude(poll);
            }
            Self::Rowversion { .. } => {}
        }
    }
}

impl Poll {
    fn has_run_out(self, since: i64) -> bool {
        self.started.saturating_sub(since) > self.patience
    }
}

impl Cursor {
    /// An unread row is above each of these.
    fn floors(&self) -> impl Iterator<Item = &String> {
        self.recent.iter().chain(&self.settled)
    }

    fn conclude(&mut self, poll: Poll) {
        if let Some((value, _)) = self.settling.take_if(|(_, seen_at)| poll.has_run_out(*seen_at)) {
            self.settled = Some(value);
        }
        if let Some(latest) = self.latest.as_ref().filter(|latest| self.settled.as_ref() != Some(latest)) {
            self.settling.get_or_insert((latest.clone(), poll.started));
            self.recent = earlier(latest, poll.patience);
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
