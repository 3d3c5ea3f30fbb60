//! Places and balances the rules, while this worker holds the coordinator's lease.
//!
//! All that matters is in the database, so any worker can take over at any moment.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use citypro_placement::{PolicyState, SETTLING_ROUNDS};
use citypro_runtime::retry::Backoff;
use citypro_store::cluster;
use citypro_store::cluster::fitness::Fitness;
use citypro_store::cluster::placements::{self, ClusterRule, Order};
use citypro_store::cluster::workers::{self, Member};
use citypro_store::leases::{self, COORDINATOR, Epoch};
use citypro_store::{Store, clock};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::membership::Membership;
use crate::survey::{Costs, Survey};
use crate::{FencedCheckpoints, POLL, Timing};

const TIDYING_INTERVAL: Duration = Duration::from_secs(600);
/// A worker that has gone is shown for this long.
const GONE_WORKER_TTL: Duration = Duration::from_secs(3600);

pub struct Coordinator {
    store: Store,
    membership: Arc<Membership>,
    checkpoints: Arc<FencedCheckpoints>,
    timing: Timing,
    lease: watch::Sender<Option<Epoch>>,
}

/// What a coordinator remembers while it holds the lease.
struct Term {
    lease: Epoch,
    memory: PolicyState,
    costs: Costs,
    /// The circumstances of its last round.
    seen: Option<PlacementInputs>,
    renewal_due: Instant,
    balancing_due: Instant,
    tidying_due: Instant,
}

#[derive(PartialEq)]
struct PlacementInputs {
    revision: i64,
    members: Vec<Member>,
    can_judge_others: bool,
}

impl Coordinator {
    pub fn new(store: Store, membership: Arc<Membership>, checkpoints: Arc<FencedCheckpoints>, timing: Timing) -> Self {
        Self { store, membership, checkpoints, timing, lease: watch::Sender::default() }
    }

    pub fn is_leading(&self) -> bool {
        self.lease.borrow().is_some()
    }

    pub async fn run(&self) {
        let mut backoff = Backoff::new("placing the cluster's rules");
        loop {
            match self.stand().await.map_err(|error| format!("{error:#}")) {
                Ok(()) => sleep(self.timing.renewal_interval()).await,
                Err(error) => backoff.after(error).await,
            }
        }
    }

    pub async fn resign(&self) -> sqlx::Result<()> {
        let Some(lease) = self.lease.send_replace(None) else { return Ok(()) };
        leases::extend(&mut *self.store.writer().await?, COORDINATOR, lease, Duration::ZERO).await.map(drop)
    }

    /// Takes the lease if it is free, and serves until it is lost.
    async fn stand(&self) -> anyhow::Result<()> {
        let (name, span) = (&self.membership.identity.name, self.timing.lease);
        let lease = leases::hold(&mut *self.store.writer().await?, COORDINATOR, name, span).await?;
        self.lease.send_replace(lease);
        let Some(lease) = lease else { return Ok(()) };
        let (now, (memory, costs, seen)) = (Instant::now(), Default::default());
        let mut term = Term { lease, memory, costs, seen, renewal_due: now, balancing_due: now, tidying_due: now };
        while self.serve(&mut term).await? {
            sleep(POLL).await;
        }
        tracing::info!("another worker now places the rules");
        self.lease.send_replace(None);
        Ok(())
    }

    /// Gives whether the lease still holds.
    async fn serve(&self, term: &mut Term) -> anyhow::Result<bool> {
        if has_come(&mut term.renewal_due, self.timing.renewal_interval())
            && !leases::extend(&mut *self.store.writer().await?, COORDINATOR, term.lease, self.timing.lease).await?
        {
            return Ok(false);
        }
        let mut connection = self.store.pool().acquire().await?;
        let circumstances = PlacementInputs {
            can_judge_others: self.membership.can_judge_others(),
            revision: cluster::revision(&mut connection).await?,
            members: workers::list(&mut connection).await?,
        };
        let retired = match &term.seen {
            Some(seen) if seen.revision == circumstances.revision => Vec::new(),
            _ => placements::drop_retired(&mut connection).await?,
        };
        drop(connection);
        self.checkpoints.delete_files(retired).await;

        let is_balancing = has_come(&mut term.balancing_due, self.timing.balance_interval);
        if (is_balancing || term.seen.as_ref() != Some(&circumstances))
            && !self.decide(term, &circumstances, is_balancing).await?
        {
            return Ok(false);
        }
        term.seen = Some(circumstances);
        if has_come(&mut term.tidying_due, TIDYING_INTERVAL) {
            workers::forget_gone(&mut *self.store.writer().await?, GONE_WORKER_TTL).await?;
            let now = clock::now(&mut *self.store.pool().acquire().await?).await?;
            // Rules must be placed even while the files cannot be reached.
            let swept = self.checkpoints.sweep(now).await;
            swept.unwrap_or_else(|error| tracing::warn!("clearing away old checkpoints: {error:#}"));
        }
        Ok(true)
    }

    async fn decide(&self, term: &mut Term, circumstances: &PlacementInputs, is_balancing: bool) -> sqlx::Result<bool> {
        let PlacementInputs { members, can_judge_others, .. } = circumstances;
        let mut connection = self.store.pool().acquire().await?;
        let (rules, loads) = (placements::rules(&mut connection).await?, workers::loads(&mut connection).await?);
        let (policy, now) = (cluster::policy(&mut connection).await?, clock::now(&mut connection).await?);
        drop(connection);

        term.costs.update(members, &rules, &loads);
        let alive = HashSet::<_>::from_iter(members.iter().filter(|member| member.is_alive).map(|member| &member.name));
        let is_in_play = |rule: &&ClusterRule| {
            *can_judge_others || rule.placement.as_ref().is_none_or(|at| alive.contains(&at.worker))
        };
        let (in_play, fitness) = (rules.iter().filter(is_in_play).collect(), Fitness::new(&loads, &rules));
        let survey = Survey::new(members, in_play, &loads, fitness, &term.costs, now);
        let mut moves;
        (moves, term.memory) = citypro_placement::place(policy, &survey.cluster, term.memory);
        if moves.is_empty() && is_balancing {
            (moves, term.memory) = citypro_placement::balance(policy, &survey.cluster, term.memory);
        }
        self.carry_out(term.lease, &survey.orders(&moves)).await
    }

    async fn carry_out(&self, lease: Epoch, orders: &[Order<'_>]) -> sqlx::Result<bool> {
        if orders.is_empty() {
            return Ok(true);
        }
        let mut transaction = self.store.write_briefly().await?;
        if !leases::extend(&mut transaction, COORDINATOR, lease, self.timing.lease).await? {
            return Ok(false);
        }
        let done =
            placements::carry_out(&mut transaction, orders, self.timing.balance_interval * SETTLING_ROUNDS).await?;
        transaction.commit().await?;
        tracing::debug!("placed or moved {done} rules");
        Ok(true)
    }
}

/// If so, it is set to come again after `interval`.
fn has_come(due: &mut Instant, interval: Duration) -> bool {
    let has_come = *due <= Instant::now();
    if has_come {
        *due = Instant::now() + interval;
    }
    has_come
}
