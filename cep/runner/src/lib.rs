//! Drives the rule engine over a log, for edges and workers alike.
//!
//! ```text
//! topic ─► reader ─► delivery ─► lanes, one a core ─► outbox ─► alerts topic
//!          shared by the rules    an engine each        │
//!          at its position                              └─► then the checkpoint
//! ```
//!
//! A rule's results do not depend on how its feeds interleave, so each feed is read by itself. The rules that stand at
//! one position share a reader. One that is new or behind gets another, and the two merge when they are level.
//!
//! Results are published, and acknowledged, before the state that made them is saved. A crash therefore repeats
//! results and never loses one, and a repeat has the same id as the first. The rules' progress goes the same way,
//! with the gaps that the core is to correct: late rows, evicted state, and rows that the log had lost.

pub mod catalog;
mod checkpoint;
mod crash_log;
mod delivery;
mod driver;
pub mod external;
mod gaps;
mod going_on;
mod lane;
mod meter;
mod outbox;
mod preparation;
mod reader;
mod readers;
pub mod results;
mod rule_set;
mod running;
pub mod table_schedule;
mod trail;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::{Publisher, Subscriber};
use citypro_engine::limits::DEFAULT_STATE_BUDGET_BYTES;
use citypro_model::link::{Assignment, RuleHealth, RuleReport, Waiting};
use citypro_model::load::Load;
use citypro_model::result::RuleVersion;
use citypro_model::time::Watermark;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::crash_log::CrashLog;
use crate::driver::Driver;
pub use crate::meter::cpu_seconds_of;

/// How long a stopping runner may spend on its last checkpoint. Going without only repeats some work.
const STOP_GRACE: Duration = Duration::from_secs(5);
const TENDING_INTERVAL: Duration = Duration::from_millis(500);

/// Where a host keeps its rules' state.
#[async_trait]
pub trait Checkpoints: Send + Sync {
    /// Nothing only if the rule has never had one. An error that is an [`Unreachable`] holds up no other rule.
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>>;

    /// Returns once they are durable.
    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()>;
}

/// A rule has a checkpoint, and this host cannot read it. Starting without it would write over it.
#[derive(Debug, Clone)]
pub struct Unreachable {
    pub cause: String,
    /// Waiting is unlikely to help, so the rule should go to another host.
    pub is_lasting: bool,
}

impl fmt::Display for Unreachable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.cause)
    }
}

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
    pub engine_patience: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lanes: NonZeroUsize::MIN,
            cpu_budget: None,
            checkpoint_interval: Duration::from_secs(5),
            averaging: Duration::from_secs(10),
            holding_bytes: DEFAULT_STATE_BUDGET_BYTES / 4,
            engine_patience: Duration::from_secs(10),
        }
    }
}

pub struct Runner {
    input: Arc<dyn Subscriber>,
    output: Arc<dyn Publisher>,
    checkpoints: Arc<dyn Checkpoints>,
    settings: Settings,
    crash_log_stem: Option<PathBuf>,
    board: Mutex<Board>,
}

/// What a running runner and its host tell each other.
#[derive(Default)]
struct Board {
    /// `None` until the first assignment has been loaded.
    standings: Option<BTreeMap<RuleVersion, Standing>>,
    load: Load,
    heartbeats: HashMap<String, i64>,
    /// A rule that waits reads nothing, and so has no new checkpoint to say it with.
    waits: HashMap<RuleVersion, Waiting>,
}

/// A rule as of its last checkpoint.
#[derive(Debug, Clone, Default)]
struct Standing {
    health: RuleHealth,
    offsets: BTreeMap<String, u64>,
    /// The rule's name, and the watermark of its slowest feed.
    reached: Option<(String, Watermark)>,
}

impl Standing {
    fn refused(cause: String) -> Self {
        Self {
            health: RuleHealth { degraded: Some(cause), is_stopped: true, ..RuleHealth::default() },
            ..Self::default()
        }
    }

    /// Of a rule that has yet to start, and will need all that the log holds of these feeds.
    fn reserving<'a>(feeds: impl Iterator<Item = &'a String>) -> Self {
        Self { offsets: feeds.map(|feed| (feed.clone(), 0)).collect(), ..Self::default() }
    }
}

impl Runner {
    pub fn new(input: Arc<dyn Subscriber>, output: Arc<dyn Publisher>, checkpoints: Arc<dyn Checkpoints>) -> Self {
        Self {
            input,
            output,
            checkpoints,
            settings: Settings::default(),
            crash_log_stem: None,
            board: Mutex::default(),
        }
    }

    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Has it set aside a rule that keeps bringing the process down. It keeps two files, whose paths start with `stem`.
    pub fn with_crash_log(self, stem: PathBuf) -> Self {
        Self { crash_log_stem: Some(stem), ..self }
    }

    pub fn reports(&self) -> Vec<RuleReport> {
        let board = self.board();
        let report = |(rule, Standing { health, .. }): (&RuleVersion, &Standing)| RuleReport {
            rule: rule.clone(),
            health: RuleHealth {
                waiting: board.waits.get(rule).or(health.waiting.as_ref()).cloned(),
                ..health.clone()
            },
        };
        board.standings.iter().flatten().map(report).collect()
    }

    /// How far in event time each running rule has come, by name.
    pub fn watermarks(&self) -> Vec<(String, Watermark)> {
        self.board().standings.iter().flatten().filter_map(|(_, standing)| standing.reached.clone()).collect()
    }

    /// The earliest offset of `feed` that a restart could read again.
    pub fn needs_from(&self, feed: &str) -> u64 {
        let Some(standings) = &self.board().standings else { return 0 };
        standings.values().filter_map(|standing| standing.offsets.get(feed).copied()).min().unwrap_or(u64::MAX)
    }

    pub fn load(&self) -> Load {
        self.board().load.clone()
    }

    /// When each edge last sent a heartbeat. A rule never goes on without an edge that is not listed.
    pub fn note_heartbeats(&self, heartbeats: HashMap<String, i64>) {
        self.board().heartbeats = heartbeats;
    }

    /// Runs whichever assignment is current, until `stop`. It rides out any failure of the log or of the checkpoints.
    pub async fn run(&self, assignments: watch::Receiver<Option<Arc<Assignment>>>, stop: &CancellationToken) {
        let crash_log = self.crash_log_stem.as_deref().and_then(|stem| {
            CrashLog::open(stem).inspect_err(|error| tracing::warn!("opening the rules' crash log: {error}")).ok()
        });
        let crash_log = Arc::new(crash_log.unwrap_or_default());
        tokio::select! {
            () = Driver::new(self, crash_log.clone()).run(assignments, stop) => crash_log.close(),
            () = async { stop.cancelled().await; tokio::time::sleep(STOP_GRACE).await } => {}
        }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
