//! The edge's clock, which a system clock that is wrong for a while does not move.
//!
//! A watermark never goes back, so one wrong reading would make every later row late. This clock therefore runs on
//! monotonic time. It follows the system's through drift, but takes a step only once that has lasted, and sooner if the
//! rows agree with it. After a start there is nothing to run on from, so it follows every step, and is not trusted
//! until it has been steady for a while or a row agrees with it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use citypro_model::time::MICROS_PER_SECOND;

use crate::machine::Machine;

/// A smaller difference between two readings is drift.
const LEAST_STEP: i64 = 2 * MICROS_PER_SECOND;
/// Two clocks that are this close agree.
const AGREEMENT: i64 = 60 * MICROS_PER_SECOND;
const SETTLES_AFTER: i64 = 15 * MICROS_PER_SECOND;
/// How long a step must last, if it is small or the rows agree with it, and otherwise.
const LIKELY_STEP_AFTER: i64 = 30 * MICROS_PER_SECOND;
const ANY_STEP_AFTER: i64 = 600 * MICROS_PER_SECOND;
/// A row that is further than this from a clock says nothing for it.
const FURTHEST_WITNESS: i64 = 900 * MICROS_PER_SECOND;

pub struct Clock {
    machine: Arc<dyn Machine>,
    state: Mutex<State>,
}

#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub now: i64,
    /// The later of this clock and the system's. While they differ, a row may be right by either.
    pub latest: i64,
    /// Whether `now` may go into a promise that cannot be taken back.
    pub is_trusted: bool,
}

/// An offset is a clock's reading less the monotonic time.
struct State {
    offset: i64,
    /// The monotonic time since which the clock has been steady, until it is trusted.
    settling_since: Option<i64>,
    /// The least offset that is believed while settling: no time has passed since the edge last ran.
    floor: i64,
    step: Option<ClockStep>,
}

/// The system's clock has been set, and this one has not followed.
#[derive(Clone, Copy)]
struct ClockStep {
    offset: i64,
    since: i64,
    has_witness: bool,
}

impl Clock {
    pub fn new(machine: Arc<dyn Machine>) -> Self {
        let monotonic = machine.monotonic();
        let offset = machine.now().saturating_sub(monotonic);
        Self {
            machine,
            state: Mutex::new(State { offset, settling_since: Some(monotonic), floor: i64::MIN, step: None }),
        }
    }

    pub fn machine(&self) -> &dyn Machine {
        &*self.machine
    }

    /// Takes in a trusted reading from before this start.
    pub fn resume_from(&self, earlier: i64) {
        let mut state = self.lock();
        state.floor = state.floor.max(earlier.saturating_sub(self.machine.monotonic()));
    }

    pub fn now(&self) -> i64 {
        self.read().now
    }

    pub fn read(&self) -> Reading {
        let mut state = self.lock();
        let monotonic = self.machine.monotonic();
        let system = self.machine.now();
        state.follow(system.saturating_sub(monotonic), monotonic);
        let now = monotonic.saturating_add(state.offset);
        Reading { now, latest: now.max(system), is_trusted: state.settling_since.is_none() }
    }

    /// Takes in the event time of a row that has just come, which is a reading of its sender's clock.
    pub fn witness(&self, time: i64) {
        self.read();
        let mut state = self.lock();
        let monotonic = self.machine.monotonic();
        let distance = |offset: i64| time.saturating_sub(monotonic).saturating_sub(offset).saturating_abs();
        let own_offset = state.offset;
        if distance(own_offset) <= AGREEMENT {
            state.settling_since = None;
        }
        let Some(step) = &mut state.step else { return };
        if distance(step.offset) < distance(own_offset).min(FURTHEST_WITNESS) {
            step.has_witness = true;
        } else if distance(own_offset) <= FURTHEST_WITNESS && !are_within(AGREEMENT, step.offset, own_offset) {
            *step = ClockStep { since: monotonic, has_witness: false, ..*step };
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn follow(&mut self, system_offset: i64, monotonic: i64) {
        if let Some(since) = self.settling_since {
            let believed = system_offset.max(self.floor);
            let since = if are_within(LEAST_STEP, believed, self.offset) { since } else { monotonic };
            self.offset = believed;
            self.settling_since = (monotonic - since < SETTLES_AFTER).then_some(since);
        }
        if are_within(LEAST_STEP, system_offset, self.offset) {
            self.offset = system_offset;
            self.step = None;
            return;
        }
        let known = self.step.filter(|step| are_within(LEAST_STEP, system_offset, step.offset));
        let step = ClockStep {
            offset: system_offset,
            ..known.unwrap_or(ClockStep { offset: 0, since: monotonic, has_witness: false })
        };
        let is_likely = step.has_witness || are_within(AGREEMENT, system_offset, self.offset);
        self.step = Some(step);
        if monotonic - step.since >= if is_likely { LIKELY_STEP_AFTER } else { ANY_STEP_AFTER } {
            tracing::warn!(
                "the system's clock was set by {} s, and the edge now follows it",
                system_offset.saturating_sub(self.offset) / MICROS_PER_SECOND
            );
            self.offset = system_offset;
            self.step = None;
        }
    }
}

fn are_within(distance: i64, first: i64, second: i64) -> bool {
    first.abs_diff(second) <= distance.unsigned_abs()
}
