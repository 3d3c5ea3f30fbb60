//! Checks who has signed each request, and answers it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use citypro_broker::signing::{self, BadSignature};
use citypro_broker::verification::{self, Rejection};
use citypro_broker::{Topic, answers};
use citypro_crypto::keys::SigningKey;
use citypro_model::link::{LINK_FORMAT, LinkRoute, UnknownRoute};
use citypro_model::question::{Poll, PollReply};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_model::trust::{LinkReply, LinkRequest};
use citypro_runtime::blocking;
use citypro_store::Store;
use serde::Deserialize;

use super::heartbeats::Heartbeats;
use crate::db;
use crate::error::{Error, Result};
use crate::federation::Federation;
use crate::peers::PASSED_ON;
use crate::registry::{REVOKED, Registry, edges};
use crate::topics::Topics;

/// A heartbeat from further off than this may be a recording.
const CLOCK_TOLERANCE: i64 = 600 * MICROS_PER_SECOND;

fn check_clock(sent_at: i64) -> Result<()> {
    if sent_at.abs_diff(time::now()) > CLOCK_TOLERANCE.cast_unsigned() {
        return Err(Error::invalid("the edge's clock is over 10 minutes from the core's clock; set it right"));
    }
    Ok(())
}

fn newer_edge() -> Error {
    Error::invalid("this edge is of a newer CityPro than the core; upgrade the core first")
}

/// It reads nothing else, since a later heartbeat may have any shape.
fn check_format(request: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        heartbeat: Head,
    }
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let Request { heartbeat } = serde_json::from_slice(request).map_err(Error::invalid)?;
    if heartbeat.format > LINK_FORMAT { Err(newer_edge()) } else { Ok(()) }
}

pub struct Link {
    store: Store,
    key: SigningKey,
    topics: Arc<Topics>,
    registry: Arc<Registry>,
    federation: Arc<Federation>,
    heartbeats: Heartbeats,
}

impl Link {
    pub fn new(
        store: Store,
        key: SigningKey,
        topics: Arc<Topics>,
        registry: Arc<Registry>,
        federation: Arc<Federation>,
        heartbeats: Heartbeats,
    ) -> Self {
        Self { store, key, topics, registry, federation, heartbeats }
    }

    pub async fn answer(&self, route: &str, request: Bytes) -> Result<Bytes> {
        match route.parse() {
            Ok(LinkRoute::Feed(feed)) => return self.pass_on(&Topic::Feed(feed), request).await,
            Ok(LinkRoute::Alerts) => return self.pass_on(&Topic::Alerts, request).await,
            _ => {}
        }
        let (route, is_passed_on) = route.strip_prefix(PASSED_ON).map_or((route, false), |route| (route, true));
        let (key, body) = signing::open(route, &request).map_err(|fault| match fault {
            BadSignature::NewerFormat => newer_edge(),
            _ => Error::NotSignedIn("an edge's request must be signed"),
        })?;
        let reply = match route.parse() {
            Ok(LinkRoute::Enroll) => {
                let enrolment = serde_json::from_slice(&body).map_err(Error::invalid)?;
                serde_json::to_vec(&edges::enrol(&self.registry, &enrolment, &key).await?)?
            }
            Ok(LinkRoute::Identity) => serde_json::to_vec(&self.edge_with_key(&key).await?)?,
            Ok(LinkRoute::Approved) => {
                let edge = self.edge_with_key(&key).await?;
                serde_json::to_vec(
                    &db::feed_edges::approved_contracts(&mut *self.store.reader().await?, &edge, false).await?,
                )?
            }
            Ok(LinkRoute::Heartbeat) => serde_json::to_vec(&self.signed_heartbeat(&key, &body).await?)?,
            Ok(LinkRoute::Questions) => {
                let others = self.federation.peers.other_cores().await?;
                tokio::select! {
                    own = self.questions_for(&key, &body, &others) => serde_json::to_vec(&own?)?,
                    // It is signed already, by the identity that they share.
                    Some(reply) = self.federation.peers.pass_to(&others, route, &request), if !is_passed_on => return Ok(reply),
                    () = self.federation.peers.cores_change(&others) => serde_json::to_vec(&PollReply::default())?,
                }
            }
            Ok(LinkRoute::Answers) => {
                let taken = match self.take_answer(&key, body).await? {
                    false if !is_passed_on => {
                        self.federation
                            .peers
                            .pass_to(&self.federation.peers.other_cores().await?, route, &request)
                            .await
                    }
                    is_awaited => is_awaited.then(Bytes::new),
                };
                return taken.ok_or_else(|| Error::NotFound("nobody waits for this answer".into()));
            }
            Ok(LinkRoute::Feed(_) | LinkRoute::Alerts) | Err(_) => {
                return Err(Error::NotFound(UnknownRoute(route.into()).to_string()));
            }
        };
        Ok(signing::sign(&self.key, &signing::reply_to(&request), &reply))
    }

    async fn edge_with_key(&self, key: &str) -> Result<String> {
        let keyring = self.topics.verifier.keyring(Duration::ZERO).await?;
        let signer = keyring.signers.get(key).filter(|signer| signer.cut_offs.is_none());
        signer.and_then(|signer| signer.edge.clone()).ok_or(REVOKED)
    }

    async fn questions_for(&self, key: &str, body: &[u8], other_cores: &[String]) -> Result<PollReply> {
        let (edge, poll): (_, Poll) =
            (self.edge_with_key(key).await?, serde_json::from_slice(body).map_err(Error::invalid)?);
        check_clock(poll.sent_at)?;
        let reply =
            self.topics.stop.run_until_cancelled(self.federation.exchange.poll(&edge, &poll, other_cores)).await;
        // It may have been revoked while it waited.
        self.edge_with_key(key).await?;
        reply.ok_or_else(|| Error::Unavailable("the core is stopping".into()))
    }

    /// False if no query here waits for it.
    async fn take_answer(&self, key: &str, body: Bytes) -> Result<bool> {
        let edge = self.edge_with_key(key).await?;
        let part = blocking(move || answers::decode(&body)).await.map_err(Error::invalid)?;
        Ok(self.federation.exchange.deliver(&edge, part).await)
    }

    async fn signed_heartbeat(&self, key: &str, body: &[u8]) -> Result<LinkReply> {
        let keyring = self.topics.verifier.keyring(Duration::ZERO).await?;
        let edge = keyring.signers.get(key).and_then(|signer| signer.edge.as_ref()).ok_or(REVOKED)?;
        check_format(body)?;
        let LinkRequest { sent_at, next_key, heartbeat } = serde_json::from_slice(body).map_err(Error::invalid)?;
        if heartbeat.edge != *edge {
            return Err(Error::Forbidden(format!("the key is that of edge `{edge}`, not {:?}", heartbeat.edge)));
        }
        check_clock(sent_at)?;
        let must_rotate = edges::tend_keys(&self.registry, edge, key, next_key.as_deref()).await?;
        Ok(LinkReply { must_rotate, reply: self.heartbeats.answer(heartbeat).await? })
    }

    /// Consumers judge each message again. Judging it here too tells its edge, which then keeps its rows.
    async fn pass_on(&self, topic: &Topic, signed: Bytes) -> Result<Bytes> {
        let keyring = self.topics.verifier.keyring(Duration::ZERO).await?;
        // Anyone can name a topic here, so only those that exist are counted.
        let is_known = |topic: &&Topic| !matches!(topic, Topic::Feed(feed) if !keyring.feed_owners.contains_key(feed));
        let count = |rejection: &Rejection| {
            Some(topic).filter(is_known).into_iter().for_each(|topic| self.topics.verifier.count(topic, *rejection))
        };
        match verification::verify(&keyring, topic, u64::MAX, &signed).inspect_err(count) {
            Ok(_) => {}
            Err(Rejection::NewerFormat | Rejection::AwaitsUpgrade) => return Err(newer_edge()),
            // Results that will never be taken are dropped, since refusing them would block those behind them.
            Err(Rejection::NotTheOwner | Rejection::Malformed) if *topic == Topic::Alerts => return Ok(Bytes::new()),
            Err(Rejection::NotTheOwner | Rejection::Malformed) => {
                return Err(Error::Forbidden(format!("this edge may not send this on {topic}")));
            }
            Err(_) => return Err(REVOKED),
        }
        self.topics.broker.publish(topic, signed).await.map(|()| Bytes::new()).map_err(|error| {
            tracing::warn!("cannot pass on an edge's message: {error}");
            Error::Unavailable("the core cannot reach its broker".into())
        })
    }
}
