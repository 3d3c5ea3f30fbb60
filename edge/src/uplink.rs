//! Signs all that an enrolled edge sends, and replaces its key when the core says so.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::{BrokerError, Publisher, Topic, signing};
use citypro_crypto::keys::SigningKey;
use citypro_model::link::{Heartbeat, HeartbeatReply, LinkRoute};
use citypro_model::question::{Poll, PollReply};
use citypro_model::time;
use citypro_model::trust::{LinkReply, LinkRequest};
use citypro_runtime::blocking;
use tokio::sync::watch;

use crate::credentials::{Credentials, ask};
use crate::link::CoreLink;
use crate::transport::{LinkError, Transport};

/// Past this, a silent core holds nothing up, since alerts can reach the cluster without it.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// A broker would take a revoked edge's rows and every consumer would drop them, so they must stay in the cache.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    /// The key may have been revoked while the edge was stopped.
    Unasked,
    Assumed,
    Refused,
}

pub struct Uplink {
    core: Arc<dyn Transport>,
    /// With none, rows and alerts go through the core.
    broker: Option<Arc<dyn Publisher>>,
    held: Mutex<(Credentials, SigningKey)>,
    trust: watch::Sender<Trust>,
}

impl Uplink {
    pub fn new(
        credentials: Credentials,
        core: Arc<dyn Transport>,
        broker: Option<Arc<dyn Publisher>>,
    ) -> anyhow::Result<Self> {
        let key = SigningKey::from_secret(&credentials.key)?;
        // What goes through the core is refused there and then.
        let trust = watch::Sender::new(if broker.is_some() { Trust::Unasked } else { Trust::Assumed });
        Ok(Self { core, broker, held: Mutex::new((credentials, key)), trust })
    }

    async fn is_refused(&self) -> bool {
        let mut trust = self.trust.subscribe();
        let answer = trust.wait_for(|trust| *trust != Trust::Unasked);
        if tokio::time::timeout(FIRST_ANSWER_TIMEOUT, answer).await.is_err() {
            self.go_on_without_answer();
        }
        *self.trust.borrow() == Trust::Refused
    }

    fn go_on_without_answer(&self) {
        self.trust.send_modify(|trust| {
            if *trust == Trust::Unasked {
                *trust = Trust::Assumed;
            }
        });
    }

    fn held(&self) -> (Credentials, SigningKey) {
        self.held.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// An edge is enrolled again by another process, which leaves the new key in its folder.
    async fn take_new_enrolment(&self) -> anyhow::Result<bool> {
        let (held, _) = self.held();
        let Some(new) = blocking(move || held.enrolled_since()).await? else { return Ok(false) };
        let key = SigningKey::from_secret(&new.key)?;
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = (new, key);
        Ok(true)
    }

    async fn hold(&self, credentials: Credentials) -> anyhow::Result<()> {
        let key = SigningKey::from_secret(&credentials.key)?;
        let saved = blocking(move || credentials.save().map(|()| credentials)).await?;
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = (saved, key);
        Ok(())
    }
}

#[async_trait]
impl CoreLink for Uplink {
    async fn heartbeat(&self, heartbeat: Heartbeat) -> anyhow::Result<HeartbeatReply> {
        if *self.trust.borrow() == Trust::Refused && self.take_new_enrolment().await? {
            tracing::info!("the edge has been enrolled again, and goes on with its new key");
        }
        let (mut credentials, key) = self.held();
        let next_key = credentials.next_key.as_deref().map(SigningKey::from_secret).transpose()?;
        let request = LinkRequest { sent_at: time::now(), next_key: next_key.map(|key| key.public()), heartbeat };
        let answer = ask(&*self.core, LinkRoute::Heartbeat, &request, &key, &credentials.core_key).await;
        match answer.as_ref().map_err(anyhow::Error::downcast_ref) {
            Ok(_) => self.trust.send_modify(|trust| *trust = Trust::Assumed),
            Err(Some(LinkError::NotTrusted(_))) => self.trust.send_modify(|trust| *trust = Trust::Refused),
            Err(_) => self.go_on_without_answer(),
        }
        let LinkReply { must_rotate, reply } = answer?;
        if let Some(key) = credentials.next_key.take() {
            credentials.key = key;
            self.hold(credentials).await?;
        } else if must_rotate {
            credentials.next_key = Some(SigningKey::generate()?.secret());
            self.hold(credentials).await?;
        }
        Ok(reply)
    }

    async fn poll(&self, poll: Poll) -> anyhow::Result<PollReply> {
        let (credentials, key) = self.held();
        ask(&*self.core, LinkRoute::Questions, &poll, &key, &credentials.core_key).await
    }

    async fn answer(&self, part: Bytes) -> anyhow::Result<()> {
        let signed = signing::sign(&self.held().1, &LinkRoute::Answers.to_string(), &part);
        Ok(self.core.post(&LinkRoute::Answers, signed).await.map(drop)?)
    }
}

#[async_trait]
impl Publisher for Uplink {
    fn is_kafka(&self) -> bool {
        self.broker.as_ref().is_some_and(|broker| broker.is_kafka())
    }

    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        if self.is_refused().await {
            return Err(BrokerError::Refused("the core does not trust this edge's key".into()));
        }
        let signed = signing::sign(&self.held().1, &topic.to_string(), &payload);
        let route = match (&self.broker, topic) {
            (Some(broker), _) => return broker.publish(topic, signed).await,
            (None, Topic::Feed(name)) => LinkRoute::Feed(name.clone()),
            (None, Topic::Alerts) => LinkRoute::Alerts,
        };
        self.core.post(&route, signed).await.map(drop).map_err(BrokerError::from)
    }
}
