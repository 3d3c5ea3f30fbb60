//! Kafka, through librdkafka.
//!
//! Each topic is written and read at partition 0, which gives every consumer one order of a feed's edges.

mod failure;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod timed_wait;
mod topics;

use std::collections::{BTreeMap, HashSet};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use citypro_model::host;
use citypro_runtime::blocking;
use futures::{StreamExt, stream};
use rdkafka::client::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

pub use self::failure::{KafkaFailure, PropertyError};
use self::topics::TopicAdmin;
use crate::{Broker, BrokerError, Message, Publisher, Retention, Subscriber, Subscription, Topic};

const PARTITION: i32 = 0;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const ELECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// A client whose password or certificate is wrong is refused several times a second.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Connects on first use, so that a tier can start while Kafka is down.
pub struct KafkaBroker {
    servers: String,
    /// librdkafka's own settings, such as those for TLS and SCRAM.
    settings: ClientConfig,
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
        static WARNED_AT: Mutex<Option<Instant>> = Mutex::new(None);
        // A caller is told only that no broker answers.
        let is_refusal =
            matches!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL));
        let mut warned_at = lock(&WARNED_AT);
        if is_refusal && warned_at.is_none_or(|at| at.elapsed() > BETWEEN_WARNINGS) {
            *warned_at = Some(Instant::now());
            tracing::warn!("cannot sign in to Kafka: {reason}");
        } else {
            tracing::debug!("librdkafka: {error}: {reason}");
        }
    }
}

impl ConsumerContext for Quiet {}

/// For a consumer that joins no group. librdkafka looks for the group's coordinator all the same, and reports a denial.
/// It also reports each broker that it loses, needed or not, and mends that itself. Losing them all is an error.
pub async fn receive(consumer: &StreamConsumer<Quiet>) -> Result<BorrowedMessage<'_>, KafkaError> {
    use RDKafkaErrorCode::{BrokerTransportFailure, GroupAuthorizationFailed, OperationTimedOut, Resolve};
    loop {
        match consumer.recv().await {
            Err(KafkaError::MessageConsumption(
                GroupAuthorizationFailed | BrokerTransportFailure | Resolve | OperationTimedOut,
            )) => {}
            received => return received,
        }
    }
}

/// Closing a client waits for its threads, which must not hold up one that serves sockets.
pub struct ClosedAside<C: Send + 'static>(Option<C>);

impl<C: Send> ClosedAside<C> {
    pub fn new(client: C) -> Self {
        Self(Some(client))
    }
}

impl<C: Send> Deref for ClosedAside<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl<C: Send> Drop for ClosedAside<C> {
    fn drop(&mut self) {
        if let (Some(client), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(client));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failure(servers: &str, cause: impl Into<KafkaFailure>) -> BrokerError {
    BrokerError::Kafka { servers: servers.into(), cause: cause.into() }
}

/// As a topic does for a moment after it is made, or after its broker has gone.
fn awaits_a_leader(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{LeaderNotAvailable, NotLeaderForPartition, OffsetNotAvailable, UnknownTopicOrPartition};
    matches!(
        error.rdkafka_error_code(),
        Some(LeaderNotAvailable | NotLeaderForPartition | OffsetNotAvailable | UnknownTopicOrPartition)
    )
}

fn published_at(message: &BorrowedMessage) -> Option<SystemTime> {
    let millis = u64::try_from(message.timestamp().to_millis()?).ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

fn partition_at(topic: &str, offset: u64) -> Result<TopicPartitionList, KafkaError> {
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, PARTITION, Offset::Offset(offset.cast_signed()))?;
    Ok(partitions)
}

impl KafkaBroker {
    /// `servers` is `HOST:PORT`, or several with commas between.
    pub fn new(servers: &str) -> Self {
        Self {
            servers: servers.into(),
            settings: ClientConfig::new(),
            row_producer: Mutex::default(),
            alert_producer: Mutex::default(),
            known_topics: Mutex::default(),
        }
    }

    /// `properties` are `NAME=VALUE` lines, as for any client that is built on librdkafka.
    pub fn with_properties(mut self, properties: &str) -> Result<Self, PropertyError> {
        let lines =
            properties.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        for (line, number) in lines {
            let (name, value) = line.split_once('=').ok_or(PropertyError::Malformed { line: number })?;
            if self.settings.set(name.trim(), value.trim()).create_native_config().is_err() {
                return Err(PropertyError::Rejected { line: number });
            }
        }
        Ok(self)
    }

    /// Whether rows would cross a network unencrypted, with nobody having chosen that.
    pub fn is_exposed_by_default(&self) -> bool {
        let is_local =
            |server: &str| host::is_loopback(server.trim().rsplit_once(':').map_or(server, |(host, _)| host));
        self.settings.get("security.protocol").is_none() && !self.servers.split(',').all(is_local)
    }

    /// How many brokers there are, and how many replicas each of CityPro's topics has. It changes nothing.
    pub async fn survey(&self) -> Result<(usize, BTreeMap<String, usize>), BrokerError> {
        let ask = async {
            let producer = self.producer(&Topic::Alerts)?;
            blocking(move || producer.client().fetch_metadata(None, REQUEST_TIMEOUT)).await
        };
        let metadata = ask.await.map_err(|error| failure(&self.servers, error))?;
        let own = metadata.topics().iter().filter(|topic| topic.name().starts_with("citypro."));
        let replicas =
            own.filter_map(|topic| Some((topic.name().into(), topic.partitions().first()?.replicas().len())));
        Ok((metadata.brokers().len(), replicas.collect()))
    }

    fn config(&self) -> ClientConfig {
        let mut config = self.settings.clone();
        config
            .set("bootstrap.servers", &self.servers)
            .set("client.id", "citypro")
            // Or looking for a topic would make it, with the cluster's defaults.
            .set("allow.auto.create.topics", "false")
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
        // Look first: a city may make its topics itself, and deny CityPro the right to.
        if !self.has_topic(topic).await? {
            TopicAdmin::new(&self.config(), topic.to_string())?.create(&[]).await?;
            let deadline = Instant::now() + REQUEST_TIMEOUT;
            while !self.has_topic(topic).await? && Instant::now() < deadline {
                tokio::time::sleep(topics::BETWEEN_LOOKS).await;
            }
        }
        lock(&self.known_topics).insert(topic.clone());
        Ok(())
    }

    async fn has_topic(&self, topic: &Topic) -> Result<bool, KafkaError> {
        let (producer, name) = (self.producer(topic)?, topic.to_string());
        let metadata = blocking(move || producer.client().fetch_metadata(Some(&name), REQUEST_TIMEOUT)).await?;
        Ok(metadata.topics().iter().any(|found| found.error().is_none() && !found.partitions().is_empty()))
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
        consumer.assign(&partition_at(&topic.to_string(), offset)?)?;
        Ok(consumer)
    }

    /// The offset of the first message that is no older than `age`, if there is one.
    async fn first_within(&self, topic: &Topic, age: Duration) -> Result<Option<u64>, KafkaError> {
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
        // This call takes a time where an offset belongs.
        let (asked, config) = (partition_at(&topic.to_string(), since.as_millis() as u64)?, self.config());
        blocking(move || {
            let consumer: BaseConsumer<Quiet> = config.create_with_context(Quiet)?;
            let found = consumer.offsets_for_times(asked, REQUEST_TIMEOUT)?;
            found.elements().iter().try_for_each(|partition| partition.error())?;
            let offset = found.elements().first().and_then(|partition| partition.offset().to_raw());
            Ok(offset.and_then(|offset| u64::try_from(offset).ok()))
        })
        .await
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
impl Subscriber for KafkaBroker {
    async fn subscribe(&self, topic: &Topic, offset: u64) -> Result<Subscription, BrokerError> {
        let consumer = self.ensure_topic(topic).await.and_then(|()| self.consumer(topic, offset));
        let consumer = consumer.map_err(|error| failure(&self.servers, error))?;
        let state = (ClosedAside::new(consumer), self.servers.clone());
        let messages = stream::try_unfold(state, async |(consumer, servers)| {
            let received = receive(&consumer).await.map(|message| Message {
                offset: message.offset().cast_unsigned(),
                payload: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
                published_at: published_at(&message),
            });
            let message = received.map_err(|error| failure(&servers, error))?;
            Ok(Some((message, (consumer, servers))))
        });
        Ok(messages.boxed())
    }
}

#[async_trait]
impl Broker for KafkaBroker {
    async fn end(&self, topic: &Topic) -> Result<u64, BrokerError> {
        let ask = async {
            self.ensure_topic(topic).await?;
            let deadline = Instant::now() + ELECTION_TIMEOUT;
            loop {
                let (producer, name) = (self.producer(topic)?, topic.to_string());
                match blocking(move || producer.client().fetch_watermarks(&name, PARTITION, REQUEST_TIMEOUT)).await {
                    Err(error) if awaits_a_leader(&error) && Instant::now() < deadline => {
                        tokio::time::sleep(topics::BETWEEN_LOOKS).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        ask.await.map(|(_, end)| end.cast_unsigned()).map_err(|error| failure(&self.servers, error))
    }

    async fn expire(&self, topic: &Topic, age: Duration, before: u64) -> Result<(), BrokerError> {
        let delete = async {
            let before = self.first_within(topic, age).await?.map_or(before, |first| first.min(before));
            TopicAdmin::new(&self.config(), topic.to_string())?.delete_before(before).await
        };
        delete.await.map_err(|error| failure(&self.servers, error))
    }

    async fn set_retention(&self, topic: &Topic, retention: Retention) -> Result<(), BrokerError> {
        let alter = async { TopicAdmin::new(&self.config(), topic.to_string())?.set_retention(retention).await };
        alter.await.map_err(|error| failure(&self.servers, error))
    }
}
