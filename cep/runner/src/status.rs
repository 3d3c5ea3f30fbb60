//! How a runner's rules are doing, as its host may ask at any time.

use std::collections::{BTreeMap, HashMap};

use citypro_model::link::{RuleHealth, Waiting};
use citypro_model::load::Load;
use citypro_model::result::RuleVersion;
use citypro_model::time::Watermark;

/// What a running runner and its host tell each other.
#[derive(Default)]
pub struct SharedStatus {
    /// `None` until the first assignment has been loaded.
    pub snapshots: Option<BTreeMap<RuleVersion, RuleSnapshot>>,
    pub load: Load,
    pub heartbeats: HashMap<String, i64>,
    /// A rule that waits reads nothing, and so has no new checkpoint to say it with.
    pub waits: HashMap<RuleVersion, Waiting>,
}

/// A rule as of its last checkpoint.
#[derive(Debug, Clone, Default)]
pub struct RuleSnapshot {
    pub health: RuleHealth,
    pub offsets: BTreeMap<String, u64>,
    /// The rule's name, and the watermark of its slowest feed.
    pub reached: Option<(String, Watermark)>,
}

impl RuleSnapshot {
    pub fn refused(cause: String) -> Self {
        Self {
            health: RuleHealth { degraded: Some(cause), is_stopped: true, ..RuleHealth::default() },
            ..Self::default()
        }
    }

    /// Of a rule that has yet to start, and will need all that the log holds of these feeds.
    pub fn reserving<'a>(feeds: impl Iterator<Item = &'a String>) -> Self {
        Self { offsets: feeds.map(|feed| (feed.clone(), 0)).collect(), ..Self::default() }
    }
}
