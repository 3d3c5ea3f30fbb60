//! Workers that run the rules which span agencies.
//!
//! One worker at a time holds the lease and runs the cluster's rules. Any others stand by to take over.

mod checkpoints;
mod lease;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use citypro_broker::Broker;
use citypro_broker::gate::Gate;
use citypro_broker::retry::Backoff;
use citypro_broker::signing::{SigningKey, SigningPublisher};
use citypro_model::link::{Assignment, RuleReport};
use citypro_model::metrics::Sample;
use citypro_model::time;
use citypro_runner::Runner;
use citypro_store::{Store, assignments, keys};
use object_store::ObjectStore;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use crate::checkpoints::FencedCheckpoints;
pub use crate::lease::Lease;

const REGISTRY_POLL: Duration = Duration::from_millis(500);

pub struct Worker {
    /// The same across restarts, so that a worker need not wait out its own lease.
    id: String,
    store: Store,
    broker: Arc<dyn Broker>,
    gate: Gate,
    files: Arc<dyn ObjectStore>,
    /// Present while it holds the lease.
    runner: Mutex<Option<Arc<Runner>>>,
}

impl Worker {
    pub fn new(id: String, store: Store, broker: Arc<dyn Broker>, files: Arc<dyn ObjectStore>) -> Self {
        let keyring = store.clone();
        let gate = Gate::new(broker.clone(), move |known| keys::changed_since(keyring.clone(), known));
        Self { id, store, broker, gate, files, runner: Mutex::default() }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let mut backoff = Backoff::new("asking for the cluster's lease");
        while !stop.is_cancelled() {
            match self.take_over().await {
                Ok(Some((lease, key))) => self.lead(lease, key, stop).await,
                Ok(None) => _ = stop.run_until_cancelled(sleep(lease::RENEWAL_INTERVAL)).await,
                Err(error) => _ = stop.run_until_cancelled(backoff.after(error)).await,
            }
        }
    }

    pub async fn is_ready(&self) -> bool {
        self.store.is_reachable().await
    }

    pub fn metrics(&self) -> Vec<Sample> {
        let runner = self.runner.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let reports = runner.as_ref().map(|runner| runner.reports()).unwrap_or_default();
        let sum = |measure: fn(&RuleReport) -> u64| reports.iter().map(measure).sum();
        let watermarks =
            runner.iter().flat_map(|runner| runner.watermarks()).filter(|(_, watermark)| *watermark != i64::MIN);
        let lags = watermarks.map(|(rule, watermark)| {
            let seconds = time::now().saturating_sub(watermark).max(0) / time::MICROS_PER_SECOND;
            Sample::new(
                "citypro_cep_lag_seconds",
                "How far a rule's last checkpoint is behind the clock",
                seconds.cast_unsigned(),
            )
            .label("rule", &rule)
        });
        let totals = [
            Sample::new("citypro_cep_active", "1 while this worker holds the lease", runner.is_some().into()),
            Sample::new("citypro_cep_rules", "Rules on this worker", sum(|_| 1)),
            Sample::new(
                "citypro_cep_rules_degraded",
                "Rules whose results may be incomplete",
                sum(|rule| rule.health.degraded.is_some().into()),
            ),
            Sample::new(
                "citypro_cep_state_bytes",
                "State kept by this worker's rules",
                sum(|rule| rule.health.state_bytes),
            ),
        ];
        totals.into_iter().chain(lags).chain(self.gate.metrics("cep")).collect()
    }

    /// A worker's results are signed like an edge's. It is trusted because it can write its key to the database.
    async fn take_over(&self) -> anyhow::Result<Option<(Lease, SigningKey)>> {
        let Some(lease) = Lease::acquire(&self.store, &self.id, time::now()).await? else { return Ok(None) };
        let (key, mut transaction) = (SigningKey::generate()?, self.store.write().await?);
        keys::register(&mut transaction, &key.public(), None).await?;
        transaction.commit().await?;
        Ok(Some((lease, key)))
    }

    async fn lead(&self, lease: Lease, key: SigningKey, stop: &CancellationToken) {
        let checkpoints = Arc::new(FencedCheckpoints::new(self.store.clone(), self.files.clone(), lease.clone()));
        let output = Arc::new(SigningPublisher { key, broker: self.broker.clone() });
        let runner = Arc::new(Runner::new(Arc::new(self.gate.clone()), output, checkpoints));
        *self.runner.lock().unwrap_or_else(PoisonError::into_inner) = Some(runner.clone());
        let (assign, assignments) = watch::channel(None);
        tokio::select! {
            () = runner.run(assignments, stop) => {
                // Failing to give it up only makes a successor wait for it to lapse.
                lease.give_up(&self.store).await.ok();
            }
            () = self.hold(&lease, &runner) => tracing::warn!("another worker has taken over; standing by"),
            () = self.follow_registry(&assign) => {}
        }
        *self.runner.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Renews the lease and reports on the rules, until the lease is found to be another's.
    async fn hold(&self, lease: &Lease, runner: &Runner) {
        let mut backoff = Backoff::new("renewing the cluster's lease");
        let mut reported = Vec::new();
        loop {
            let reports = runner.reports();
            let renewal = async {
                let mut transaction = self.store.write().await?;
                let is_held = lease.renew(&mut transaction, time::now()).await?;
                if is_held && reports != reported {
                    assignments::record_health(&mut transaction, None, &reports).await?;
                }
                transaction.commit().await.map(|()| is_held)
            };
            match renewal.await {
                Ok(true) => reported = reports,
                Ok(false) => return,
                Err(error) => backoff.after(error).await,
            }
            sleep(lease::RENEWAL_INTERVAL).await;
        }
    }

    async fn follow_registry(&self, assign: &watch::Sender<Option<Arc<Assignment>>>) {
        let mut backoff = Backoff::new("reading the cluster's rules");
        loop {
            let known = assign.borrow().as_ref().map(|assignment| assignment.revision);
            match assignments::changed_since(&self.store, None, known).await {
                Ok(Some(assignment)) => _ = assign.send_replace(Some(Arc::new(assignment))),
                Ok(None) => sleep(REGISTRY_POLL).await,
                Err(error) => backoff.after(error).await,
            }
        }
    }
}
