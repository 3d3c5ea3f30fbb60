//! Workers that run the rules which span agencies.
//!
//! Workers never speak to one another. Each keeps a lease in the database, runs the rules that are placed on it, and
//! reports what they cost. One of them, by another lease, also places the rules.
//!
//! A move and a failure are the same thing: the rule's epoch rises, and its new worker resumes it from its last
//! checkpoint. The old one may run it a moment longer. Its results then have the same ids as its successor's, and its
//! checkpoints are refused.

mod checkpoints;
mod coordinator;
mod membership;
mod metrics;
mod settings;
mod survey;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use citypro_broker::Broker;
use citypro_broker::signing::SigningPublisher;
use citypro_broker::verification::SignatureVerifier;
use citypro_crypto::keys::SigningKey;
use citypro_model::link::{Assignment, RuleHealth};
use citypro_model::load::Offer;
use citypro_model::result::RuleVersion;
use citypro_runner::Runner;
use citypro_runtime::retry::{Backoff, keep_trying};
use citypro_store::cluster::{self, placements, workers};
use citypro_store::{Counter, Store, assignments, keys};
use object_store::ObjectStore;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use crate::checkpoints::FencedCheckpoints;
use crate::coordinator::Coordinator;
use crate::membership::Membership;
use crate::metrics::MeasuredPublisher;
pub use crate::settings::{OtherEngine, Settings, Timing};

/// How soon a change to the registry or to placement is noticed.
const POLL: Duration = Duration::from_millis(500);

pub struct Worker {
    store: Store,
    verifier: SignatureVerifier,
    membership: Arc<Membership>,
    coordinator: Coordinator,
    checkpoints: Arc<FencedCheckpoints>,
    runner: Runner,
    engine: Option<OtherEngine>,
    timing: Timing,
}

/// What the database has last been told.
#[derive(Default)]
struct Told {
    health: HashMap<RuleVersion, RuleHealth>,
    declined: Vec<RuleVersion>,
    offer: Option<Offer>,
}

impl Worker {
    /// Large checkpoints go to `files`, which every worker must share. Without it they stay in the database.
    pub fn new(
        settings: Settings,
        store: Store,
        broker: Arc<dyn Broker>,
        files: Option<Arc<dyn ObjectStore>>,
    ) -> anyhow::Result<Self> {
        let (key, keyring, timing) = (SigningKey::generate()?, store.clone(), settings.timing);
        let verifier = SignatureVerifier::new(broker.clone(), move |known| keys::changed_since(keyring.clone(), known));
        let membership = Arc::new(Membership::new(store.clone(), settings.identity(key.public()), timing));
        let checkpoints = Arc::new(FencedCheckpoints::new(store.clone(), files));
        let runner = Runner::new(
            Arc::new(verifier.clone()),
            Arc::new(MeasuredPublisher(SigningPublisher { key, broker })),
            checkpoints.clone(),
        );
        let coordinator = Coordinator::new(store.clone(), membership.clone(), checkpoints.clone(), timing);
        Ok(Self {
            store,
            verifier,
            membership,
            coordinator,
            checkpoints,
            runner: runner.with_settings(settings.for_runner()),
            engine: settings.engine,
            timing,
        })
    }

    /// Has it set aside a rule that keeps bringing it down, by a log in this folder of its own.
    pub fn with_crash_log_in(self, folder: &Path) -> Self {
        Self { runner: self.runner.with_crash_log(folder.join("rule")), ..self }
    }

    /// It fails only if another process takes its name.
    pub async fn run(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        keep_trying("joining the cluster", stop, || self.membership.join()).await;
        let (assign, assignments) = watch::channel(None);
        let duties =
            async { tokio::join!(self.follow_placement(&assign), self.keep_reporting(), self.coordinator.run()) };
        tokio::select! {
            () = self.run_rules(assignments, stop) => {}
            superseded = self.membership.keep_renewing(), if !stop.is_cancelled() => return Err(superseded),
            _ = duties, if !stop.is_cancelled() => {}
        }
        // Failing at this only makes the others wait for its leases to lapse.
        self.membership.leave().await.ok();
        self.coordinator.resign().await.ok();
        Ok(())
    }

    async fn run_rules(&self, assignments: watch::Receiver<Option<Arc<Assignment>>>, stop: &CancellationToken) {
        let Some(engine) = &self.engine else { return self.runner.run(assignments, stop).await };
        let (list, candidates) = watch::channel(None);
        let running = self.runner.run_on(&*engine.launcher, assignments, candidates);
        stop.run_until_cancelled(async { tokio::join!(running, self.follow_registry(&list)) }).await;
    }

    /// Another engine is shown all of the cluster's rules, so that it can say which it would run.
    async fn follow_registry(&self, list: &watch::Sender<Option<Arc<Assignment>>>) {
        let mut backoff = Backoff::new("reading the cluster's rules");
        loop {
            let known = list.borrow().as_ref().map(|all| all.revision);
            match assignments::changed_since(&self.store, None, known).await {
                Ok(Some(all)) => drop(list.send_replace(Some(Arc::new(all)))),
                Ok(None) => sleep(POLL).await,
                Err(error) => backoff.after(error).await,
            }
        }
    }

    pub async fn is_ready(&self) -> bool {
        self.runner.load().outage.is_none() && self.store.is_reachable().await
    }

    async fn follow_placement(&self, assign: &watch::Sender<Option<Arc<Assignment>>>) {
        let mut backoff = Backoff::new("reading this worker's rules");
        loop {
            let refresh = async {
                let known = assign.borrow().as_ref().map(|assignment| assignment.revision);
                if known != Some(cluster::revision(&mut *self.store.pool().acquire().await?).await?) {
                    let mut snapshot = self.store.snapshot().await?;
                    let (assignment, epochs) = placements::held_by(&mut snapshot, &self.membership.identity).await?;
                    self.checkpoints.hold(epochs);
                    assign.send_replace(Some(Arc::new(assignment)));
                }
                Ok::<_, sqlx::Error>(())
            };
            match refresh.await {
                Ok(()) => sleep(POLL).await,
                Err(error) => backoff.after(error).await,
            }
        }
    }

    async fn keep_reporting(&self) {
        let (mut backoff, mut told) = (Backoff::new("reporting this worker's load"), Told::default());
        loop {
            match self.report(&mut told).await {
                Ok(()) => sleep(self.timing.report_interval()).await,
                Err(error) => backoff.after(error).await,
            }
        }
    }

    async fn report(&self, told: &mut Told) -> sqlx::Result<()> {
        let mut connection = self.store.writer().await?;
        let load = self.runner.load();
        self.membership.identity.report(&mut connection, &load).await?;
        if (&told.declined, &told.offer) != (&load.declined, &load.offer) {
            // Has the coordinator look again now, and not at its next round of balancing.
            Counter::Placement.raise(&mut connection, 1).await?;
            (told.declined, told.offer) = (load.declined, load.offer);
        }
        let reports = self.runner.reports();
        let news = reports.iter().filter(|report| told.health.get(&report.rule) != Some(&report.health));
        let news = Vec::from_iter(news.filter(|report| self.checkpoints.holds(&report.rule)).cloned());
        assignments::record_health(&mut connection, None, &news).await?;
        told.health = reports.into_iter().map(|report| (report.rule, report.health)).collect();
        self.runner.note_heartbeats(workers::edge_heartbeats(&mut connection).await?);
        Ok(())
    }
}
