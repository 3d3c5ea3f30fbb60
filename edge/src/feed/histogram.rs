//! How far behind a feed's rows have lately been, and so how long to wait for nearly all of them.

use citypro_model::time::MICROS_PER_SECOND;
use serde::{Deserialize, Serialize};

const BOUND_SECONDS: [i64; 19] =
    [5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 450, 600, 900, 1_800, 3_600, 7_200, 21_600, 93_600];
/// This share of the rows is not waited for. Corrections cost less than delaying every alert.
const STRAGGLER_SHARE: f64 = 0.05;
/// Nor is what happened in fewer than three deliveries, however many rows those had.
const FEWEST_DELIVERIES: f64 = 2.5;
const HALF_LIFE: i64 = 300 * MICROS_PER_SECOND;
/// A longer pause counts as this long, so that a sparse feed remembers more than its last row.
const LONGEST_PAUSE: i64 = 30 * MICROS_PER_SECOND;

/// Its counts decay exponentially.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Histogram {
    rows: f64,
    /// For each bound in turn, the rows that were beyond it, and the deliveries that had any. It ends where none were.
    beyond: Vec<(f64, f64)>,
    updated_at: i64,
}

impl Histogram {
    /// Adds one delivery. A lag over `most` cannot be waited out, so it is no reason to wait.
    pub fn add(&mut self, lags: impl Iterator<Item = i64>, most: i64, now: i64) {
        let mut beyond = [0_u32; BOUND_SECONDS.len()];
        let mut rows = 0_u32;
        for lag in lags {
            rows += 1;
            if lag <= most {
                // A margin, so that a lag just under a bound does not hover around it.
                let padded = lag.saturating_add(lag / 8);
                let passed = BOUND_SECONDS.iter().take_while(|bound| padded > *bound * MICROS_PER_SECOND).count();
                beyond[..passed].iter_mut().for_each(|rows| *rows += 1);
            }
        }
        if rows == 0 {
            return;
        }
        let pause = now.saturating_sub(std::mem::replace(&mut self.updated_at, now)).clamp(0, LONGEST_PAUSE);
        let kept = (-pause as f64 / HALF_LIFE as f64).exp2();
        self.rows = self.rows * kept + f64::from(rows);
        self.beyond.resize(beyond.len(), (0.0, 0.0));
        for ((rows, deliveries), added) in self.beyond.iter_mut().zip(beyond) {
            *rows = *rows * kept + f64::from(added);
            *deliveries = *deliveries * kept + f64::from(added.min(1));
        }
        self.beyond.truncate(self.beyond.partition_point(|(_, deliveries)| *deliveries > 0.01));
    }

    /// In microseconds. Nothing, if the least bound is enough.
    pub fn allowance(&self) -> Option<i64> {
        let is_usual =
            |(rows, deliveries): &&(f64, f64)| *rows > self.rows * STRAGGLER_SHARE && *deliveries > FEWEST_DELIVERIES;
        let passed = self.beyond.iter().take_while(is_usual).count().min(BOUND_SECONDS.len() - 1);
        (passed > 0).then(|| BOUND_SECONDS[passed] * MICROS_PER_SECOND)
    }
}
