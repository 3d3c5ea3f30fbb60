//! Measures what work costs, and holds it to a budget.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

/// Unused budget is kept for this long, so that work which comes in bursts is not slowed.
const BURST: Duration = Duration::from_secs(1);

/// By this thread's own clock, which other work on the machine does not move.
pub fn cpu_seconds_of<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let read = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let (started, value) = (read(), work());
    (value, read() - started)
}

/// The stretch of its feed that one message stands for.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// The part of an average that outlasts the stretch.
    kept: f64,
    /// What one unit spent in the stretch adds to an average.
    weight: f64,
}

impl Pace {
    pub fn new(seconds: f64, averaging: Duration) -> Self {
        // Many messages may bear one time.
        let seconds = seconds.max(1e-6);
        let kept = (-seconds / averaging.as_secs_f64()).exp();
        Self { kept, weight: (1.0 - kept) / seconds }
    }
}

/// A moving average of what is spent for each second of a feed.
///
/// The seconds are those between its messages' sending, and not the reader's own. So it gives what keeping up would
/// take, whether the reader is falling behind or racing through a backlog.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rate {
    average: f64,
    /// The part of the average that rests on messages, and not on its start at zero.
    settled: f64,
}

impl Rate {
    pub fn add(&mut self, spent: f64, pace: Pace) {
        self.average = self.average * pace.kept + spent * pace.weight;
        self.settled = self.settled * pace.kept + (1.0 - pace.kept);
    }

    /// For the stretch that was added last.
    pub fn add_more(&mut self, spent: f64, pace: Pace) {
        self.average += spent * pace.weight;
    }

    pub fn per_second(self) -> f64 {
        self.average / self.settled.max(0.1)
    }
}

pub struct Budget {
    cores: Option<f64>,
    paid_off_at: Instant,
    pub spent_seconds: f64,
}

impl Budget {
    pub fn new(cores: Option<f64>) -> Self {
        Self { cores, paid_off_at: Instant::now(), spent_seconds: 0.0 }
    }

    pub fn spend(&mut self, cpu_seconds: f64) {
        self.spent_seconds += cpu_seconds;
        if let Some(cores) = self.cores {
            self.paid_off_at =
                self.paid_off_at.max(Instant::now() - BURST) + Duration::from_secs_f64(cpu_seconds / cores);
        }
    }

    pub async fn allows_more(&self) {
        if self.paid_off_at > Instant::now() {
            tokio::time::sleep_until(self.paid_off_at).await;
        }
    }
}
