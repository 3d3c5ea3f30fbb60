//! Heartbeats to the core, and what it says in return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_crypto::random::random_bytes;
use citypro_model::link::{Assignment, HEARTBEAT_SECONDS, Heartbeat, HeartbeatReply, LINK_FORMAT, Process};
use citypro_model::question::{Poll, PollReply};
use citypro_runtime::retry::Backoff;
use tokio::sync::watch;

use crate::Edge;
use crate::feed::Feed;
use crate::resend::{Acknowledgements, SentBatch};
use crate::restrictions::{self, Erasures, Orders};
use crate::state_store::StateStore;

const ASSIGNMENT: &str = "assignment";
const ACCEPTED: &str = "accepted contracts";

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
    process_id: String,
}

/// What carries over from one heartbeat to the next.
struct HeartbeatState {
    process: Process,
    refusals: BTreeMap<String, String>,
    /// By feed. A batch is asked about until the core has read it, since the latest may always be too new.
    unread: BTreeMap<String, SentBatch>,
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
    let mut conversation = HeartbeatState { process, refusals: BTreeMap::new(), unread: BTreeMap::new() };
    loop {
        match exchange(edge, core, uses_kafka, &mut conversation).await {
            Ok(()) => tokio::time::sleep(Duration::from_secs(HEARTBEAT_SECONDS)).await,
            Err(error) => backoff.after(error).await,
        }
    }
}

async fn exchange(
    edge: &Edge,
    core: &dyn CoreLink,
    uses_kafka: bool,
    HeartbeatState { process, refusals, unread }: &mut HeartbeatState,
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
    let (erasures_done, erased_rows) = link_state.erasures.borrow().for_heartbeat();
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
    };
    let reply = core.heartbeat(heartbeat).await?;
    (process.is_new, process.has_duplicate) = (false, reply.has_duplicate);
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
