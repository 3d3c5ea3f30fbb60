//! Heartbeats to the core, and what it says in return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use citypro_crypto::random::random_bytes;
use citypro_model::api::{EdgeLoads, LoadOrder, OrderOutcome};
use citypro_model::link::{Assignment, HEARTBEAT_SECONDS, Heartbeat, HeartbeatReply, LINK_FORMAT, Process};
use citypro_model::question::{Poll, PollReply};
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;
use tokio::sync::{Notify, watch};

use crate::Edge;
use crate::feed::{Feed, loads};
use crate::resend::{Acknowledgements, SentBatch};
use crate::restrictions::{self, Erasures, Orders};
use crate::state_store::StateStore;

const ASSIGNMENT: &str = "assignment";
const ACCEPTED: &str = "accepted contracts";
/// The core may have been restored from a backup, so it is told of unchanged loads too, this often.
const RETELLING_INTERVAL: Duration = Duration::from_secs(60);

#[async_trait]
pub trait CoreLink: Send + Sync {
    async fn heartbeat(&self, heartbeat: Heartbeat) -> anyhow::Result<HeartbeatReply>;

    /// Waits until the core has news, or for a while.
    async fn poll(&self, poll: Poll) -> anyhow::Result<PollReply>;

    /// Sends one part of an answer. It fails if nobody waits for it.
    async fn answer(&self, part: Bytes) -> anyhow::Result<()>;
}

/// What the core last said. It is remembered, so that the edge can start without the core.
pub(crate) struct LinkState {
    pub assignment: watch::Sender<Option<Arc<Assignment>>>,
    /// The contract under which the core takes each feed.
    accepted: watch::Sender<BTreeMap<String, String>>,
    offers_refused: watch::Sender<Option<String>>,
    pub acknowledgements: watch::Sender<Acknowledgements>,
    pub orders: watch::Sender<Orders>,
    pub erasures: watch::Sender<Erasures>,
    /// Has the next heartbeat go at once.
    pub hurry: Notify,
    process_id: String,
}

/// What carries over from one heartbeat to the next.
struct HeartbeatState {
    process: Process,
    refusals: BTreeMap<String, String>,
    /// By feed. A batch is asked about until the core has read it, since the latest may always be too new.
    unread: BTreeMap<String, SentBatch>,
    /// By feed, the loads that the core was last told of, and when.
    told: BTreeMap<String, (EdgeLoads, Instant)>,
}

impl LinkState {
    pub fn restore(state_store: &StateStore) -> anyhow::Result<Self> {
        Ok(Self {
            assignment: watch::Sender::new(state_store.get(ASSIGNMENT)?),
            accepted: watch::Sender::new(state_store.get(ACCEPTED)?.unwrap_or_default()),
            offers_refused: watch::Sender::default(),
            acknowledgements: watch::Sender::default(),
            orders: watch::Sender::default(),
            erasures: watch::Sender::new(Erasures::restore(state_store)?),
            hurry: Notify::new(),
            process_id: format!("{:016x}", u64::from_le_bytes(random_bytes()?)),
        })
    }

    /// Rows sent under a contract that the core does not have would lose their new fields.
    pub async fn wait_until_accepted(&self, feed: &Feed) {
        let contract = feed.settings().contract.to_toml();
        self.accepted.subscribe().wait_for(|accepted| accepted.get(feed.name()) == Some(&contract)).await.ok();
    }
}

pub(crate) async fn keep_sending_heartbeats(edge: &Edge, core: &dyn CoreLink, uses_kafka: bool) {
    let mut backoff = Backoff::new(format!("edge `{}` cannot reach the core", edge.name()));
    let process = Process { id: edge.link_state.process_id.clone(), is_new: true, has_duplicate: false };
    let mut conversation =
        HeartbeatState { process, refusals: BTreeMap::new(), unread: BTreeMap::new(), told: BTreeMap::new() };
    loop {
        match exchange(edge, core, uses_kafka, &mut conversation).await {
            Ok(()) => {
                _ = tokio::time::timeout(Duration::from_secs(HEARTBEAT_SECONDS), edge.link_state.hurry.notified()).await
            }
            Err(error) => backoff.after(error).await,
        }
    }
}

async fn exchange(
    edge: &Edge,
    core: &dyn CoreLink,
    uses_kafka: bool,
    HeartbeatState { process, refusals, unread, told }: &mut HeartbeatState,
) -> anyhow::Result<()> {
    let link_state = &edge.link_state;
    for feed in edge.feeds.iter().filter(|feed| !feed.is_withheld()) {
        let state = feed.state();
        if let Some(end) = state.sent_until() {
            unread.entry(feed.name().to_owned()).or_insert(SentBatch { end_offset: state.sent_offset, end });
        }
    }
    let report = |feed: &Arc<Feed>| {
        let mut report = feed.report(unread.get(feed.name()).map(|batch| batch.end));
        report.progress.kept_for = edge.settings.kept_for(feed.name());
        report
    };
    let order_outcomes = order_outcomes(edge).await;
    let untold = BTreeMap::from_iter(edge.workers.iter().filter_map(|worker| {
        let (feed, loads) = (worker.feed.name(), worker.report.borrow().clone()?);
        let is_told = told.get(feed).is_some_and(|(own, at)| *own == loads && at.elapsed() < RETELLING_INTERVAL);
        (!is_told).then(|| (feed.to_owned(), loads))
    }));
    let (mut erasures_done, erased_rows) = link_state.erasures.borrow().for_heartbeat();
    let wanting = Vec::from_iter(
        edge.feeds.iter().filter(|feed| matches!(*feed.loads.erasures.borrow(), loads::Erasures::Wanted)),
    );
    // The core then gives all of their erasures again.
    erasures_done.retain(|name, _| !wanting.iter().any(|feed| feed.name() == name));
    let tells_of_rows = erased_rows.is_some();
    let heartbeat = Heartbeat {
        format: LINK_FORMAT,
        edge: edge.name().to_owned(),
        uses_kafka,
        feeds: edge.feeds.iter().map(report).collect(),
        rules: crate::local_rules::reports(edge),
        offers: edge.settings.offers(),
        dataset_keys: edge.settings.dataset_keys(),
        revision: link_state.assignment.borrow().as_ref().map(|assignment| assignment.revision),
        process: Some(process.clone()),
        erasures_done,
        erased_rows,
        failed_feeds: edge.failed_feeds.clone(),
        loads: untold.clone(),
        order_outcomes,
    };
    let reply = core.heartbeat(heartbeat).await?;
    (process.is_new, process.has_duplicate) = (false, reply.has_duplicate);
    let is_taken = |feed: &str| !reply.refused_feeds.contains_key(feed);
    told.extend(
        untold.into_iter().filter(|(feed, _)| is_taken(feed)).map(|(feed, loads)| (feed, (loads, Instant::now()))),
    );
    for feed in wanting.into_iter().filter(|feed| is_taken(feed.name())) {
        let own = reply.erasures.iter().filter(|order| order.feed == feed.name());
        feed.loads.erasures.send_replace(loads::Erasures::Given(own.cloned().collect()));
    }
    take_orders(edge, reply.load_orders).await;
    let feeds = reply.acknowledgements.into_iter().map(|(feed, acknowledgement)| {
        let batch = if acknowledgement.has_read { unread.remove(&feed) } else { unread.get(&feed).copied() };
        (feed, (batch, acknowledgement))
    });
    link_state
        .acknowledgements
        .send_replace(Acknowledgements { feeds: feeds.collect(), lost_results: reply.lost_results });
    link_state.orders.send_replace(Orders { contracts: reply.approved_contracts, erasures: reply.erasures });

    for (feed, reason) in reply.refused_feeds.iter().filter(|(feed, reason)| refusals.get(*feed) != Some(reason)) {
        tracing::error!("the core does not take `{feed}`, so its rows wait in the cache: {reason}");
    }
    *refusals = reply.refused_feeds;
    edge.feeds.iter().for_each(|feed| feed.set_awaited(reply.awaited_feeds.contains(feed.name())));
    let earlier = link_state.offers_refused.send_replace(reply.refused_offers.clone());
    if let Some(reason) = reply.refused_offers.filter(|reason| earlier.as_ref() != Some(reason)) {
        tracing::error!("the core does not list the datasets and reports of edge `{}`: {reason}", edge.name());
    }
    if let Some(assignment) = reply.assignment {
        crate::local_rules::journal_changes(edge, &assignment).await?;
        edge.state_store.put(ASSIGNMENT, &assignment).await?;
        link_state.assignment.send_replace(Some(Arc::new(assignment)));
    }
    let taken = edge.feeds.iter().filter(|feed| !refusals.contains_key(feed.name()));
    let accepted: BTreeMap<_, _> =
        taken.map(|feed| (feed.name().to_owned(), feed.settings().contract.to_toml())).collect();
    if accepted != *link_state.accepted.borrow() {
        edge.state_store.put(ACCEPTED, &accepted).await?;
        link_state.accepted.send_replace(accepted);
    }
    if tells_of_rows { restrictions::note_told(edge).await } else { Ok(()) }
}

async fn order_outcomes(edge: &Edge) -> BTreeMap<String, OrderOutcome> {
    let queues = Vec::from_iter(edge.workers.iter().map(|worker| worker.queue.clone()));
    blocking(move || {
        let orders = queues.iter().filter_map(|queue| queue.list().ok()).flatten();
        orders.filter(|order| order.is_from_core).filter_map(|order| Some((order.id, order.outcome?))).collect()
    })
    .await
}

/// A full disk must not stop the heartbeats, and the core gives an order again until it has an outcome.
async fn take_orders(edge: &Edge, mut by_feed: BTreeMap<String, Vec<LoadOrder>>) {
    for worker in &edge.workers {
        let (queue, waiting) = (worker.queue.clone(), by_feed.remove(worker.feed.name()).unwrap_or_default());
        match blocking(move || queue.follow_core(&waiting)).await {
            Ok(()) => worker.wake.notify_one(),
            Err(error) => {
                tracing::warn!("an order about the loads of `{}` cannot be kept: {error:#}", worker.feed.name())
            }
        }
    }
}
