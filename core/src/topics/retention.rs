//! How long the broker keeps each topic's messages. Only a feed's own retention takes any that the core has not stored.

use std::collections::HashMap;
use std::time::Duration;

use citypro_broker::{Retention, Topic};
use citypro_model::Contract;
use citypro_model::time::{self, Span};

use super::service::Topics;
use crate::db;

/// Kafka's own default.
pub const BROKER_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// Kafka cannot know what has been stored, so it is given another week for each of these that storing has failed.
const OUTAGE_PER_EXTENSION: Span = Span::seconds(3 * 86_400);

/// How long the broker keeps a topic that carries the rows of these feeds, or results made from them.
pub fn in_the_broker(feeds: &[Contract]) -> Duration {
    feeds.iter().filter_map(|feed| Some(feed.retention?.0)).fold(BROKER_RETENTION, Duration::min)
}

/// What each topic has been told, or why it could not be.
#[derive(Default)]
pub struct TopicRetention(HashMap<Topic, Told>);

#[derive(PartialEq)]
enum Told {
    Keeps(Retention),
    /// With the cause.
    Nothing(String),
}

fn of_feed(feed: &Contract, failing_since: Option<i64>) -> Retention {
    let extensions = failing_since.map_or(0, |since| time::now().saturating_sub(since) / OUTAGE_PER_EXTENSION.micros());
    let wanted = BROKER_RETENTION.saturating_mul(1 + u32::try_from(extensions).unwrap_or(0));
    let limit = feed.retention.map(|span| span.0);
    Retention { wanted: limit.map_or(wanted, |limit| limit.min(wanted)), limit, expired_at: None }
}

/// It carries results of every feed, so one feed's short retention takes only those that have been stored.
fn of_alerts(feeds: &[Contract]) -> Retention {
    let shortest = feeds.iter().filter_map(|feed| Some(feed.retention?.0)).min();
    Retention {
        wanted: BROKER_RETENTION,
        limit: shortest.map(|shortest| shortest.max(BROKER_RETENTION)),
        expired_at: shortest.filter(|shortest| *shortest < BROKER_RETENTION),
    }
}

async fn of_each_topic(topics: &Topics, feeds: &[Contract]) -> sqlx::Result<HashMap<Topic, Retention>> {
    let outages = HashMap::<_, _>::from_iter(db::topics::outages(&mut *topics.store.reader().await?).await?);
    let of_feeds = feeds.iter().map(|feed| {
        let topic = Topic::Feed(feed.feed.clone());
        let retention = of_feed(feed, outages.get(&topic).copied());
        (topic, retention)
    });
    Ok(of_feeds.chain([(Topic::Alerts, of_alerts(feeds))]).collect())
}

/// Makes a Kafka topic with its retention before anyone uses it, since not every broker lets that be changed later.
pub async fn prepare(topics: &Topics, topic: &Topic) -> anyhow::Result<()> {
    if topics.broker.is_kafka()
        && let Some(retention) = of_each_topic(topics, &db::feeds::contracts(&topics.store).await?).await?.remove(topic)
    {
        // `enforce` tries again, and reports it.
        topics.broker.set_retention(topic, retention).await.ok();
    }
    Ok(())
}

impl TopicRetention {
    pub async fn enforce(&mut self, topics: &Topics, feeds: &[Contract]) -> anyhow::Result<()> {
        for (topic, retention) in of_each_topic(topics, feeds).await? {
            let stored = topics.stored_offset(&topic).await?;
            let kept_for = if topic == Topic::Alerts { in_the_broker(feeds) } else { retention.wanted };
            let enforcing = async {
                if self.0.get(&topic) != Some(&Told::Keeps(retention)) {
                    topics.broker.set_retention(&topic, retention).await?;
                }
                // Kafka enforces the rest by itself once it has been told.
                if !topics.broker.is_kafka() || retention.expired_at.is_some() {
                    topics.broker.expire(&topic, kept_for, stored).await?;
                }
                match retention.limit.filter(|_| !topics.broker.is_kafka() && topic != Topic::Alerts) {
                    Some(limit) => topics.broker.expire(&topic, limit, u64::MAX).await,
                    None => Ok(()),
                }
            };
            let outcome =
                enforcing.await.map_or_else(|cause| Told::Nothing(cause.to_string()), |()| Told::Keeps(retention));
            if let Told::Nothing(cause) = &outcome
                && self.0.get(&topic) != Some(&outcome)
            {
                tracing::warn!(
                    "{topic} should keep its messages for {}, and cannot be told so: {cause}",
                    Span(kept_for)
                );
            }
            self.0.insert(topic, outcome);
        }
        Ok(())
    }
}
