//! One partition's unsettled rows, and the search for matches among them.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use citypro_model::time::Watermark;
use serde::{Deserialize, Serialize};

use super::Matcher;
use super::attempt::{Attempt, Scratch, States};
use super::held::{HeldRows, Layout};
use super::memo::{Memo, Outcome};
use super::results::Results;
use crate::data::Row;
use crate::operators::Health;
use crate::operators::keyed::{KeyState, NEVER};
use crate::syntax::{RowsPerMatch, Skip};

/// Over this many rows or fewer, it is quicker to search again from the start than to keep a search in memory.
const ROWS_SEARCHED_AFRESH: usize = 3;

#[derive(Default)]
pub struct Partition {
    /// From the row at which the attempt starts.
    pub rows: HeldRows,
    search: Option<Box<Search>>,
    deadline: Option<i64>,
    matches: i64,
    /// How many of the rows, from the first, are in a match already.
    covered: usize,
}

/// How far the held rows have been read. All of it follows from them.
#[derive(Default)]
struct Search {
    attempt: Attempt,
    has_begun: bool,
    /// Whether `WITHIN` ended the attempt, in which case a later start may get further.
    has_timed_out: bool,
    /// One for each row that has been read.
    notes: VecDeque<Note>,
}

/// What earlier attempts learnt at a row. Without it, `A+ B` would read a run of A's once for each of its rows.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
struct Note {
    tried: States,
    hopeless: States,
}

/// What all partitions share while each has its turn.
pub struct Workspace {
    pub results: Results,
    memo: Memo,
    /// Lent to a partition that has no search of its own.
    search: Option<Box<Search>>,
    scratch: Scratch,
    states: Vec<u16>,
}

impl Workspace {
    pub fn new(results: Results, matcher: &Matcher) -> Self {
        Self { results, memo: Memo::new(matcher), search: None, scratch: Scratch::default(), states: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SavedPartition {
    rows: Vec<Row>,
    notes: VecDeque<Note>,
    attempt: Option<Attempt>,
    has_timed_out: bool,
    deadline: Option<i64>,
    matches: i64,
    covered: usize,
}

impl Partition {
    pub fn earliest(&self) -> Option<i64> {
        self.rows.view().held.first().map(|row| row.time)
    }

    /// The times of the rows that it was made from, of which none is later than `newest`.
    pub fn span(&self, newest: i64) -> RangeInclusive<i64> {
        let first = self.earliest().filter(|_| self.matches == 0).unwrap_or(i64::MIN);
        first..=self.rows.view().held.last().map_or(newest, |row| row.time)
    }

    /// Settles all that can be, given that no row will come before `watermark`.
    #[inline]
    pub fn run(&mut self, matcher: &Matcher, watermark: Watermark, workspace: &mut Workspace, health: &mut Health) {
        self.deadline = None;
        while self.rows.len() > 0 {
            let (rows, memo) = (self.rows.view(), Some(&mut workspace.memo).filter(|_| self.search.is_none()));
            match memo.and_then(|memo| memo.search(matcher, rows, watermark)) {
                None => return self.search_at_length(matcher, watermark, workspace, health),
                Some(Outcome::Open) => return self.deadline = matcher.deadline(rows),
                Some(Outcome::Decided(found)) => {
                    if self.settle(found, matcher, watermark, &mut workspace.results, health).is_none() {
                        return;
                    }
                }
            }
        }
    }

    fn search_at_length(
        &mut self,
        matcher: &Matcher,
        watermark: Watermark,
        workspace: &mut Workspace,
        health: &mut Health,
    ) {
        let (is_own, faults) = (self.search.is_some(), health.faults);
        let mut search = self.search.take().or_else(|| workspace.search.take()).unwrap_or_default();
        while self.rows.len() > 0 && self.read_on(&mut search, matcher, watermark, &mut workspace.scratch, health) {
            let found = search.attempt.best(&mut workspace.states).then_some(&workspace.states[..]);
            let Some(settled) = self.settle(found, matcher, watermark, &mut workspace.results, health) else { break };
            if found.is_none() && matcher.registers.is_empty() && !search.has_timed_out {
                search.notes.iter_mut().take(search.attempt.length).for_each(|note| note.hopeless |= note.tried);
            }
            search.has_begun = false;
            (0..settled).for_each(|_| _ = search.notes.pop_front());
        }
        // A fault must not be met, and counted, a second time.
        let rows_to_keep_it = if is_own || health.faults > faults { 0 } else { ROWS_SEARCHED_AFRESH };
        if self.rows.len() > rows_to_keep_it {
            self.search = Some(search);
        } else {
            search.has_begun = false;
            search.notes.clear();
            workspace.search = Some(search);
        }
    }

    /// Takes the attempt from the first row as far as it can go, and says whether that has decided it.
    #[inline]
    fn read_on(
        &mut self,
        search: &mut Search,
        matcher: &Matcher,
        watermark: Watermark,
        scratch: &mut Scratch,
        health: &mut Health,
    ) -> bool {
        let (Search { attempt, has_begun, has_timed_out, notes }, rows) =
            (search, self.rows.view().for_match(self.matches + 1));
        let expiry = matcher.expiry(rows);
        if !std::mem::replace(has_begun, true) {
            attempt.begin(matcher, self.matches + 1);
            *has_timed_out = false;
        }
        while !attempt.is_decided() {
            let next = rows.held.get(attempt.length);
            if next.map_or(watermark.micros(), |row| row.time) >= expiry {
                *has_timed_out = expiry < NEVER;
                attempt.stop();
            } else if next.is_none() {
                self.deadline = matcher.deadline(rows);
                return false;
            } else if attempt.length + matcher.lookahead.0 >= rows.len() && !watermark.has_ended() {
                return false;
            } else if let Some(note) = notes.get_mut(attempt.length) {
                note.tried = attempt.step(matcher, rows, note.hopeless, scratch, health);
            } else {
                notes.push_back(Note { tried: attempt.step(matcher, rows, 0, scratch, health), hopeless: 0 });
            }
        }
        true
    }

    /// Gives the results of a decided search, lets go of the rows that it settles, and says how many those are. `None`
    /// if the measures must wait for further rows.
    #[inline]
    fn settle(
        &mut self,
        found: Option<&[u16]>,
        matcher: &Matcher,
        watermark: Watermark,
        results: &mut Results,
        health: &mut Health,
    ) -> Option<usize> {
        let settled = match found {
            Some(states) if states.len() + matcher.lookahead.1 > self.rows.len() && !watermark.has_ended() => {
                return None;
            }
            Some(states) => self.conclude(states, matcher, results, health),
            None if matcher.rows == RowsPerMatch::AllWithUnmatched && self.covered == 0 => {
                results.give_unmatched(matcher, self.rows.view());
                1
            }
            None => 1,
        };
        self.covered = self.covered.saturating_sub(settled);
        self.rows.pass(settled);
        Some(settled)
    }

    /// Gives the results of a match, and how many rows to skip.
    fn conclude(&mut self, states: &[u16], matcher: &Matcher, results: &mut Results, health: &mut Health) -> usize {
        self.matches += i64::from(matcher.numbers_matches);
        self.covered = self.covered.max(states.len());
        results.give_match(matcher, self.rows.view(), states, self.matches, health);

        let is_of =
            |variables: u64, state: &u16| variables >> matcher.program.states[usize::from(*state)].variable & 1 == 1;
        let target = match matcher.skip {
            _ if states.is_empty() => Some(1),
            Skip::PastLastRow => Some(states.len()),
            Skip::ToNextRow => Some(1),
            Skip::ToFirst(variables) => states.iter().position(|state| is_of(variables, state)),
            Skip::ToLast(variables) => states.iter().rposition(|state| is_of(variables, state)),
        };
        target.filter(|target| *target > 0).unwrap_or_else(|| {
            health.fault("AFTER MATCH SKIP named the match's first row, or no row; the search went on from its second");
            1
        })
    }

    pub fn save(&self, layout: &Layout) -> SavedPartition {
        let (rows, search) = (self.rows.view(), self.search.as_deref());
        let mut notes = search.map(|search| search.notes.clone()).unwrap_or_default();
        notes.resize(rows.len(), Note::default());
        SavedPartition {
            rows: (0..rows.len()).map(|row| layout.spread(rows, row)).collect(),
            notes,
            attempt: search.filter(|search| search.has_begun).map(|search| search.attempt.clone()),
            has_timed_out: search.is_some_and(|search| search.has_timed_out),
            deadline: self.deadline,
            matches: self.matches,
            covered: self.covered,
        }
    }

    pub fn restore(saved: SavedPartition, layout: &Layout) -> Self {
        let SavedPartition { notes, has_timed_out, deadline, matches, covered, .. } = saved;
        let mut rows = HeldRows::default();
        saved.rows.into_iter().for_each(|row| layout.gather(row, &mut rows));
        let search = saved.attempt.map(|attempt| Box::new(Search { attempt, has_begun: true, has_timed_out, notes }));
        Self { rows, search, deadline, matches, covered }
    }
}

impl KeyState for Partition {
    #[inline]
    fn bytes(&self) -> usize {
        let search =
            |search: &Search| size_of::<Search>() + search.attempt.bytes() + search.notes.len() * size_of::<Note>();
        self.rows.bytes() + self.search.as_deref().map_or(0, search)
    }

    fn deadline(&self) -> Option<i64> {
        self.deadline
    }

    /// One that holds no rows, and only counts its matches, is the first to go.
    fn last_active(&self) -> i64 {
        self.rows.view().held.last().map_or(i64::MIN, |row| row.time)
    }

    fn is_empty(&self) -> bool {
        self.rows.len() == 0 && self.matches == 0
    }

    #[inline]
    fn prefetch(&self) {
        self.rows.prefetch();
    }
}
