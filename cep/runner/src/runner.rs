//! A runner, as its host sees it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use citypro_broker::{Publisher, Subscriber};
use citypro_model::link::{Assignment, RuleHealth, RuleReport};
use citypro_model::load::Load;
use citypro_model::result::RuleVersion;
use citypro_model::time::Watermark;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::checkpoint_store::Checkpoints;
use crate::crash_log::CrashLog;
use crate::driver::Driver;
use crate::environment::Environment;
use crate::external::{self, Assignments, Launcher};
use crate::settings::Settings;
use crate::status::RuleSnapshot;

/// How long a stopping runner may spend on its last checkpoint. Going without only repeats some work.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Runner {
    environment: Environment,
    crash_log_stem: Option<PathBuf>,
}

impl Runner {
    pub fn new(input: Arc<dyn Subscriber>, output: Arc<dyn Publisher>, checkpoints: Arc<dyn Checkpoints>) -> Self {
        Self { environment: Environment::new(input, output, checkpoints), crash_log_stem: None }
    }

    pub fn with_settings(mut self, settings: Settings) -> Self {
        self.environment.settings = settings;
        self
    }

    /// Has it set aside a rule that keeps bringing the process down. It keeps two files, whose paths start with `stem`.
    pub fn with_crash_log(self, stem: PathBuf) -> Self {
        Self { crash_log_stem: Some(stem), ..self }
    }

    pub fn reports(&self) -> Vec<RuleReport> {
        let status = self.environment.status();
        let report = |(rule, RuleSnapshot { health, .. }): (&RuleVersion, &RuleSnapshot)| RuleReport {
            rule: rule.clone(),
            health: RuleHealth {
                waiting: status.waits.get(rule).or(health.waiting.as_ref()).cloned(),
                ..health.clone()
            },
        };
        status.snapshots.iter().flatten().map(report).collect()
    }

    /// How far in event time each running rule has come, by name.
    pub fn watermarks(&self) -> Vec<(String, Watermark)> {
        self.environment
            .status()
            .snapshots
            .iter()
            .flatten()
            .filter_map(|(_, snapshot)| snapshot.reached.clone())
            .collect()
    }

    /// The earliest offset of `feed` that a restart could read again.
    pub fn needs_from(&self, feed: &str) -> u64 {
        let Some(snapshots) = &self.environment.status().snapshots else { return 0 };
        snapshots.values().filter_map(|snapshot| snapshot.offsets.get(feed).copied()).min().unwrap_or(u64::MAX)
    }

    pub fn load(&self) -> Load {
        self.environment.status().load.clone()
    }

    /// When each edge last sent a heartbeat. A rule never goes on without an edge that is not listed.
    pub fn note_heartbeats(&self, heartbeats: HashMap<String, i64>) {
        self.environment.status().heartbeats = heartbeats;
    }

    /// Runs whichever assignment is current, until `stop`. It rides out any failure of the log or of the checkpoints.
    pub async fn run(&self, assignments: watch::Receiver<Option<Arc<Assignment>>>, stop: &CancellationToken) {
        let crash_log = self.crash_log_stem.as_deref().and_then(|stem| {
            CrashLog::open(stem).inspect_err(|error| tracing::warn!("opening the rules' crash log: {error}")).ok()
        });
        let crash_log = Arc::new(crash_log.unwrap_or_default());
        tokio::select! {
            () = Driver::new(&self.environment, crash_log.clone()).run(assignments, stop) => crash_log.close(),
            () = async { stop.cancelled().await; tokio::time::sleep(STOP_GRACE).await } => {}
        }
    }

    /// As [`Self::run`], on another engine, and until it is dropped. [`Self::load`] says which of `candidates` the
    /// engine can run, and whether it is down.
    pub async fn run_on(&self, engine: &dyn Launcher, assignments: Assignments, candidates: Assignments) {
        external::run(&self.environment, engine, assignments, candidates).await;
    }
}
