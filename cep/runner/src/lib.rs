//! Drives the rule engine over a log, for edges and workers alike.
//!
//! Results are published, and acknowledged, before the state that made them is saved. A crash therefore repeats
//! results and never loses one, and a repeat has the same id as the first.

pub mod catalog;
mod checkpoint;
mod cohort;
mod inputs;
mod results;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::Topic;
use citypro_broker::retry::Backoff;
use citypro_broker::{Publisher, Subscriber, blocking, results as result_messages};
use citypro_model::link::{Assignment, RuleHealth, RuleReport};
use citypro_model::result::RuleVersion;
use futures::future::try_join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::cohort::Cohort;
use crate::inputs::Inputs;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// How long a stopping runner may spend on its last checkpoint. Going without only repeats some work.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// Where a host keeps its rules' state.
#[async_trait]
pub trait Checkpoints: Send + Sync {
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>>;

    /// Returns once they are durable.
    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()>;
}

pub struct Runner {
    input: Arc<dyn Subscriber>,
    output: Arc<dyn Publisher>,
    checkpoints: Arc<dyn Checkpoints>,
    /// `None` until the first assignment has been loaded.
    standings: Mutex<Option<BTreeMap<RuleVersion, Standing>>>,
}

/// A rule as of its last checkpoint.
#[derive(Debug, Clone, Default)]
struct Standing {
    health: RuleHealth,
    offsets: BTreeMap<String, u64>,
    /// The rule's name, and the watermark of its slowest feed.
    reached: Option<(String, i64)>,
}

impl Runner {
    pub fn new(input: Arc<dyn Subscriber>, output: Arc<dyn Publisher>, checkpoints: Arc<dyn Checkpoints>) -> Self {
        Self { input, output, checkpoints, standings: Mutex::default() }
    }

    pub fn reports(&self) -> Vec<RuleReport> {
        let standings = self.standings();
        let report = |(rule, standing): (&RuleVersion, &Standing)| RuleReport {
            rule: rule.clone(),
            health: standing.health.clone(),
        };
        standings.iter().flatten().map(report).collect()
    }

    /// How far in event time each running rule has come, by name.
    pub fn watermarks(&self) -> Vec<(String, i64)> {
        self.standings().iter().flatten().filter_map(|(_, standing)| standing.reached.clone()).collect()
    }

    /// The earliest offset of `feed` that a restart could read again.
    pub fn needs_from(&self, feed: &str) -> u64 {
        let Some(standings) = &*self.standings() else { return 0 };
        standings.values().filter_map(|standing| standing.offsets.get(feed).copied()).min().unwrap_or(u64::MAX)
    }

    /// Runs whichever assignment is current, until `stop`. After any failure it resumes from the checkpoints.
    pub async fn run(&self, mut assignments: watch::Receiver<Option<Arc<Assignment>>>, stop: &CancellationToken) {
        let mut backoff = Backoff::new("running rules");
        while !stop.is_cancelled() {
            let current = assignments.borrow_and_update().clone();
            let pause = stop.child_token();
            let work = async {
                let Some(assignment) = &current else { return pause.cancelled().await };
                if let Err(error) = self.run_assignment(assignment, &pause).await.map_err(|error| format!("{error:#}"))
                {
                    pause.run_until_cancelled(backoff.after(error)).await;
                }
            };
            let deadline = async {
                tokio::select! {
                    true = async { assignments.wait_for(|next| differs(next, &current)).await.is_ok() } => pause.cancel(),
                    () = pause.cancelled() => {}
                }
                tokio::time::sleep(STOP_GRACE).await;
            };
            tokio::select! {
                () = work => {}
                () = deadline => {}
            }
        }
    }

    async fn run_assignment(&self, assignment: &Arc<Assignment>, pause: &CancellationToken) -> anyhow::Result<()> {
        let mut saved = Vec::new();
        for assigned in &assignment.rules {
            saved.push(self.checkpoints.load(&assigned.rule).await?);
        }
        let assignment = assignment.clone();
        let (cohorts, broken) = blocking(move || cohort::form(&assignment, &saved)).await?;
        let standings = cohorts.iter().flat_map(Cohort::standings).chain(broken).collect();
        *self.standings() = Some(standings);
        try_join_all(cohorts.into_iter().map(|cohort| self.run_cohort(cohort, pause))).await?;
        pause.cancelled().await;
        Ok(())
    }

    async fn run_cohort(&self, mut cohort: Cohort, pause: &CancellationToken) -> anyhow::Result<()> {
        let Some(inputs) = pause.run_until_cancelled(Inputs::open(&*self.input, &cohort)).await else { return Ok(()) };
        let mut inputs = inputs?;
        let mut checkpoint_due: Option<Instant> = None;
        while !pause.is_cancelled() {
            let next = tokio::select! {
                biased;
                () = pause.cancelled() => None,
                () = sleep_until(checkpoint_due.unwrap_or_else(Instant::now)), if checkpoint_due.is_some() => None,
                next = inputs.next(&cohort) => Some(next?),
            };
            if let Some((feed, message)) = next {
                let results;
                (results, cohort) = blocking(move || (cohort.take(&feed, &message), cohort)).await;
                for message in result_messages::encode(&results?)? {
                    self.output.publish(&Topic::Alerts, message).await?;
                }
                checkpoint_due.get_or_insert(Instant::now() + CHECKPOINT_INTERVAL);
            } else if checkpoint_due.take().is_some() {
                cohort = self.checkpoint(cohort).await?;
            }
        }
        if checkpoint_due.is_some() {
            self.checkpoint(cohort).await?;
        }
        Ok(())
    }

    async fn checkpoint(&self, cohort: Cohort) -> anyhow::Result<Cohort> {
        let (checkpoints, cohort) = blocking(move || (cohort.checkpoints(), cohort)).await;
        self.checkpoints.save(checkpoints?).await?;
        self.standings().get_or_insert_default().extend(cohort.standings());
        Ok(cohort)
    }

    fn standings(&self) -> MutexGuard<'_, Option<BTreeMap<RuleVersion, Standing>>> {
        self.standings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A new revision that changes nothing for this host is no reason to pause its rules.
fn differs(a: &Option<Arc<Assignment>>, b: &Option<Arc<Assignment>>) -> bool {
    a.as_ref().map(|a| (&a.rules, &a.definitions)) != b.as_ref().map(|b| (&b.rules, &b.definitions))
}
