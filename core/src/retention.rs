//! Removes what has been kept long enough.

use std::collections::HashMap;
use std::time::Duration;

use citypro_broker::Topic;

use crate::Core;

/// Kafka's own default.
const BROKER_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const INTERVAL: Duration = Duration::from_secs(60);

pub async fn keep_enforcing(core: &Core) {
    let mut complaints = HashMap::new();
    loop {
        let feeds: Vec<String> =
            sqlx::query_scalar("SELECT name FROM feeds").fetch_all(core.store.pool()).await.unwrap_or_default();
        for topic in feeds.into_iter().map(Topic::Feed).chain([Topic::Alerts]) {
            if let Err(error) = core.broker.set_retention(&topic, BROKER_RETENTION).await
                && complaints.insert(topic.clone(), error.to_string()) != Some(error.to_string())
            {
                tracing::warn!("cannot set how long {topic} keeps its messages: {error}");
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
