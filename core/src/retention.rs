//! Removes what has been kept long enough: from the broker, the repository, and alerts.
//!
//! A feed's rows are timed from when their edge received them. Each copy is gone within a tenth more than that.

use std::collections::HashMap;
use std::time::Duration;

use citypro_broker::Topic;
use citypro_broker::retry::Backoff;
use citypro_model::{Contract, time};

use crate::{Core, alerts, erasure, repository};

/// Kafka's own default.
const BROKER_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

/// How long the broker keeps a topic that carries the rows of these feeds, or results made from them.
pub fn in_the_broker(feeds: &[Contract]) -> Duration {
    feeds.iter().filter_map(|feed| Some(feed.retention?.0)).fold(BROKER_RETENTION, Duration::min)
}

pub async fn contracts(core: &Core) -> anyhow::Result<Vec<Contract>> {
    let texts: Vec<String> = sqlx::query_scalar("SELECT contract FROM feeds").fetch_all(core.store.pool()).await?;
    Ok(texts.iter().map(|text| Contract::parse_feed(text)).collect::<Result<_, _>>()?)
}

pub async fn keep_enforcing(core: &Core) {
    let (mut backoff, mut in_kafka) = (Backoff::new("enforcing retention"), HashMap::new());
    let mut registry_changed = core.registry_changed.subscribe();
    loop {
        match enforce(core, &mut in_kafka).await {
            Ok(interval) => _ = tokio::time::timeout(interval, registry_changed.changed()).await,
            Err(error) => backoff.after(error).await,
        }
    }
}

/// Gives how soon to come back.
async fn enforce(core: &Core, in_kafka: &mut HashMap<Topic, Duration>) -> anyhow::Result<Duration> {
    let feeds = contracts(core).await?;
    erasure::finish_interrupted(core).await?;
    for (feed, retention) in feeds.iter().filter_map(|feed| Some((feed, feed.retention?.micros()))) {
        let received_before = time::now().saturating_sub(retention);
        repository::expire(core, feed, received_before, retention / 10).await?;
        alerts::scrubbing::expire(core, &feed.feed, received_before).await?;
    }
    let of_feeds = feeds.iter().map(|feed| (Topic::Feed(feed.feed.clone()), in_the_broker(std::slice::from_ref(feed))));
    for (topic, retention) in of_feeds.chain([(Topic::Alerts, in_the_broker(&feeds))]) {
        // Kafka enforces it by itself once it has been told.
        if !core.broker.is_kafka() || in_kafka.get(&topic) != Some(&retention) {
            let setting = core.broker.set_retention(&topic, retention).await;
            setting.map_err(|cause| anyhow::anyhow!("how long {topic} keeps its messages cannot be set: {cause}"))?;
            in_kafka.insert(topic, retention);
        }
    }
    Ok((in_the_broker(&feeds) / 20).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL))
}
