//! The agency's own Kafka topic. Offsets are kept with the rows, so it joins no group and commits nothing.
//!
//! It is read in rounds, each up to where the partitions ended when the round began. A round is sorted as a whole, so
//! a backlog in one partition is not made late by another's.

mod commits;
mod connect;
mod debezium;
mod framing;
mod message;
mod protobuf;
mod registry;
mod sample;
mod wkb;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use citypro_broker::kafka::{ClosedAside, Quiet, receive};
use citypro_model::source;
use citypro_runtime::blocking;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::time::{Instant, timeout_at};

use self::commits::CommitOrder;
pub use self::message::read_kept_messages;
use self::message::{Body, MessageReader};
use self::registry::Registry;
use super::Source;
use crate::delivery::Delivery;
use crate::external_sort::ExternalSort;
use crate::feed::{Feed, Problem};
use crate::settings::reveal;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
const PART_BYTES: usize = 1 << 20;

/// By partition.
type Offsets = BTreeMap<i32, i64>;

pub struct Kafka {
    servers: String,
    topic: String,
    config: ClientConfig,
    registry: Registry,
}

impl Kafka {
    pub fn open(settings: &source::Kafka, folder: &Path) -> anyhow::Result<Self> {
        let mut config = ClientConfig::new();
        config.set("client.id", "citypro-edge").set("group.id", "citypro-edge").set("fetch.wait.max.ms", "100");
        config.set("queued.max.messages.kbytes", "16384").set("fetch.queue.backoff.ms", "50");
        for (name, value) in &settings.options {
            config.set(name, reveal(value, folder).with_context(|| format!("option {name:?}"))?);
        }
        config
            .set("bootstrap.servers", &settings.servers)
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest");
        config.create_native_config().map_err(|error| match error {
            // Its own message would quote the value.
            rdkafka::error::KafkaError::ClientConfig(_, cause, name, _) => anyhow::anyhow!("option {name:?}: {cause}"),
            other => other.into(),
        })?;
        let registry = Registry::open(settings, folder)?;
        Ok(Self { servers: settings.servers.clone(), topic: settings.topic.clone(), config, registry })
    }

    async fn consume(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let position = format!("kafka/{}", self.topic);
        let consumer: StreamConsumer<Quiet> = self.config.create_with_context(Quiet)?;
        let consumer = Arc::new(ClosedAside::new(consumer));
        let mut offsets: Offsets = feed.position(&position).await?.unwrap_or_default();
        let mut assigned = 0;
        loop {
            let (started, asking, topic) = (feed.now(), consumer.clone(), self.topic.clone());
            let extents = blocking(move || extents(&asking, &topic)).await?;
            for (&partition, &(first, end)) in &extents {
                let offset = offsets.entry(partition).or_insert(first);
                if !(first..=end).contains(offset) {
                    let problem =
                        "Messages expired from its topic before the edge read them, or the topic was made anew.";
                    feed.set_problem(Problem::InputSkipped, Some(problem.into()));
                    (*offset, assigned) = (first, 0);
                }
            }
            if assigned != extents.len() {
                let mut partitions = TopicPartitionList::new();
                for partition in extents.keys() {
                    partitions.add_partition_offset(&self.topic, *partition, Offset::Offset(offsets[partition]))?;
                }
                consumer.assign(&partitions)?;
                assigned = extents.len();
            }

            let ends: Offsets = extents.into_iter().map(|(partition, (_, end))| (partition, end)).collect();
            if is_behind(&offsets, &ends) {
                let sort = self.read_round(feed, &consumer, &ends, &mut offsets).await?;
                sort.finish(Delivery::empty(feed.contract()).at(&position, &offsets)?).await?;
            }
            feed.caught_up(started).await?;
            tokio::time::sleep(POLL).await;
        }
    }

    async fn read_round(
        &self,
        feed: &Arc<Feed>,
        consumer: &StreamConsumer<Quiet>,
        ends: &Offsets,
        offsets: &mut Offsets,
    ) -> anyhow::Result<ExternalSort> {
        let (mut sort, mut order) = (ExternalSort::with_changes(feed), CommitOrder::default());
        while is_behind(offsets, ends) && !sort.has_enough() {
            let mut heard_at = Instant::now();
            let (mut messages, mut bytes, mut look_at) = (Vec::new(), 0, Instant::now() + BETWEEN_LOOKS);
            while bytes < PART_BYTES && is_behind(offsets, ends) {
                if let Ok(message) = timeout_at(look_at, receive(consumer)).await {
                    let message = message?.detach();
                    offsets.insert(message.partition(), message.offset() + 1);
                    bytes += message.payload().map_or(0, <[u8]>::len) + 256;
                    messages.push(message);
                    heard_at = Instant::now();
                }
                if Instant::now() >= look_at {
                    pass_markers(consumer, offsets)?;
                    ensure!(heard_at.elapsed() < 6 * REQUEST_TIMEOUT, "its messages have stopped coming");
                    look_at = Instant::now() + BETWEEN_LOOKS;
                }
            }
            pass_markers(consumer, offsets)?;
            let bodies = Vec::from_iter(messages.iter().map(Body::of).filter(|body| body.matters_to(feed.contract())));
            let (schemas, reading) = (self.registry.schemas_for(&bodies).await?, feed.clone());
            let parts;
            (parts, order) = blocking(move || {
                let reader = MessageReader::new(&reading, &schemas);
                let parts = messages.iter().map(|message| {
                    let input = format!("partition {}, offset {}", message.partition(), message.offset());
                    let (mut part, timing) = reader.read(&input, Body::of(message));
                    order.place(message, timing, &mut part.tags);
                    part
                });
                (parts.collect(), order)
            })
            .await;
            sort.add(Delivery::join(feed.contract(), parts)?).await?;
        }
        Ok(sort)
    }

    fn name(&self) -> String {
        format!("topic `{}` of Kafka at {}", self.topic, self.servers)
    }
}

#[async_trait]
impl Source for Kafka {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        self.consume(feed).await.with_context(|| self.name())
    }
}

fn is_behind(offsets: &Offsets, ends: &Offsets) -> bool {
    ends.iter().any(|(partition, end)| offsets.get(partition) < Some(end))
}

/// Transaction markers and aborted messages are never handed over, but the consumer's position passes their offsets.
fn pass_markers(consumer: &StreamConsumer<Quiet>, offsets: &mut Offsets) -> anyhow::Result<()> {
    for entry in consumer.position()?.elements() {
        let offset = offsets.entry(entry.partition()).or_default();
        *offset = entry.offset().to_raw().unwrap_or(0).max(*offset);
    }
    Ok(())
}

/// Each partition's first offset, and the one after its last.
fn extents(consumer: &StreamConsumer<Quiet>, topic: &str) -> anyhow::Result<BTreeMap<i32, (i64, i64)>> {
    let metadata = consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    let partitions: Vec<_> =
        metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|partition| partition.id()).collect();
    ensure!(!partitions.is_empty(), "there is no such topic, or the edge may not read it");
    // One request for all partitions, since each request waits behind a fetch.
    let offsets_at = |end: Offset| {
        let mut asked = TopicPartitionList::new();
        partitions.iter().try_for_each(|id| asked.add_partition_offset(topic, *id, end))?;
        let found = consumer.offsets_for_times(asked, REQUEST_TIMEOUT)?;
        let offsets = found.elements().into_iter().map(|entry| {
            entry.error()?;
            let Offset::Offset(offset) = entry.offset() else {
                bail!("partition {} has no offsets", entry.partition())
            };
            Ok((entry.partition(), offset))
        });
        offsets.collect::<anyhow::Result<Offsets>>()
    };
    let (firsts, ends) = (offsets_at(Offset::Beginning)?, offsets_at(Offset::End)?);
    Ok(firsts.into_iter().zip(ends.into_values()).map(|((id, first), end)| (id, (first, end))).collect())
}
