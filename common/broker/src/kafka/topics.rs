//! Making a topic, and keeping its settings.
//!
//! The `rdkafka` crate drops Kafka's verdict on each topic that is described or altered. So a refusal looks like a
//! topic with no settings, or like a change that was made.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigEntry, ConfigSource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::{ClosedAside, KafkaFailure, Quiet, REQUEST_TIMEOUT, partition_at};
use crate::Retention;

/// Replicas, and how many must have a message before it is acknowledged. The first that the cluster has brokers for is
/// taken. It counts those that are down too, which a list of live brokers would not.
const REPLICATIONS: [(i32, &str); 3] = [(3, "2"), (2, "1"), (1, "1")];
const RETENTION: &str = "retention.ms";
/// By the sender's clock, messages from a machine that is behind would expire early, and Kafka 4 refuses those from one
/// that is an hour ahead.
const BY_THE_BROKERS_CLOCK: (&str, &str) = ("message.timestamp.type", "LogAppendTime");
/// A change takes a moment to reach every broker.
const LOOKS_AFTER_A_CHANGE: usize = 10;
pub const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

pub struct TopicAdmin {
    client: ClosedAside<AdminClient<Quiet>>,
    name: String,
    options: AdminOptions,
}

impl TopicAdmin {
    pub fn new(config: &ClientConfig, name: String) -> Result<Self, KafkaError> {
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        Ok(Self { client: ClosedAside::new(config.create_with_context(Quiet)?), name, options })
    }

    /// Gives whether it was absent.
    pub async fn create(&self, settings: &[(&str, &str)]) -> Result<bool, KafkaError> {
        for (replicas, in_sync) in REPLICATIONS {
            // A cluster may compact by default, and would then refuse messages that have no key.
            let fixed = [BY_THE_BROKERS_CLOCK, ("cleanup.policy", "delete"), ("min.insync.replicas", in_sync)];
            let config = [settings, &fixed].concat();
            let topic = NewTopic { config, ..NewTopic::new(&self.name, 1, TopicReplication::Fixed(replicas)) };
            match self.client.create_topics([&topic], &self.options).await?.pop() {
                Some(Err((_, RDKafkaErrorCode::InvalidReplicationFactor))) => {}
                Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => return Ok(false),
                Some(Err((_, code))) => return Err(KafkaError::AdminOp(code)),
                _ => return Ok(true),
            }
        }
        Err(KafkaError::AdminOp(RDKafkaErrorCode::InvalidReplicationFactor))
    }

    pub async fn set_retention(&self, retention: Retention) -> Result<(), KafkaFailure> {
        // If it may not be made, what follows says what matters.
        if let Ok(true) = self.create(&borrowed(&spans(retention.wanted, retention))).await {
            return Ok(());
        }
        let entries = self.describe().await?;
        let spans = kept_for(&entries, retention).map(|kept| spans(kept, retention)).unwrap_or_default();
        let mut wanted = borrowed(&spans);
        wanted.push(BY_THE_BROKERS_CLOCK);
        if has_all(&entries, &wanted) {
            return Ok(());
        }
        // This call replaces all of a topic's own settings, so those that the city has made are given again.
        let own = entries.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let own = own.filter_map(|entry| Some((entry.name.as_str(), entry.value.as_deref()?)));
        let entries = own.chain(wanted.iter().copied()).collect();
        let altered = AlterConfig { specifier: ResourceSpecifier::Topic(&self.name), entries };
        self.client.alter_configs([&altered], &self.options).await?;
        for _ in 0..LOOKS_AFTER_A_CHANGE {
            if has_all(&self.describe().await?, &wanted) {
                return Ok(());
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        Err(KafkaFailure::NotAltered)
    }

    pub async fn delete_before(&self, offset: u64) -> Result<(), KafkaError> {
        let deleting = self.client.delete_records(&partition_at(&self.name, offset)?, &self.options);
        let outcome = deleting.await?;
        outcome.elements().iter().try_for_each(|partition| partition.error())
    }

    async fn describe(&self) -> Result<Vec<ConfigEntry>, KafkaFailure> {
        let mut found = self.client.describe_configs([&ResourceSpecifier::Topic(&self.name)], &self.options).await?;
        let entries = found.pop().transpose().map_err(KafkaError::AdminOp)?.map(|topic| topic.entries);
        entries.filter(|entries| !entries.is_empty()).ok_or(KafkaFailure::NotDescribed)
    }
}

/// How long a topic with these settings is to keep its messages. Nothing if the city's own choice is left alone.
fn kept_for(entries: &[ConfigEntry], Retention { wanted, limit, .. }: Retention) -> Option<Duration> {
    let millis = entries.iter().find(|entry| entry.name == RETENTION).and_then(|entry| entry.value.as_deref());
    // Kafka spells "for ever" as -1.
    let current = millis.map_or(wanted, |millis| millis.parse().map_or(Duration::MAX, Duration::from_millis));
    match limit {
        _ if current <= wanted => Some(wanted),
        Some(limit) => Some(current.min(limit)),
        None => None,
    }
}

fn spans(kept: Duration, Retention { expired_at, .. }: Retention) -> Vec<(&'static str, String)> {
    // Kafka removes only closed segments, so they must close in good time.
    let segment_life = (expired_at.unwrap_or(kept) / 10).max(Duration::from_secs(60));
    vec![(RETENTION, kept.as_millis().to_string()), ("segment.ms", segment_life.as_millis().to_string())]
}

fn borrowed<'a>(settings: &'a [(&'static str, String)]) -> Vec<(&'a str, &'a str)> {
    settings.iter().map(|(name, value)| (*name, value.as_str())).collect()
}

fn has_all(entries: &[ConfigEntry], wanted: &[(&str, &str)]) -> bool {
    let has = |name, value| entries.iter().any(|entry| entry.name == name && entry.value.as_deref() == Some(value));
    wanted.iter().all(|&(name, value)| has(name, value))
}
