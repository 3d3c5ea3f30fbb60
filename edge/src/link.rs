//! Heartbeats to the core, and what it says in return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::retry::Backoff;
use citypro_model::link::{Assignment, HEARTBEAT_SECONDS, Heartbeat, HeartbeatReply, LINK_FORMAT};
use citypro_model::question::{Poll, PollReply};
use tokio::sync::watch;

use crate::Edge;
use crate::feed::Feed;
use crate::notebook::Notebook;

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
pub(crate) struct Standing {
    pub assignment: watch::Sender<Option<Arc<Assignment>>>,
    /// The contract under which the core takes each feed.
    accepted: watch::Sender<BTreeMap<String, String>>,
    offers_refused: watch::Sender<Option<String>>,
}

impl Standing {
    pub fn recall(notebook: &Notebook) -> anyhow::Result<Self> {
        Ok(Self {
            assignment: watch::Sender::new(notebook.recall(ASSIGNMENT)?),
            accepted: watch::Sender::new(notebook.recall(ACCEPTED)?.unwrap_or_default()),
            offers_refused: watch::Sender::default(),
        })
    }

    /// Rows sent under a contract that the core does not have would lose their new fields.
    pub async fn wait_until_accepted(&self, feed: &Feed) {
        let contract = feed.settings().contract.to_toml();
        self.accepted.subscribe().wait_for(|accepted| accepted.get(feed.name()) == Some(&contract)).await.ok();
    }
}

pub(crate) async fn keep_in_touch(edge: &Edge, core: &dyn CoreLink, uses_kafka: bool) {
    let mut backoff = Backoff::new(format!("edge `{}` cannot reach the core", edge.name()));
    let mut refusals = BTreeMap::new();
    loop {
        match exchange(edge, core, uses_kafka, &mut refusals).await {
            Ok(()) => tokio::time::sleep(Duration::from_secs(HEARTBEAT_SECONDS)).await,
            Err(error) => backoff.after(error).await,
        }
    }
}

async fn exchange(
    edge: &Edge,
    core: &dyn CoreLink,
    uses_kafka: bool,
    refusals: &mut BTreeMap<String, String>,
) -> anyhow::Result<()> {
    let standing = &edge.standing;
    let heartbeat = Heartbeat {
        format: LINK_FORMAT,
        edge: edge.name().to_owned(),
        uses_kafka,
        feeds: edge.feeds.iter().map(|feed| feed.report()).collect(),
        rules: crate::local_rules::reports(edge),
        offers: edge.settings.offers(),
        dataset_keys: edge.settings.dataset_keys(),
        revision: standing.assignment.borrow().as_ref().map(|assignment| assignment.revision),
    };
    let reply = core.heartbeat(heartbeat).await?;

    for (feed, reason) in reply.refused_feeds.iter().filter(|(feed, reason)| refusals.get(*feed) != Some(reason)) {
        tracing::error!("the core does not take `{feed}`, so its rows wait in the cache: {reason}");
    }
    *refusals = reply.refused_feeds;
    edge.feeds.iter().for_each(|feed| feed.set_awaited(reply.awaited_feeds.contains(feed.name())));
    let earlier = standing.offers_refused.send_replace(reply.refused_offers.clone());
    if let Some(reason) = reply.refused_offers.filter(|reason| earlier.as_ref() != Some(reason)) {
        tracing::error!("the core does not list the datasets and reports of edge `{}`: {reason}", edge.name());
    }
    if let Some(assignment) = reply.assignment {
        crate::local_rules::journal_changes(edge, &assignment).await?;
        edge.notebook.note(ASSIGNMENT, &assignment).await?;
        standing.assignment.send_replace(Some(Arc::new(assignment)));
    }
    let taken = edge.feeds.iter().filter(|feed| !refusals.contains_key(feed.name()));
    let accepted: BTreeMap<_, _> =
        taken.map(|feed| (feed.name().to_owned(), feed.settings().contract.to_toml())).collect();
    if accepted != *standing.accepted.borrow() {
        edge.notebook.note(ACCEPTED, &accepted).await?;
        standing.accepted.send_replace(accepted);
    }
    Ok(())
}
