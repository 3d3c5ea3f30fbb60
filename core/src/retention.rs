//! Removes what has been kept long enough: from the broker, the repository, and alerts.
//!
//! A feed's rows are timed from when their edge received them. Each copy is gone within a tenth more than that.

use std::collections::HashMap;
use std::time::Duration;

use citypro_broker::retry::Backoff;
use citypro_broker::{Retention, Topic};
use citypro_model::Contract;
use citypro_model::time::{self, Span};

use crate::{Core, alerts, erasure, repository};

/// Kafka's own default.
const BROKER_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

/// How long the broker keeps a topic that carries the rows of these feeds, or results made from them.
pub fn in_the_broker(feeds: &[Contract]) -> Duration {
    feeds.iter().filter_map(|feed| Some(feed.retention?.0)).fold(BROKER_RETENTION, Duration::min)
}

fn of_topic(topic: &Topic, feeds: &[Contract]) -> Retention {
    let is_carried = |feed: &&Contract| *topic == Topic::Alerts || *topic == Topic::Feed(feed.feed.clone());
    let limit = feeds.iter().filter(is_carried).filter_map(|feed| Some(feed.retention?.0)).min();
    Retention { wanted: limit.map_or(BROKER_RETENTION, |limit| limit.min(BROKER_RETENTION)), limit }
}

/// Makes a Kafka topic with its retention before anyone uses it, since not every broker lets that be changed later.
pub async fn prepare(core: &Core, topic: &Topic) -> anyhow::Result<()> {
    if core.broker.is_kafka() {
        // `keep_enforcing` tries again, and reports it.
        core.broker.set_retention(topic, of_topic(topic, &contracts(core).await?)).await.ok();
    }
    Ok(())
}

pub async fn contracts(core: &Core) -> anyhow::Result<Vec<Contract>> {
    let texts: Vec<String> = sqlx::query_scalar("SELECT contract FROM feeds").fetch_all(core.store.pool()).await?;
    Ok(texts.iter().map(|text| Contract::parse_feed(text)).collect::<Result<_, _>>()?)
}

pub async fn keep_enforcing(core: &Core) {
    let (mut backoff, mut told) = (Backoff::new("enforcing retention"), HashMap::new());
    let mut registry_changed = core.registry_changed.subscribe();
    loop {
        match enforce(core, &mut told).await {
            Ok(interval) => _ = tokio::time::timeout(interval, registry_changed.changed()).await,
            Err(error) => backoff.after(error).await,
        }
    }
}

/// Gives how soon to come back.
async fn enforce(core: &Core, told: &mut HashMap<Topic, Result<Retention, String>>) -> anyhow::Result<Duration> {
    let feeds = contracts(core).await?;
    erasure::finish_interrupted(core).await?;
    for (feed, retention) in feeds.iter().filter_map(|feed| Some((feed, feed.retention?.micros()))) {
        let received_before = time::now().saturating_sub(retention);
        repository::expire(core, feed, received_before, retention / 10).await?;
        alerts::scrubbing::expire(core, &feed.feed, received_before).await?;
    }
    for topic in feeds.iter().map(|feed| Topic::Feed(feed.feed.clone())).chain([Topic::Alerts]) {
        let retention = of_topic(&topic, &feeds);
        // Kafka enforces it by itself once it has been told.
        if core.broker.is_kafka() && told.get(&topic) == Some(&Ok(retention)) {
            continue;
        }
        let outcome =
            core.broker.set_retention(&topic, retention).await.map(|()| retention).map_err(|cause| cause.to_string());
        if let Err(cause) = &outcome
            && told.get(&topic) != Some(&outcome)
        {
            tracing::warn!(
                "{topic} should keep its messages for {}, and cannot be told so: {cause}",
                Span(retention.wanted)
            );
        }
        told.insert(topic, outcome);
    }
    Ok((in_the_broker(&feeds) / 20).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL))
}
