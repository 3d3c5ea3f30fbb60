//! Stands between a broker and its consumer, and lets through only what its signer was entitled to say.
//!
//! The broker's own access control is not relied on. What is rejected is counted and passed over, so it blocks nothing.
//! Only a message of a later format is waited at, and only if its signer is one that the whole topic rests on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use citypro_model::trust::Keyring;
use citypro_telemetry::Sample;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use crate::signing::{self, BadSignature};
use crate::{Broker, BrokerError, Cause, Envelope, Message, Subscriber, Subscription, Topic, WireError, results};

/// The longest that a revocation goes unnoticed.
const KEYRING_LIFE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    Unsigned,
    Altered,
    UnknownKey,
    Revoked,
    NotTheOwner,
    Malformed,
    /// Of a later format, from someone who must not be able to hold up the topic.
    NewerFormat,
    /// Of a later format, from the feed's own agency or from a worker. Passing over it would lose it for good.
    AwaitsUpgrade,
    /// Found by the consumer, from its own positions. An honest edge does this too, when an acknowledgement is lost.
    Replayed,
}

impl Rejection {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unsigned => "unsigned",
            Self::Altered => "altered",
            Self::UnknownKey => "unknown_key",
            Self::Revoked => "revoked",
            Self::NotTheOwner => "not_the_owner",
            Self::Malformed => "malformed",
            Self::NewerFormat | Self::AwaitsUpgrade => "newer_format",
            Self::Replayed => "replayed",
        }
    }
}

/// The message inside a signed one that stands at `offset` of `topic`.
pub fn verify(keyring: &Keyring, topic: &Topic, offset: u64, signed: &Bytes) -> Result<Bytes, Rejection> {
    let (key, message) = signing::open(&topic.to_string(), signed).map_err(|fault| match fault {
        BadSignature::Unsigned => Rejection::Unsigned,
        BadSignature::Altered => Rejection::Altered,
        BadSignature::NewerFormat => Rejection::NewerFormat,
    })?;
    let signer = keyring.signers.get(&key).ok_or(Rejection::UnknownKey)?;
    if signer.cut_offs.as_ref().is_some_and(|cut_offs| offset >= cut_offs.get(&topic.to_string()).copied().unwrap_or(0))
    {
        return Err(Rejection::Revoked);
    }
    let unreadable = |error, is_awaited| match error {
        WireError::NewerFormat(_) if is_awaited => Rejection::AwaitsUpgrade,
        WireError::NewerFormat(_) => Rejection::NewerFormat,
        WireError::Malformed(_) => Rejection::Malformed,
    };
    let is_own = match topic {
        Topic::Feed(feed) => {
            let is_owner = signer.agency.is_some() && keyring.feed_owners.get(feed) == signer.agency.as_ref();
            let stamp = Envelope::stamp_of(&message).map_err(|error| unreadable(error, is_owner))?;
            is_owner && signer.edge == Some(stamp.edge)
        }
        Topic::Alerts => {
            let unreadable = |error| unreadable(error, signer.edge.is_none());
            let results = results::decode(&message).map_err(unreadable)?;
            let progress = results::decode_progress(&message).map_err(unreadable)?;
            let mut rules = results.iter().map(|result| &result.rule).chain(progress.iter().flat_map(|own| &own.rules));
            rules.all(|rule| keyring.rule_hosts.get(rule) == Some(&signer.edge))
        }
    };
    if is_own { Ok(message) } else { Err(Rejection::NotTheOwner) }
}

/// Given the revision that is held, it gives a newer keyring if there is one.
type KeyringSource = Box<dyn Fn(Option<i64>) -> BoxFuture<'static, Result<Option<Keyring>, Cause>> + Send + Sync>;

#[derive(Clone)]
pub struct SignatureVerifier(Arc<Shared>);

struct Shared {
    broker: Arc<dyn Broker>,
    source: KeyringSource,
    keyring: Mutex<Option<(Instant, Arc<Keyring>)>>,
    rejected: Mutex<BTreeMap<(String, Rejection), u64>>,
}

impl SignatureVerifier {
    pub fn new<F, E>(broker: Arc<dyn Broker>, changed_since: impl Fn(Option<i64>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Keyring>, E>> + Send + 'static,
        E: Into<Cause> + 'static,
    {
        let source: KeyringSource = Box::new(move |known| changed_since(known).map_err(Into::into).boxed());
        Self(Arc::new(Shared { broker, source, keyring: Mutex::default(), rejected: Mutex::default() }))
    }

    /// The outer error is that it cannot be judged yet.
    async fn check(&self, topic: &Topic, offset: u64, signed: &Bytes) -> Result<Result<Bytes, Rejection>, BrokerError> {
        let verdict = match verify(&*self.keyring(KEYRING_LIFE).await?, topic, offset, signed) {
            // The key, the feed or the rule may be newer than the keyring.
            Err(Rejection::UnknownKey | Rejection::NotTheOwner | Rejection::NewerFormat) => {
                verify(&*self.keyring(Duration::ZERO).await?, topic, offset, signed)
            }
            verdict => verdict,
        };
        match verdict {
            Err(Rejection::AwaitsUpgrade) => Err(BrokerError::NewerMessage { topic: topic.clone(), offset }),
            verdict => Ok(verdict),
        }
    }

    /// As `subscribe`, for a second reader of the same messages, which must not count a rejection again.
    pub async fn read_ahead(&self, topic: &Topic, offset: u64) -> Result<Subscription, BrokerError> {
        self.filter(topic, offset, false).await
    }

    async fn filter(&self, topic: &Topic, offset: u64, counts: bool) -> Result<Subscription, BrokerError> {
        let messages = self.0.broker.subscribe(topic, offset).await?;
        let verifier = self.clone();
        let topic = topic.clone();
        let passed = messages.try_filter_map(move |message| {
            let verifier = verifier.clone();
            let topic = topic.clone();
            async move {
                let verdict = verifier.check(&topic, message.offset, &message.payload).await?;
                if counts && let Err(rejection) = verdict {
                    verifier.count(&topic, rejection);
                }
                Ok(verdict.ok().map(|payload| Message { payload, ..message }))
            }
        });
        Ok(passed.boxed())
    }

    pub fn count(&self, topic: &Topic, rejection: Rejection) {
        let mut rejected = self.0.rejected.lock().unwrap_or_else(PoisonError::into_inner);
        let count = rejected.entry((topic.to_string(), rejection)).or_default();
        *count += 1;
        if count.is_power_of_two() && rejection != Rejection::Replayed {
            tracing::warn!("rejected a message on {topic} as {}; that makes {count}", rejection.name());
        }
    }

    pub fn metrics(&self, consumer: &str) -> Vec<Sample> {
        let rejected = self.0.rejected.lock().unwrap_or_else(PoisonError::into_inner);
        let samples = rejected.iter().map(|((topic, rejection), count)| {
            let sample = Sample::new("citypro_rejected_messages_total", "Messages that a consumer passed over", *count);
            sample.label("consumer", consumer).label("topic", topic).label("reason", rejection.name())
        });
        samples.collect()
    }

    pub async fn keyring(&self, oldest: Duration) -> Result<Arc<Keyring>, BrokerError> {
        let held = || self.0.keyring.lock().unwrap_or_else(PoisonError::into_inner);
        let (asked_at, known) = (Instant::now(), held().clone());
        if let Some((_, keyring)) = known.as_ref().filter(|(read_at, _)| read_at.elapsed() < oldest) {
            return Ok(keyring.clone());
        }
        let changed = (self.0.source)(known.as_ref().map(|(_, keyring)| keyring.revision)).await;
        let keyring = changed
            .map_err(BrokerError::Keyring)?
            .map(Arc::new)
            .or(known.map(|(_, keyring)| keyring))
            .unwrap_or_default();
        *held() = Some((asked_at, keyring.clone()));
        Ok(keyring)
    }
}

#[async_trait]
impl Subscriber for SignatureVerifier {
    async fn subscribe(&self, topic: &Topic, offset: u64) -> Result<Subscription, BrokerError> {
        self.filter(topic, offset, true).await
    }
}
