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

use super::{ClosedAside, Quiet, REQUEST_TIMEOUT};

/// Asks for the cluster's own `default.replication.factor`.
const DEFAULT_REPLICATION: i32 = -1;
/// By the sender's clock, messages from a machine that is behind would expire early, and Kafka 4 refuses those from one
/// that is an hour ahead.
const BY_THE_BROKERS_CLOCK: (&str, &str) = ("message.timestamp.type", "LogAppendTime");
/// A change takes a moment to reach every broker.
const LOOKS_AFTER_A_CHANGE: usize = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    Kafka(#[from] KafkaError),
    #[error("the topic's settings cannot be read; it must exist, and this user needs DescribeConfigs on it")]
    NotDescribed,
    #[error(
        "the topic's settings were not changed; this user needs AlterConfigs on it, and Kafka must allow the values"
    )]
    NotAltered,
}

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
        // A cluster may compact by default, and would then refuse messages that have no key.
        let config = [settings, &[BY_THE_BROKERS_CLOCK, ("cleanup.policy", "delete")]].concat();
        let topic = NewTopic { config, ..NewTopic::new(&self.name, 1, TopicReplication::Fixed(DEFAULT_REPLICATION)) };
        match self.client.create_topics([&topic], &self.options).await?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => Ok(false),
            Some(Err((_, code))) => Err(KafkaError::AdminOp(code)),
            _ => Ok(true),
        }
    }

    pub async fn set_retention(&self, retention: Duration) -> Result<(), SettingsError> {
        // Kafka removes only closed segments, so they must close in good time.
        let segment_life = (retention / 10).max(Duration::from_secs(60));
        let [retention, segment_life] = [retention, segment_life].map(|span| span.as_millis().to_string());
        let spans = [("retention.ms", &*retention), ("segment.ms", &*segment_life)];
        // If it may not be made, what follows says what matters.
        if let Ok(true) = self.create(&spans).await {
            return Ok(());
        }
        let (wanted, entries) = ([&spans[..], &[BY_THE_BROKERS_CLOCK]].concat(), self.describe().await?);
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
        Err(SettingsError::NotAltered)
    }

    async fn describe(&self) -> Result<Vec<ConfigEntry>, SettingsError> {
        let mut found = self.client.describe_configs([&ResourceSpecifier::Topic(&self.name)], &self.options).await?;
        let entries = found.pop().transpose().map_err(KafkaError::AdminOp)?.map(|topic| topic.entries);
        entries.filter(|entries| !entries.is_empty()).ok_or(SettingsError::NotDescribed)
    }
}

fn has_all(entries: &[ConfigEntry], wanted: &[(&str, &str)]) -> bool {
    let has = |name, value| entries.iter().any(|entry| entry.name == name && entry.value.as_deref() == Some(value));
    wanted.iter().all(|&(name, value)| has(name, value))
}
