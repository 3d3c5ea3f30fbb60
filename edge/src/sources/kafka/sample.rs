//! A topic's latest messages, for inferring a contract. As the source does, it joins no group and commits nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use citypro_broker::kafka::{ClosedAside, Quiet, receive};
use citypro_runtime::blocking;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::time::{Instant, timeout};

use super::message::{Body, Opened, Wrapped, json_line};
use super::{BETWEEN_LOOKS, Kafka, Offsets, extents, is_behind, pass_markers};
use crate::sample::{Sampled, join_messages};

const SAMPLE_MESSAGES: usize = 2000;
const SAMPLE_BYTES: usize = 64 << 20;

impl Kafka {
    pub async fn sample(&self, wait: Duration) -> anyhow::Result<Sampled> {
        let sampling = async { self.sample_of(&self.latest_messages(wait).await?, wait).await };
        sampling.await.with_context(|| self.name())
    }

    /// Waits for new ones only if there are none.
    async fn latest_messages(&self, wait: Duration) -> anyhow::Result<Vec<OwnedMessage>> {
        let consumer: StreamConsumer<Quiet> = self.config.create_with_context(Quiet)?;
        let consumer = Arc::new(ClosedAside::new(consumer));
        let (asking, topic) = (consumer.clone(), self.topic.clone());
        let extents = blocking(move || extents(&asking, &topic)).await?;
        let share = SAMPLE_MESSAGES.div_ceil(extents.len().max(1)).max(10) as i64;
        let (mut partitions, mut offsets, mut ends) = (TopicPartitionList::new(), Offsets::new(), Offsets::new());
        for (partition, (first, end)) in extents {
            let start = first.max(end - share);
            partitions.add_partition_offset(&self.topic, partition, Offset::Offset(start))?;
            offsets.insert(partition, start);
            ends.insert(partition, end);
        }
        consumer.assign(&partitions)?;
        let (began, mut messages, mut bytes) = (Instant::now(), Vec::new(), 0);
        while (messages.is_empty() || is_behind(&offsets, &ends)) && bytes < SAMPLE_BYTES && began.elapsed() < wait {
            let Ok(message) = timeout(BETWEEN_LOOKS, receive(&consumer)).await else {
                pass_markers(&consumer, &mut offsets)?;
                continue;
            };
            let message = message?.detach();
            offsets.insert(message.partition(), message.offset() + 1);
            bytes += message.payload().map_or(0, <[u8]>::len);
            messages.extend(message.payload().is_some().then_some(message));
        }
        Ok(messages)
    }

    async fn sample_of(&self, messages: &[OwnedMessage], wait: Duration) -> anyhow::Result<Sampled> {
        let schemas = self.registry.look_up(&Vec::from_iter(messages.iter().map(Body::of))).await?;
        let (mut documents, mut changed, mut fault) = (Vec::new(), None, None);
        for message in messages {
            match Opened::new(Body::of(message), &schemas) {
                Ok(Opened { wrapped: Some(Wrapped::Change(change)), .. }) => {
                    documents.extend(change.after.map(|row| format!("[{}]", json_line(&row)).into_bytes()));
                    changed = Some(message);
                }
                Ok(Opened { wrapped: Some(Wrapped::Row(row)), .. }) => documents.push(json_line(&row).into_bytes()),
                Ok(opened) => documents.push(opened.document.into_owned()),
                Err(reason) => fault = Some(reason),
            }
        }
        if let Some(reason) = fault.filter(|_| documents.is_empty()) {
            anyhow::bail!("none of its latest messages can be read: {reason}");
        }
        // Debezium's key is its table's.
        let mut key = Vec::new();
        if let Some(body) = changed.map(Body::key_of) {
            let opened = Opened::new(body, &self.registry.look_up(&[body]).await?);
            if let Ok(Opened { wrapped: Some(Wrapped::Row(columns)), .. }) = opened {
                key.extend(columns.into_keys());
            }
        }
        let name = self.topic.rsplit('.').next().unwrap_or_default().to_owned();
        Ok(Sampled {
            name,
            bytes: join_messages(documents, wait)?,
            key,
            has_revisions: changed.is_some(),
            columns: Vec::new(),
        })
    }
}
