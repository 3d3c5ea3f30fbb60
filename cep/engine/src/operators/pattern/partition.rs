//! One partition's unsettled rows, and the matches that come of them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Matcher;
use super::attempt::{Attempt, States};
use super::navigation::Register;
use crate::data::{Evidence, Origin, Row, Value};
use crate::operators::Health;
use crate::operators::keyed::KeyState;
use crate::syntax::{RowsPerMatch, Skip};

#[derive(Default, Serialize, Deserialize)]
pub struct Partition {
    /// From the row at which the attempt starts.
    rows: VecDeque<Row>,
    /// One for each row.
    notes: VecDeque<Note>,
    attempt: Option<Attempt>,
    /// Whether `WITHIN` ended the attempt, in which case a later start may get further.
    has_timed_out: bool,
    deadline: Option<i64>,
    matches: i64,
    /// How many of the rows, from the first, are in a match already.
    covered: usize,
    row_bytes: usize,
}

/// What earlier attempts learnt at a row. Without it, `A+ B` would read a run of A's once for each of its rows.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
struct Note {
    tried: States,
    hopeless: States,
}

impl Partition {
    pub fn hold(&mut self, row: Row) {
        self.row_bytes += row.bytes() + size_of::<Note>();
        self.rows.push_back(row);
        self.notes.push_back(Note::default());
    }

    pub fn earliest(&self) -> Option<i64> {
        self.rows.front().map(|row| row.time)
    }

    /// Settles all that can be, given that no row will come before `watermark`.
    pub fn run(&mut self, matcher: &Matcher, watermark: i64, results: &mut Vec<Row>, health: &mut Health) {
        self.deadline = None;
        while let Some(start) = self.earliest() {
            let expiry = matcher.within.map_or(i64::MAX, |within| start.saturating_add(within));
            let attempt = self.attempt.get_or_insert_with(|| Attempt::new(matcher, self.matches + 1));
            while !attempt.is_decided() {
                let next = self.rows.get(attempt.length);
                if next.map_or(watermark, |row| row.time) >= expiry {
                    self.has_timed_out = expiry < i64::MAX;
                    attempt.stop();
                } else if next.is_some() {
                    if attempt.length + matcher.lookahead.0 >= self.rows.len() && watermark < i64::MAX {
                        return;
                    }
                    let note = &mut self.notes[attempt.length];
                    note.tried = attempt.step(matcher, &self.rows, note.hopeless, health);
                } else {
                    self.deadline = matcher.within.map(|_| expiry - 1);
                    return;
                }
            }
            let (best, length) = (attempt.best(), attempt.length);
            let settled = match best {
                Some(states) if states.len() + matcher.lookahead.1 > self.rows.len() && watermark < i64::MAX => return,
                Some(states) => self.conclude(matcher, &states, results, health),
                None => self.fail(matcher, length, results),
            };
            (self.attempt, self.has_timed_out, self.covered) = (None, false, self.covered.saturating_sub(settled));
            self.row_bytes -= self.rows.drain(..settled).map(|row| row.bytes() + size_of::<Note>()).sum::<usize>();
            self.notes.drain(..settled);
        }
    }

    /// No match starts at the first row. Gives how many rows that settles.
    fn fail(&mut self, matcher: &Matcher, length: usize, results: &mut Vec<Row>) -> usize {
        if matcher.registers.is_empty() && !self.has_timed_out {
            self.notes.range_mut(..length).for_each(|note| note.hopeless |= note.tried);
        }
        if matcher.rows == RowsPerMatch::AllWithUnmatched && self.covered == 0 {
            let mut row = self.rows[0].clone();
            row.values.extend(matcher.measures.iter().map(|_| Value::Null));
            results.push(row);
        }
        1
    }

    /// Gives a match's results, and how many rows to skip.
    fn conclude(&mut self, matcher: &Matcher, states: &[u16], results: &mut Vec<Row>, health: &mut Health) -> usize {
        self.matches += i64::from(matcher.numbers_matches);
        self.covered = self.covered.max(states.len());
        let states: Vec<_> = states.iter().map(|state| &matcher.program.states[usize::from(*state)]).collect();
        let start = || matcher.measures.iter().map(|navigator| navigator.start(self.matches)).collect::<Vec<_>>();
        let add = |registers: &mut [Register], index: usize| {
            for (navigator, register) in matcher.measures.iter().zip(registers) {
                navigator.add(register, matcher, &self.rows, index, states[index].variable);
            }
        };
        let mut whole = start();
        (0..states.len()).for_each(|index| add(&mut whole, index));
        let mut give = |index: usize, running: &[Register], origin: Origin| {
            let mut row = Row { origin, ..self.rows[index].clone() };
            let mut measures = matcher.measures.iter().zip(whole.iter().zip(running));
            let outcome = measures.try_for_each(|(navigator, (whole, running))| {
                navigator.value(if navigator.is_final() { whole } else { running }).map(|value| row.values.push(value))
            });
            outcome.map_or_else(|overflow| health.fault(overflow), |()| results.push(row));
        };

        let first = &self.rows[0].origin;
        if matcher.rows == RowsPerMatch::One || (states.is_empty() && matcher.rows != RowsPerMatch::AllOmittingEmpty) {
            // The last row comes second, so that a long match still cites what completed it.
            let (last, mut evidence) = (states.len().saturating_sub(1), Evidence::new(first));
            (last..=last)
                .chain(1..last)
                .filter(|index| *index > 0)
                .for_each(|index| evidence.add(&self.rows[index].origin));
            give(last, &whole, evidence.finish());
        } else {
            let mut running = start();
            for (index, state) in states.iter().enumerate() {
                add(&mut running, index);
                if !state.is_excluded {
                    give(index, &running, self.rows[index].origin.fork(index as u64));
                }
            }
        }

        let rows_of = |variables: u64| -> Vec<usize> {
            (0..states.len()).filter(|index| variables >> states[*index].variable & 1 == 1).collect()
        };
        let target = match matcher.skip {
            _ if states.is_empty() => Some(1),
            Skip::PastLastRow => Some(states.len()),
            Skip::ToNextRow => Some(1),
            Skip::ToFirst(variables) => rows_of(variables).first().copied(),
            Skip::ToLast(variables) => rows_of(variables).last().copied(),
        };
        target.filter(|target| *target > 0).unwrap_or_else(|| {
            health.fault("AFTER MATCH SKIP named the match's first row, or no row; the search went on from its second");
            1
        })
    }
}

impl KeyState for Partition {
    fn bytes(&self) -> usize {
        self.row_bytes + self.attempt.as_ref().map_or(0, Attempt::bytes)
    }

    fn deadline(&self) -> Option<i64> {
        self.deadline
    }

    fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.matches == 0
    }
}
