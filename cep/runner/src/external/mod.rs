//! Runs rules on an engine in another process.
//!
//! ```text
//! topic ─► reader ─► relay ─► session ═► engine ═► session ─► relay ─► outbox ─► alerts topic
//! ```
//!
//! The engine is given plans and rows, and gives results. Reading, ids, publishing and checkpoints stay here. It keeps
//! no state that outlives it: a rule always starts on it by reading again the span of time that it depends on.

mod offers;
mod process;
mod protocol;
mod relay;
mod session;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use citypro_model::link::{AssignedRule, Assignment};
use citypro_model::load::{Load, Offer, STARTING};
use citypro_model::result::RuleVersion;
use citypro_runtime::retry::Backoff;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::offers::{Assessor, Verdicts};
pub use self::process::{Connection, EngineCommand, Launcher};
pub use self::protocol::{Event, Hello, PROTOCOL, Usage};
use self::relay::{Relay, Report};
pub use self::session::{Feeder, RuleRefused, Run, Session};
use crate::environment::Environment;
use crate::settings::TENDING_INTERVAL;
use crate::status::RuleSnapshot;

/// A rule that the engine has failed is refused for this many times its timeout, so that it can go elsewhere.
const REST_AFTER_FAILURE: u32 = 3;

pub(crate) type Assignments = watch::Receiver<Option<Arc<Assignment>>>;

/// Starts the engine again whenever it ends, until this is dropped.
pub(crate) async fn run(
    environment: &Environment,
    engine: &dyn Launcher,
    assignments: Assignments,
    candidates: Assignments,
) {
    let mut backoff = Backoff::new("running the engine");
    note_outage(environment, STARTING);
    loop {
        let opened = async { Session::open(engine.launch()?, environment.settings.engine_timeout).await };
        let cause = match opened.await {
            Ok(session) => Host::new(environment, session).serve(assignments.clone(), candidates.clone()).await,
            Err(error) => format!("{error:#}"),
        };
        note_outage(environment, &cause);
        backoff.after(cause).await;
    }
}

fn note_outage(environment: &Environment, cause: &str) {
    let mut status = environment.status();
    let Load { cpu_seconds, received_bytes, .. } = status.load;
    status.load = Load { outage: Some(cause.into()), cpu_seconds, received_bytes, ..Load::default() };
    status.snapshots = None;
}

/// One engine process, and the rules on it.
struct Host<'a> {
    environment: &'a Environment,
    session: Session,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    /// `None` until the engine has been asked about every rule.
    verdicts: Option<Verdicts>,
    reports: BTreeMap<RuleVersion, Report>,
    failures: BTreeMap<RuleVersion, String>,
}

impl<'a> Host<'a> {
    fn new(environment: &'a Environment, session: Session) -> Self {
        tracing::info!("the engine is {}", session.hello.description);
        Self { environment, session, news: Mutex::default() }
    }

    /// Gives why the engine has ended.
    async fn serve(&self, assignments: Assignments, candidates: Assignments) -> String {
        let duties = async {
            tokio::join!(self.keep_assessing(candidates), self.keep_running(assignments), self.keep_posting())
        };
        tokio::select! {
            cause = self.session.ended() => cause,
            _ = duties => "its worker is stopping".into(),
        }
    }

    async fn keep_assessing(&self, mut candidates: Assignments) {
        let mut assessor = Assessor::default();
        candidates.mark_changed();
        while candidates.changed().await.is_ok() {
            let Some(all) = candidates.borrow_and_update().clone() else { continue };
            match assessor.assess(&self.session, all).await {
                Ok(verdicts) => self.news().verdicts = Some(verdicts),
                Err(error) => tracing::error!("the engine cannot be offered new rules: {error:#}"),
            }
        }
    }

    async fn keep_running(&self, mut assignments: Assignments) {
        let (mut relays, mut stops) = (FuturesUnordered::new(), HashMap::<RuleVersion, CancellationToken>::new());
        assignments.mark_changed();
        loop {
            tokio::select! {
                Some(()) = relays.next() => continue,
                changed = assignments.changed() => if changed.is_err() { return },
            }
            let assignment = assignments.borrow_and_update().clone().unwrap_or_default();
            let has_left = |rule: &RuleVersion| assignment.rules.iter().all(|assigned| assigned.rule != *rule);
            for (rule, stop) in stops.extract_if(|rule, _| has_left(rule)) {
                stop.cancel();
                self.news().reports.remove(&rule);
            }
            for assigned in &assignment.rules {
                stops.entry(assigned.rule.clone()).or_insert_with(|| {
                    let stop = CancellationToken::new();
                    relays.push(self.keep_relaying(assigned.clone(), assignments.clone(), stop.clone()));
                    stop
                });
            }
        }
    }

    async fn keep_relaying(&self, assigned: AssignedRule, assignments: Assignments, stop: CancellationToken) {
        let rule = &assigned.rule;
        loop {
            let relaying = async {
                let assignment = assignments.borrow().clone().unwrap_or_default();
                let relay = Relay::start(self.environment, &self.session, &assigned, assignment).await?;
                relay.run(assignments.clone(), |report| self.note(rule, report)).await
            };
            // A rule that has left gets no further turn, in which it could post a report that nothing would remove.
            let outcome = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                outcome = relaying => outcome,
            };
            let Err(error) = outcome else { continue };
            // The cause may print a row in any form.
            tracing::error!("the engine has failed rule `{}`; `citypro cluster status` says why", assigned.name);
            tracing::debug!("it failed with: {error:#}");
            self.news().reports.remove(rule);
            self.news().failures.insert(rule.clone(), format!("{error:#}"));
            sleep(self.environment.settings.engine_timeout * REST_AFTER_FAILURE).await;
            self.news().failures.remove(rule);
        }
    }

    fn note(&self, rule: &RuleVersion, report: Report) {
        let load = &mut self.environment.status().load;
        load.cpu_seconds += report.cpu_seconds;
        load.received_bytes += report.received_bytes;
        self.news().reports.insert(rule.clone(), report);
    }

    async fn keep_posting(&self) {
        loop {
            self.post();
            sleep(TENDING_INTERVAL).await;
        }
    }

    fn post(&self) {
        let (mut status, news) = (self.environment.status(), self.news());
        let News { verdicts: Some(verdicts), reports, failures } = &*news else { return };
        let mut offer = Offer { slots: self.session.hello.slots, ..Offer::default() };
        for (rule, verdict) in verdicts {
            match failures.get(rule).or(verdict.as_ref().err().map(|RuleRefused(reason)| reason)) {
                Some(reason) => offer.refused.push((rule.clone(), reason.clone())),
                None => offer.accepted.push(rule.clone()),
            }
        }
        let running = reports.iter().map(|(rule, report)| (rule.clone(), report.snapshot.clone()));
        let failed = failures
            .iter()
            .map(|(rule, cause)| (rule.clone(), RuleSnapshot::refused(format!("it cannot run: {cause}"))));
        status.snapshots = Some(running.chain(failed).collect());
        status.load = Load {
            rules: reports.values().filter_map(|report| report.rule.clone()).collect(),
            feeds: reports.values().flat_map(|report| report.feeds.clone()).collect(),
            readers: reports.values().map(|report| report.feeds.len() as u64).sum(),
            offer: Some(offer),
            outage: None,
            ..std::mem::take(&mut status.load)
        };
    }

    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
