//! How much a runner may use, and how often it does what.

use std::num::NonZeroUsize;
use std::time::Duration;

use citypro_engine::limits::DEFAULT_STATE_BUDGET_BYTES;

pub(crate) const TENDING_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// How many threads run rules at once.
    pub lanes: NonZeroUsize,
    /// The cores that reading, rules and checkpoints may use. More work than that waits in the log.
    pub cpu_budget: Option<f64>,
    pub checkpoint_interval: Duration,
    /// Costs are averaged over about this long.
    pub averaging: Duration,
    /// A rule with more state than this stops reading the feeds that are ahead of its slowest.
    pub holding_bytes: u64,
    /// An engine in another process that is silent, or takes no rows, for this long has stalled.
    pub engine_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lanes: NonZeroUsize::MIN,
            cpu_budget: None,
            checkpoint_interval: Duration::from_secs(5),
            averaging: Duration::from_secs(10),
            holding_bytes: DEFAULT_STATE_BUDGET_BYTES / 4,
            engine_timeout: Duration::from_secs(10),
        }
    }
}
