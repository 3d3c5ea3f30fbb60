//! The time by which silences end, alerts escalate or count as history, and rows expire.
//!
//! None of that can be undone, so it does not follow a step forward of the system's clock until the step has lasted.
//! It follows a step back at once, since that only makes things wait.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use chrono::{DateTime, Utc};

use crate::time::{MICROS_PER_SECOND, Span};

/// A smaller difference between two readings is drift.
const LEAST_STEP: u64 = 2 * MICROS_PER_SECOND as u64;
const STEP_TRUSTED_AFTER: i64 = 60 * MICROS_PER_SECOND;

/// In microseconds since the Unix epoch. Code that judges rows is given its clock instead.
pub fn now() -> i64 {
    static CLOCK: Mutex<WallClock> = Mutex::new(WallClock { trusted: None, step: None });
    let mut clock = CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
    clock.read(system_time(), monotonic_time())
}

/// It may be set at any moment.
pub fn system_time() -> i64 {
    DateTime::<Utc>::from(SystemTime::now()).timestamp_micros()
}

/// In microseconds since some fixed moment.
pub fn monotonic_time() -> i64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    Span(ORIGIN.elapsed()).micros()
}

/// An offset is the system's time less monotonic time.
#[derive(Default)]
struct WallClock {
    trusted: Option<i64>,
    /// Another offset, and when it was first seen.
    step: Option<(i64, i64)>,
}

impl WallClock {
    fn read(&mut self, system: i64, monotonic: i64) -> i64 {
        let offset = system - monotonic;
        let agrees = |other: i64| other.abs_diff(offset) < LEAST_STEP;
        let since = self.step.filter(|(step, _)| agrees(*step)).map_or(monotonic, |(_, since)| since);
        match self.trusted.filter(|trusted| !agrees(*trusted) && monotonic - since < STEP_TRUSTED_AFTER) {
            Some(trusted) => {
                self.step = Some((offset, since));
                system.min(monotonic + trusted)
            }
            None => {
                *self = Self { trusted: Some(offset), step: None };
                system
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is given the seconds since the start, and how far the system's clock is then set from the true time.
    fn errors<const COUNT: usize>(readings: [(i64, i64); COUNT]) -> [i64; COUNT] {
        let mut clock = WallClock::default();
        readings.map(|(at, error)| {
            clock.read((at + error) * MICROS_PER_SECOND, at * MICROS_PER_SECOND) / MICROS_PER_SECOND - at
        })
    }

    #[test]
    fn a_step_forward_is_followed_only_once_it_has_lasted() {
        assert_eq!(errors([(0, 0), (1, 900), (50, 900), (51, 0), (52, 900), (100, 900)]), [0; 6]);
        assert_eq!(errors([(0, 0), (1, 900), (61, 900), (62, 901)]), [0, 0, 900, 901]);
    }

    #[test]
    fn a_step_back_and_its_undoing_are_followed_at_once() {
        assert_eq!(errors([(0, 0), (1, -900), (4, 0)]), [0, -900, 0]);
    }
}
