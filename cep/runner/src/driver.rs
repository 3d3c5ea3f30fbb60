//! The loop that owns a host's rules. It does one thing at a time, so between two steps every rule is at rest.
//!
//! Whatever waits on the outside world is a task apart: fetching, publishing, saving, and preparing new rules.

use std::collections::HashSet;
use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use citypro_model::link::Assignment;
use citypro_model::result::RuleVersion;
use citypro_model::time::Watermark;
use citypro_runtime::blocking;
use citypro_telemetry::Stage;
use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::crash_log::CrashLog;
use crate::environment::Environment;
use crate::gaps;
use crate::meter::{Budget, cpu_seconds_of};
use crate::outbox::Outbox;
use crate::preparation::{Preparation, Prepared};
use crate::readers::ReaderId;
use crate::rule_set::RuleSet;
use crate::settings::{Settings, TENDING_INTERVAL};
use crate::status::RuleSnapshot;

/// Checkpoints come less often if they would take more of the time than this. Large state must not starve its rules.
const CHECKPOINTS_SHARE: f64 = 0.1;
/// How soon a checkpoint that could not be reached is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

type Task<T> = Option<AbortOnDropHandle<T>>;
type Saved = anyhow::Result<Vec<(RuleVersion, RuleSnapshot)>>;

pub struct Driver<'a> {
    environment: &'a Environment,
    rules: RuleSet,
    crash_log: Arc<CrashLog>,
    /// `None` until the first has been taken up.
    assignment: Option<Arc<Assignment>>,
    outbox: Outbox,
    budget: Budget,
    received_bytes: u64,
    preparing: Task<Prepared>,
    saving: Task<Saved>,
    checkpoint_began: Instant,
    checkpoint_took: Duration,
    checkpoint_due: Instant,
    tending_due: Instant,
    /// When the present assignment is to be prepared again.
    retry_due: Option<Instant>,
}

impl<'a> Driver<'a> {
    pub fn new(environment: &'a Environment, crash_log: Arc<CrashLog>) -> Self {
        Self {
            environment,
            rules: RuleSet::new(environment.settings.lanes, &crash_log),
            crash_log,
            assignment: None,
            outbox: Outbox::open(environment.output.clone()),
            budget: Budget::new(environment.settings.cpu_budget),
            received_bytes: 0,
            preparing: None,
            saving: None,
            checkpoint_began: Instant::now(),
            checkpoint_took: Duration::ZERO,
            checkpoint_due: Instant::now() + environment.settings.checkpoint_interval,
            tending_due: Instant::now(),
            retry_due: None,
        }
    }

    pub async fn run(mut self, mut assignments: watch::Receiver<Option<Arc<Assignment>>>, stop: &CancellationToken) {
        self.prepare(assignments.borrow_and_update().clone());
        while !stop.is_cancelled() {
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                Ok(()) = assignments.changed(), if self.preparing.is_none() => {
                    self.prepare(assignments.borrow_and_update().clone());
                }
                prepared = finished(&mut self.preparing) => self.take_up(prepared).await,
                saved = finished(&mut self.saving) => self.note(saved),
                () = sleep_until(self.checkpoint_due), if self.saving.is_none() => self.checkpoint().await,
                () = sleep_until(self.tending_due) => self.tend().await,
                reader = async { self.budget.allows_more().await; self.rules.readers.next().await } => {
                    self.step(reader).await;
                }
            }
        }
        self.finish_saving().await;
        self.checkpoint().await;
        self.finish_saving().await;
    }

    fn prepare(&mut self, next: Option<Arc<Assignment>>) {
        let is_new = |next: &Arc<Assignment>| {
            self.assignment.as_ref().is_none_or(|now| now.rules != next.rules || now.definitions != next.definitions)
        };
        if let Some(next) = next.filter(is_new) {
            self.start_preparing(next);
        }
    }

    fn start_preparing(&mut self, next: Arc<Assignment>) {
        let (checkpoints, current) =
            (self.environment.checkpoints.clone(), self.assignment.clone().unwrap_or_default());
        let (crash_log, stopped) = (self.crash_log.clone(), self.rules.stopped.clone());
        self.preparing =
            spawn(Preparation { checkpoints, current, running: self.rules.plans(), next, crash_log, stopped }.run());
    }

    async fn take_up(&mut self, prepared: Prepared) {
        let (assignment, log) = (prepared.assignment.clone(), self.environment.input.clone());
        self.received_bytes += prepared.restored_bytes as u64;
        self.remove_stopped();
        // One that has stopped since this was prepared is still missing from it, though it may have been edited.
        let is_worth_repeating = self.rules.forget_stopped_but_for(&assignment) || prepared.is_worth_repeating;
        self.retry_due = is_worth_repeating.then(|| Instant::now() + RETRY_INTERVAL);
        let started = self.with_rules(move |rules| rules.take_up(prepared, &log)).await;
        let assigned = HashSet::<&RuleVersion>::from_iter(assignment.rules.iter().map(|assigned| &assigned.rule));
        let mut status = self.environment.status();
        let snapshots = status.snapshots.get_or_insert_default();
        snapshots.retain(|rule, _| assigned.contains(rule));
        for (rule, snapshot) in started {
            let is_news =
                snapshots.get(&rule).is_none_or(|earlier| earlier.health.degraded != snapshot.health.degraded);
            if let Some(cause) = snapshot.health.degraded.as_ref().filter(|_| is_news && snapshot.health.is_stopped) {
                let name = assignment
                    .rules
                    .iter()
                    .find(|assigned| assigned.rule == rule)
                    .map_or("", |assigned| &assigned.name);
                tracing::error!("rule `{name}`: {cause}");
            }
            snapshots.insert(rule, snapshot);
        }
        (self.assignment, self.tending_due) = (Some(assignment), Instant::now());
        if self.rules.rules().any(|rule| !rule.gaps.is_empty()) {
            // Rows that were judged by an outdated table cannot be found again after a crash.
            self.checkpoint_due = Instant::now();
        }
    }

    /// Runs the rules on one message, with all the lanes at once.
    async fn step(&mut self, reader: ReaderId) {
        let Some(taken) = self.rules.readers[reader].take(self.environment.settings.averaging).map(Arc::new) else {
            return;
        };
        self.received_bytes += taken.bytes as u64;
        self.budget.spend(taken.cpu_seconds);
        let lanes = mem::take(&mut self.rules.lanes).into_iter().map(|mut lane| {
            let taken = taken.clone();
            blocking(move || (cpu_seconds_of(|| lane.take(reader, &taken)), lane))
        });
        let mut results = Vec::new();
        for (((of_lane, of_rules), cpu_seconds), lane) in Stage::Evaluate.measure(join_all(lanes)).await {
            self.rules.lanes.push(lane);
            self.budget.spend(cpu_seconds);
            self.rules.readers[reader].charge(cpu_seconds - of_rules, taken.pace);
            results.extend(of_lane);
        }
        self.rules.merge_level(reader);
        self.outbox.send(results).await;
    }

    fn remove_stopped(&mut self) {
        let stopped = self.rules.remove_stopped();
        if let Some(snapshots) = &mut self.environment.status().snapshots {
            snapshots.extend(stopped);
        }
    }

    async fn tend(&mut self) {
        self.remove_stopped();
        if self.preparing.is_none() && self.retry_due.take_if(|due| *due <= Instant::now()).is_some() {
            self.start_preparing(self.assignment.clone().unwrap_or_default());
        }
        let (settings, log) = (self.environment.settings, self.environment.input.clone());
        let heartbeats = self.environment.status().heartbeats.clone();
        let tending = move |rules: &mut RuleSet| {
            rules.hold_the_overgrown(settings.holding_bytes, &log);
            let lanes = rules.lanes.iter_mut();
            let unconfirmed = Vec::from_iter(lanes.flat_map(|lane| lane.speculate(&rules.readers, &heartbeats)));
            let waits = rules.lanes.iter().flat_map(|lane| lane.waits(&rules.readers)).collect();
            (unconfirmed, waits, rules.load(settings.averaging))
        };
        self.rules.readers.catch_arrivals().await;
        let (unconfirmed, waits, mut load) = self.with_rules(tending).await;
        (load.cpu_seconds, load.received_bytes) = (self.budget.spent_seconds, self.received_bytes);
        load.checkpoint_seconds = self.checkpoint_took.as_secs_f64();
        {
            let mut status = self.environment.status();
            for rule in &mut load.rules {
                let snapshot = status.snapshots.as_ref().and_then(|snapshots| snapshots.get(&rule.rule));
                rule.reached =
                    snapshot.and_then(|snapshot| snapshot.reached.as_ref()).map_or(Watermark::NONE, |(_, time)| *time);
            }
            status.load = load;
            status.waits = waits;
        }
        self.outbox.send(unconfirmed).await;
        self.tending_due = Instant::now() + TENDING_INTERVAL;
    }

    async fn checkpoint(&mut self) {
        // The readers of a rule that has stopped have gone on without it.
        self.remove_stopped();
        self.checkpoint_began = Instant::now();
        let encoding = |RuleSet { lanes, readers, .. }: &mut RuleSet| {
            cpu_seconds_of(|| {
                let progress = gaps::pooled(lanes.iter_mut().flat_map(|lane| lane.progress(readers)));
                (progress, Vec::from_iter(lanes.iter_mut().flat_map(|lane| lane.checkpoints(readers))))
            })
        };
        let ((progress, taken), cpu_seconds) = self.with_rules(encoding).await;
        self.outbox.send_progress(progress).await;
        self.budget.spend(cpu_seconds);
        let Settings { checkpoint_interval, cpu_budget, .. } = self.environment.settings;
        let affordable = cpu_seconds / cpu_budget.unwrap_or(1.0).min(1.0) / CHECKPOINTS_SHARE;
        self.checkpoint_due = Instant::now() + checkpoint_interval.max(Duration::from_secs_f64(affordable));
        if taken.is_empty() {
            return;
        }
        let (flushed, checkpoints) = (self.outbox.flushed(), self.environment.checkpoints.clone());
        let (states, snapshots) =
            taken.into_iter().map(|(rule, state, snapshot)| ((rule.clone(), state), (rule, snapshot))).unzip();
        self.saving = spawn(async move {
            // The host must not look healthy while no result leaves it.
            flushed.await.expect("the task that publishes results ends only by a panic");
            checkpoints.save(states).await.map(|()| snapshots)
        });
    }

    async fn finish_saving(&mut self) {
        if self.saving.is_some() {
            let saved = finished(&mut self.saving).await;
            self.note(saved);
        }
    }

    fn note(&mut self, saved: Saved) {
        match saved {
            Ok(saved) => {
                self.checkpoint_took = self.checkpoint_began.elapsed();
                let mut status = self.environment.status();
                for (rule, snapshot) in saved {
                    // It may have left, or stopped, meanwhile.
                    let earlier = status.snapshots.as_mut().and_then(|snapshots| snapshots.get_mut(&rule));
                    if let Some(earlier) = earlier.filter(|earlier| !earlier.health.is_stopped) {
                        *earlier = snapshot;
                    }
                }
            }
            Err(error) => {
                tracing::warn!("saving rules' state: {error:#}; they run on, and it will be tried again");
                self.rules.rules_mut().for_each(|rule| rule.is_unsaved = true);
            }
        }
    }

    async fn with_rules<T: Send + 'static>(&mut self, work: impl FnOnce(&mut RuleSet) -> T + Send + 'static) -> T {
        let mut rules = mem::take(&mut self.rules);
        let (value, rules) = blocking(move || (work(&mut rules), rules)).await;
        self.rules = rules;
        value
    }
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Some(AbortOnDropHandle::new(tokio::spawn(work)))
}

/// Never ends while there is no task.
async fn finished<T>(task: &mut Task<T>) -> T {
    let Some(running) = task else { return pending().await };
    let outcome = running.await;
    *task = None;
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels it, and that is about to drop this task too.
        Err(Err(_)) => pending().await,
    }
}
