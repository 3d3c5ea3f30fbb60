//! Removes what has been kept long enough: from the broker, the repository, and alerts.
//!
//! A feed's rows are timed from when their edge received them. Each copy is gone within a tenth more than that.

use std::time::Duration;

use citypro_model::{Contract, time};
use citypro_runtime::retry::Backoff;

use crate::topic_retention::{BROKER_RETENTION, TopicRetention};
use crate::{Core, alerts, erasure, repository};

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
    let (mut backoff, mut topics) = (Backoff::new("enforcing retention"), TopicRetention::default());
    let mut registry_changed = core.registry_changed.subscribe();
    loop {
        match enforce(core, &mut topics).await {
            Ok(interval) => _ = tokio::time::timeout(interval, registry_changed.changed()).await,
            Err(error) => backoff.after(error).await,
        }
    }
}

/// Gives how soon to come back.
async fn enforce(core: &Core, topics: &mut TopicRetention) -> anyhow::Result<Duration> {
    let feeds = contracts(core).await?;
    // One feed's failure holds up no other, and is reported at the end.
    let mut stored = Ok(());
    for (feed, retention) in feeds.iter().filter_map(|feed| Some((feed, feed.retention?.micros()))) {
        let received_before = time::now().saturating_sub(retention);
        stored = stored.and(repository::expire(core, feed, received_before, retention / 10).await);
        stored = stored.and(alerts::scrubbing::expire(core, &feed.feed, received_before).await.map_err(Into::into));
    }
    stored = stored.and(erasure::finish_pending(core).await);
    stored = stored.and(core.keep_restrictions().await);
    stored.and(topics.enforce(core, &feeds).await)?;
    Ok((in_the_broker(&feeds) / 20).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL))
}
