//! Kafka, through librdkafka.
//!
//! Each topic is written and read at partition 0, which gives every consumer one order of a feed's edges.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use crate::{Broker, BrokerError, Message, Publisher, Subscription, Topic, blocking};

const PARTITION: i32 = 0;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Asks for the cluster's own `default.replication.factor`.
const DEFAULT_REPLICATION: i32 = -1;

/// Connects on first use, so that a tier can start while Kafka is down.
pub struct KafkaBroker {
    servers: String,
    /// Rows and alerts have a connection each, so that alerts never queue behind a batch.
    row_producer: Mutex<Option<FutureProducer<Quiet>>>,
    alert_producer: Mutex<Option<FutureProducer<Quiet>>>,
    known_topics: Mutex<HashSet<Topic>>,
}

/// librdkafka reports an outage several times a second. Callers report it once, as the error of what they asked.
#[derive(Clone)]
pub struct Quiet;

impl ClientContext for Quiet {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
    }
}

impl ConsumerContext for Quiet {}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failure(servers: &str, cause: impl std::fmt::Display) -> BrokerError {
    BrokerError::Remote(format!("Kafka at {servers}: {cause}"))
}

impl KafkaBroker {
    /// `servers` is `HOST:PORT`, or several with commas between.
    pub fn new(servers: &str) -> Self {
        Self {
            servers: servers.into(),
            row_producer: Mutex::default(),
            alert_producer: Mutex::default(),
            known_topics: Mutex::default(),
        }
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.servers)
            .set("client.id", "citypro")
            .set("reconnect.backoff.max.ms", "2000");
        config
    }

    fn producer_slot(&self, topic: &Topic) -> MutexGuard<'_, Option<FutureProducer<Quiet>>> {
        lock(if *topic == Topic::Alerts { &self.alert_producer } else { &self.row_producer })
    }

    fn producer(&self, topic: &Topic) -> Result<FutureProducer<Quiet>, KafkaError> {
        let mut slot = self.producer_slot(topic);
        if let Some(producer) = slot.as_ref().filter(|producer| producer.client().fatal_error().is_none()) {
            return Ok(producer.clone());
        }
        let mut config = self.config();
        config
            .set("enable.idempotence", "true")
            .set("acks", "all")
            .set("linger.ms", "0")
            .set("message.timeout.ms", "15000");
        Ok(slot.insert(config.create_with_context(Quiet)?).clone())
    }

    async fn ensure_topic(&self, topic: &Topic) -> Result<(), KafkaError> {
        if lock(&self.known_topics).contains(topic) {
            return Ok(());
        }
        let (producer, name) = (self.producer(topic)?, topic.to_string());
        let metadata = blocking(move || producer.client().fetch_metadata(Some(&name), REQUEST_TIMEOUT)).await?;
        // Look first: a city may make its topics itself, and deny CityPro the right to.
        if !metadata.topics().iter().any(|found| found.error().is_none() && !found.partitions().is_empty()) {
            self.create_topic(&topic.to_string()).await?;
        }
        lock(&self.known_topics).insert(topic.clone());
        Ok(())
    }

    async fn create_topic(&self, name: &str) -> Result<(), KafkaError> {
        let admin: AdminClient<Quiet> = self.config().create_with_context(Quiet)?;
        let topic = NewTopic::new(name, 1, TopicReplication::Fixed(DEFAULT_REPLICATION));
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        match admin.create_topics([&topic], &options).await?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
            _ => Ok(()),
        }
    }

    fn consumer(&self, topic: &Topic, offset: u64) -> Result<StreamConsumer<Quiet>, KafkaError> {
        let mut config = self.config();
        // librdkafka wants a group's name even to assign by hand. No group is joined, and no offset committed.
        config.set("group.id", "citypro").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        config
            .set("fetch.wait.max.ms", "100")
            .set("queued.max.messages.kbytes", "16384")
            .set("fetch.queue.backoff.ms", "50");
        let consumer: StreamConsumer<Quiet> = config.create_with_context(Quiet)?;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(&topic.to_string(), PARTITION, Offset::Offset(offset.cast_signed()))?;
        consumer.assign(&partitions)?;
        Ok(consumer)
    }
}

#[async_trait]
impl Publisher for KafkaBroker {
    fn is_kafka(&self) -> bool {
        true
    }

    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        let send = async {
            self.ensure_topic(topic).await?;
            let name = topic.to_string();
            let record = FutureRecord::<(), [u8]>::to(&name).partition(PARTITION).payload(&payload);
            self.producer(topic)?.send(record, REQUEST_TIMEOUT).await.map_err(|(error, _)| error)
        };
        send.await.map(drop).map_err(|error| {
            lock(&self.known_topics).remove(topic);
            failure(&self.servers, error)
        })
    }
}

#[async_trait]
impl Broker for KafkaBroker {
    async fn subscribe(&self, topic: &Topic, offset: u64) -> Result<Subscription, BrokerError> {
        let consumer = self.ensure_topic(topic).await.and_then(|()| self.consumer(topic, offset));
        let consumer = consumer.map_err(|error| failure(&self.servers, error))?;
        let messages = stream::try_unfold((consumer, self.servers.clone()), async |(consumer, servers)| {
            let received = consumer.recv().await.map(|message| Message {
                offset: message.offset().cast_unsigned(),
                payload: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
            });
            let message = received.map_err(|error| failure(&servers, error))?;
            Ok(Some((message, (consumer, servers))))
        });
        Ok(messages.boxed())
    }
}
