//! The agency's own Kafka topic. Offsets are kept with the rows, so it joins no group and commits nothing.
//!
//! It is read in rounds, each up to where the partitions ended when the round began. A round is sorted as a whole, so
//! a backlog in one partition is not made late by another's.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use citypro_broker::blocking;
use citypro_broker::kafka::{ClosedAside, Quiet, receive};
use citypro_formats::AvroDatums;
use citypro_model::Contract;
use citypro_model::source;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use reqwest::{StatusCode, Url};
use tokio::time::{Instant, timeout_at};

use super::Source;
use super::web::{read_body, web_client};
use crate::delivery::{Delivery, row_id};
use crate::feed::{Feed, Problem};
use crate::settings::reveal;
use crate::sweep::Sweep;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
const PART_BYTES: usize = 1 << 20;

/// By partition.
type Offsets = BTreeMap<i32, i64>;
/// By the registry's id. One that it does not have, or that cannot be read, holds the reason.
type Schemas = HashMap<u32, Arc<Result<AvroDatums, String>>>;

pub struct Kafka {
    servers: String,
    topic: String,
    config: ClientConfig,
    registry: Option<Url>,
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
        let registry = settings.schema_registry.as_ref().map(|url| anyhow::Ok(Url::parse(&reveal(url, folder)?)?));
        let registry = registry.transpose().context("`schema_registry`")?;
        Ok(Self { servers: settings.servers.clone(), topic: settings.topic.clone(), config, registry })
    }

    async fn consume(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let position = format!("kafka/{}", self.topic);
        let consumer: StreamConsumer<Quiet> = self.config.create_with_context(Quiet)?;
        let consumer = Arc::new(ClosedAside::new(consumer));
        let mut offsets: Offsets = feed.position(&position).await?.unwrap_or_default();
        let (mut assigned, mut schemas) = (0, Schemas::new());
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
                let sweep = self.read_round(feed, &consumer, &ends, &mut offsets, &mut schemas).await?;
                sweep.finish(Delivery::empty(feed.contract()).at(&position, &offsets)?).await?;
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
        schemas: &mut Schemas,
    ) -> anyhow::Result<Sweep> {
        let mut sweep = Sweep::new(feed);
        while is_behind(offsets, ends) && !sweep.has_enough() {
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
            let mut framed = Vec::new();
            for message in messages {
                framed.push((self.schema_of(&message, schemas).await?, message));
            }
            let reading = feed.clone();
            let read_all =
                move || framed.iter().map(|(schema, message)| read(message, schema.as_deref(), &reading)).collect();
            sweep.add(Delivery::join(feed.contract(), blocking(read_all).await)?).await?;
        }
        Ok(sweep)
    }

    /// Confluent's frame is a zero byte and the schema's id.
    async fn schema_of(
        &self,
        message: &OwnedMessage,
        schemas: &mut Schemas,
    ) -> anyhow::Result<Option<Arc<Result<AvroDatums, String>>>> {
        let Some(&[0, a, b, c, d, ..]) = message.payload() else { return Ok(None) };
        let id = u32::from_be_bytes([a, b, c, d]);
        if let Some(known) = schemas.get(&id) {
            return Ok(Some(known.clone()));
        }
        let registry =
            self.registry.as_ref().context("its messages are Confluent-framed, so it needs `schema_registry`")?;
        let url = format!("{}/schemas/ids/{id}", registry.as_str().trim_end_matches('/'));
        let response = web_client(registry)?
            .get(url)
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .context("the schema registry")?;
        let schema = match response.status() {
            StatusCode::NOT_FOUND => Err(format!("the registry has no schema {id}")),
            StatusCode::OK => {
                let reply: serde_json::Value =
                    serde_json::from_slice(&read_body(response).await?).context("the schema registry")?;
                AvroDatums::new(reply["schema"].as_str().unwrap_or_default())
                    .map_err(|cause| format!("schema {id}: {cause}"))
            }
            other => bail!("the schema registry answered {other}"),
        };
        Ok(Some(schemas.entry(id).or_insert(Arc::new(schema)).clone()))
    }
}

#[async_trait]
impl Source for Kafka {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        self.consume(feed).await.with_context(|| format!("topic `{}` of Kafka at {}", self.topic, self.servers))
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

fn read(message: &OwnedMessage, schema: Option<&Result<AvroDatums, String>>, feed: &Feed) -> Delivery {
    let (contract, payload) = (feed.contract(), message.payload().unwrap_or_default());
    let input = format!("partition {}, offset {}", message.partition(), message.offset());
    let json = schema.map(|schema| schema.as_ref()?.to_json(&payload[5..]).map_err(|cause| cause.to_string()));
    let payload_hash = blake3::hash(payload);
    let mut delivery = match json {
        None => Delivery::read_message(contract, &input, payload, feed.previous_time()),
        Some(Ok(json)) => {
            // Avro's text is UTF-8, whatever the topic's other messages are in.
            let in_utf8 = contract.encoding.is_some().then(|| Contract { encoding: None, ..contract.clone() });
            Delivery::read_message(in_utf8.as_ref().unwrap_or(contract), &input, json.as_bytes(), feed.previous_time())
        }
        Some(Err(reason)) => Delivery::unreadable(contract, &input, payload, reason),
    };
    for (index, tag) in delivery.tags.iter_mut().enumerate() {
        tag.id = Some(row_id(&[input.as_bytes(), &(index as u64).to_le_bytes(), payload_hash.as_bytes()]));
    }
    delivery
}
