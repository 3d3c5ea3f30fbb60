//! The log between tiers: envelopes, Kafka and the embedded log.
//!
//! Delivery is at least once and in order within a topic. Consumers keep their own positions, beside whatever they
//! made from the messages, and drop repeats by sequence number or by result id.

pub mod answers;
pub mod embedded;
pub mod envelope;
mod error;
pub mod fair_queue;
mod frame;
pub mod kafka;
pub mod results;
pub mod rows;
pub mod signing;
pub mod verification;

use std::fmt;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

pub use crate::embedded::EmbeddedBroker;
pub use crate::envelope::Envelope;
pub use crate::error::{BrokerError, Cause, back_off};
pub use crate::frame::WireError;
pub use crate::kafka::KafkaBroker;

/// Leaves room for Kafka's own framing under its default limit of 1 MB.
pub const MAX_MESSAGE_BYTES: usize = 900_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    Feed(String),
    /// Results have a topic of their own, so that a backlog of rows never delays them.
    Alerts,
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Feed(name) => write!(f, "citypro.feed.{name}"),
            Self::Alerts => f.write_str("citypro.alerts"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    /// Offsets rise, but may skip.
    pub offset: u64,
    pub payload: Bytes,
    /// By Kafka's clock. The embedded log knows it only of the latest messages that this process has appended.
    pub published_at: Option<SystemTime>,
}

impl Message {
    /// How long ago it was published. It is zero if the broker's clock is ahead of this machine's.
    pub fn age(&self) -> Option<Duration> {
        self.published_at.map(|published_at| published_at.elapsed().unwrap_or_default())
    }
}

/// How long Kafka keeps a topic's messages by itself, whether or not they have been read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub wanted: Duration,
    /// The city may have set its Kafka to keep them longer. That stands, up to this.
    pub limit: Option<Duration>,
    /// The age at which [`Broker::expire`] is to remove them, if that is sooner.
    pub expired_at: Option<Duration>,
}

/// Never ends: at the head of its topic it waits.
pub type Subscription = BoxStream<'static, Result<Message, BrokerError>>;

#[async_trait]
pub trait Publisher: Send + Sync {
    /// Returns once the message is durable. After an error it may or may not have been kept.
    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError>;

    fn is_kafka(&self) -> bool {
        false
    }
}

#[async_trait]
pub trait Subscriber: Send + Sync {
    /// Reads from `offset`, or from the earliest message still held if that one is gone.
    async fn subscribe(&self, topic: &Topic, offset: u64) -> Result<Subscription, BrokerError>;
}

#[async_trait]
pub trait Broker: Publisher + Subscriber {
    /// The offset after the topic's last message.
    async fn end(&self, topic: &Topic) -> Result<u64, BrokerError>;

    /// Removes the messages that are older than `age` and lie before the offset `before`.
    async fn expire(&self, topic: &Topic, age: Duration, before: u64) -> Result<(), BrokerError>;

    /// The embedded log has no such setting, and removes only what [`Self::expire`] tells it to.
    async fn set_retention(&self, _: &Topic, _: Retention) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Keeps offsets below `offset` out of use, so that a log which has lost its tail gives a reader who stands there
    /// all that comes next. Kafka cannot, and sends such a reader to its earliest message.
    async fn skip_to(&self, _: &Topic, _offset: u64) -> Result<(), BrokerError> {
        Ok(())
    }
}
