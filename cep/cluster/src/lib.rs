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
use std::sync::Arc;
use std::time::Duration;

use citypro_broker::Broker;
use citypro_broker::gate::Gate;
use citypro_broker::retry::{Backoff, keep_trying};
use citypro_broker::signing::{SigningKey, SigningPublisher};
use citypro_model::link::{Assignment, RuleHealth};
use citypro_model::result::RuleVersion;
use citypro_runner::Runner;
use citypro_store::cluster::{self, placements, workers};
use citypro_store::{Store, assignments, keys};
use object_store::ObjectStore;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use crate::checkpoints::FencedCheckpoints;
use crate::coordinator::Coordinator;
use crate::membership::Membership;
pub use crate::settings::{Settings, Timing};

/// How soon a change to the registry or to placement is noticed.
const POLL: Duration = Duration::from_millis(500);

pub struct Worker {
    store: Store,
    gate: Gate,
    membership: Arc<Membership>,
    coordinator: Coordinator,
    checkpoints: Arc<FencedCheckpoints>,
    runner: Runner,
    timing: Timing,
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
        let gate = Gate::new(broker.clone(), move |known| keys::changed_since(keyring.clone(), known));
        let membership = Arc::new(Membership::new(store.clone(), settings.identity(key.public()), timing));
        let checkpoints = Arc::new(FencedCheckpoints::new(store.clone(), files));
        let runner =
            Runner::new(Arc::new(gate.clone()), Arc::new(SigningPublisher { key, broker }), checkpoints.clone());
        let coordinator = Coordinator::new(store.clone(), membership.clone(), checkpoints.clone(), timing);
        Ok(Self {
            store,
            gate,
            membership,
            coordinator,
            checkpoints,
            runner: runner.with_settings(settings.for_runner()),
            timing,
        })
    }

    /// It fails only if another process takes its name.
    pub async fn run(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        keep_trying("joining the cluster", stop, || self.membership.join()).await;
        let (assign, assignments) = watch::channel(None);
        let duties = async {
            tokio::join!(self.follow_placement(&assign), self.keep_reporting(&assign), self.coordinator.run())
        };
        tokio::select! {
            () = self.runner.run(assignments, stop) => {}
            superseded = self.membership.keep_renewing(), if !stop.is_cancelled() => return Err(superseded),
            _ = duties, if !stop.is_cancelled() => {}
        }
        // Failing at this only makes the others wait for its leases to lapse.
        self.membership.leave().await.ok();
        self.coordinator.resign().await.ok();
        Ok(())
    }

    pub async fn is_ready(&self) -> bool {
        self.store.is_reachable().await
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

    async fn keep_reporting(&self, assigned: &watch::Sender<Option<Arc<Assignment>>>) {
        let (mut backoff, mut told) = (Backoff::new("reporting this worker's load"), HashMap::new());
        loop {
            let any_goes_on =
                assigned.borrow().iter().flat_map(|now| &now.rules).any(|rule| rule.go_on_after.is_some());
            match self.report(&mut told, any_goes_on).await {
                Ok(()) => sleep(self.timing.report_interval()).await,
                Err(error) => backoff.after(error).await,
            }
        }
    }

    async fn report(&self, told: &mut HashMap<RuleVersion, RuleHealth>, any_goes_on: bool) -> sqlx::Result<()> {
        let mut connection = self.store.pool().acquire().await?;
        self.membership.identity.report(&mut connection, &self.runner.load()).await?;
        let reports = self.runner.reports();
        let news = reports.iter().filter(|report| told.get(&report.rule) != Some(&report.health));
        let news = Vec::from_iter(news.filter(|report| self.checkpoints.holds(&report.rule)).cloned());
        assignments::record_health(&mut connection, None, &news).await?;
        *told = reports.into_iter().map(|report| (report.rule, report.health)).collect();
        if any_goes_on {
            self.runner.note_heartbeats(workers::edge_heartbeats(&mut connection).await?);
        }
        Ok(())
    }
}
