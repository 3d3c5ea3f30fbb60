//! The search for the preferred match that starts at one row.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

use super::Matcher;
use super::comparison::Comparison;
use super::held::Rows;
use super::navigation::Register;
use crate::data::Value;
use crate::limits::MAX_PATTERN_THREADS;
use crate::operators::Health;
use crate::plan::Successors;

/// A set of the program's states. Programs with more states than it has bits leave the rest out.
pub type States = u128;

/// An index into [`Attempt::trail`].
type Link = Option<u32>;

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Attempt {
    /// How many rows it has read.
    pub length: usize,
    /// The most preferred first. Each is preferred to `best`.
    threads: Vec<Thread>,
    /// The states that threads have taken rows in, each with the step before it. Threads share their common past.
    trail: Vec<(Link, u16)>,
    /// The last step of the best match so far.
    best: Option<Link>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Thread {
    state: u16,
    past: Link,
    registers: Vec<Register>,
}

/// What a step needs only while it runs. It is kept for its allocations.
#[derive(Default)]
pub struct Scratch {
    threads: Vec<Thread>,
    seen: Seen,
}

impl Attempt {
    /// Starts again, from a new first row.
    #[inline]
    pub fn begin(&mut self, matcher: &Matcher, match_number: i64) {
        let Successors { states, accepts } = &matcher.program.start;
        let registers = || matcher.registers.iter().map(|navigator| navigator.start(match_number)).collect();
        self.threads.clear();
        self.threads.extend(states.iter().map(|state| Thread { state: *state, past: None, registers: registers() }));
        self.trail.clear();
        (self.length, self.best) = (0, accepts.then_some(None));
    }

    pub fn is_decided(&self) -> bool {
        self.threads.is_empty()
    }

    /// No more rows can be part of the match.
    pub fn stop(&mut self) {
        self.threads.clear();
    }

    /// Reads the next row, passing over threads in `hopeless` states. Gives the states that were tried.
    #[inline]
    pub fn step(
        &mut self,
        matcher: &Matcher,
        rows: Rows,
        hopeless: States,
        Scratch { threads, seen }: &mut Scratch,
        health: &mut Health,
    ) -> States {
        std::mem::swap(&mut self.threads, threads);
        let (fits, mut tried) = (rows.held[self.length].fits, 0);
        let may_take = |thread: &&Thread| fits >> thread.variable(matcher) & 1 == 1;
        let may_merge = threads.iter().filter(may_take).count() > 1;
        if may_merge {
            seen.clear();
        }
        for thread in threads.iter_mut() {
            let bit = States::checked_shl(1, thread.state.into()).unwrap_or(0);
            tried |= bit;
            if hopeless & bit != 0 || !may_take(&&*thread) || !thread.takes(matcher, rows, self.length, health) {
                continue;
            }
            let past = Some(self.trail.len() as u32);
            self.trail.push((thread.past, thread.state));
            let Successors { states, accepts } = &matcher.program.states[usize::from(thread.state)].then;
            let future = if may_merge { seen.future(&thread.registers) } else { 0 };
            for state in states {
                if !may_merge || seen.is_new(&self.threads, *state, future) {
                    let registers = if thread.registers.is_empty() { Vec::new() } else { thread.registers.clone() };
                    self.threads.push(Thread { state: *state, past, registers });
                }
            }
            if *accepts {
                self.best = Some(past);
                break;
            }
            if self.threads.len() > MAX_PATTERN_THREADS {
                break;
            }
        }
        threads.clear();
        self.length += 1;
        if self.threads.len() > MAX_PATTERN_THREADS {
            let reason = format!("a match was given up, as it could go on in over {MAX_PATTERN_THREADS} ways");
            health.fault(&reason);
            health.degraded = Some(format!("{reason}; narrow the pattern's conditions, or shorten WITHIN"));
            (self.threads, self.best) = (Vec::new(), None);
        }
        tried
    }

    /// Says whether there is a match, and lists the state in which the best one took each of its rows.
    #[inline]
    pub fn best(&self, states: &mut Vec<u16>) -> bool {
        let Some(last) = self.best else { return false };
        let steps = std::iter::successors(last, |step| self.trail[*step as usize].0);
        states.clear();
        states.extend(steps.map(|step| self.trail[step as usize].1));
        states.reverse();
        true
    }

    pub fn bytes(&self) -> usize {
        let registers = self.threads.first().map_or(0, |thread| size_of_val(&thread.registers[..]));
        self.threads.len() * (size_of::<Thread>() + registers) + size_of_val(&self.trail[..])
    }
}

impl Thread {
    #[inline]
    fn variable(&self, matcher: &Matcher) -> u8 {
        matcher.program.states[usize::from(self.state)].variable
    }

    /// Whether the row meets the rest of this state's condition.
    #[inline]
    fn takes(&mut self, matcher: &Matcher, rows: Rows, index: usize, health: &mut Health) -> bool {
        let is_unconditional = matcher.variables[usize::from(self.variable(matcher))].comparisons.is_empty();
        (is_unconditional && self.registers.is_empty()) || self.compares(matcher, rows, index, health)
    }

    /// The registers take the row in first, as the standard has it.
    fn compares(&mut self, matcher: &Matcher, rows: Rows, index: usize, health: &mut Health) -> bool {
        let (row, label) = (rows.values(index), self.variable(matcher));
        let variable = &matcher.variables[usize::from(label)];
        for (navigator, register) in matcher.registers.iter().zip(&mut self.registers) {
            navigator.add(register, matcher, rows, index, label, health);
        }
        let register = |index: usize| matcher.registers[index].value(&self.registers[index]);
        let holds = |comparison: &Comparison| matches!(comparison.evaluate(row, &register, health), Value::Bool(true));
        variable.comparisons.iter().all(holds)
    }
}

/// Finds threads that are equivalent to a preferred one.
#[derive(Default)]
struct Seen {
    futures: indexmap::IndexSet<Vec<u8>, RandomState>,
    threads: HashSet<(u16, usize), RandomState>,
}

impl Seen {
    fn clear(&mut self) {
        self.futures.clear();
        self.threads.clear();
    }

    /// A number that equal registers share, or 0 if there are none.
    fn future(&mut self, registers: &[Register]) -> usize {
        if registers.is_empty() {
            return 0;
        }
        1 + self.futures.insert_full(postcard::to_stdvec(registers).expect("registers hold only plain data")).0
    }

    fn is_new(&mut self, threads: &[Thread], state: u16, future: usize) -> bool {
        /// Up to this many, looking through the threads is quicker than hashing.
        const FEW: usize = 8;
        if future > 0 {
            return self.threads.insert((state, future));
        }
        threads.iter().take(FEW).all(|thread| thread.state != state)
            && (threads.len() < FEW || self.threads.insert((state, 0)))
    }
}
