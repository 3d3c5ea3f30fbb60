//! The core's side of its link to edges. Every request is signed by its edge, and every answer by the core.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::post;
use bytes::Bytes;
use citypro_broker::signing::{self, BadSignature};
use citypro_broker::verification::{self, Rejection};
use citypro_broker::{Topic, answers};
use citypro_model::link::{ErasureOrder, FeedReport, Heartbeat, HeartbeatReply, LINK_FORMAT, LinkRoute, UnknownRoute};
use citypro_model::question::{Poll, PollReply};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_model::trust::{LinkReply, LinkRequest};
use citypro_model::{Contract, name};
use citypro_runtime::blocking;
use citypro_store::{assignments, json};
use serde::Deserialize;

use crate::error::{ApiError, ApiResult};
use crate::federation::offers::{self, Whereabouts};
use crate::http::RawBody;
use crate::peers::PASSED_ON;
use crate::registry::edges::REVOKED;
use crate::registry::feeds::{self, adoption};
use crate::registry::{Change, awaited, duplicates, tables};
use crate::{Core, alerts, repository};

/// A heartbeat from further off than this may be a recording.
const CLOCK_TOLERANCE: i64 = 600 * MICROS_PER_SECOND;

pub fn routes() -> Router<Arc<Core>> {
    let answer = async |State(core): State<Arc<Core>>, Path(route): Path<String>, RawBody(body)| {
        core.answer_edge(&route, body).await
    };
    Router::new().route("/{*route}", post(answer))
}

fn check_clock(sent_at: i64) -> ApiResult<()> {
    if sent_at.abs_diff(time::now()) > CLOCK_TOLERANCE.cast_unsigned() {
        return Err(ApiError::invalid("the edge's clock is over 10 minutes from the core's clock; set it right"));
    }
    Ok(())
}

fn newer_edge() -> ApiError {
    ApiError::invalid("this edge is of a newer CityPro than the core; upgrade the core first")
}

/// It reads nothing else, since a later heartbeat may have any shape.
fn check_format(request: &[u8]) -> ApiResult<()> {
    #[derive(Deserialize)]
    struct Request {
        heartbeat: Head,
    }
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let Request { heartbeat } = serde_json::from_slice(request).map_err(ApiError::invalid)?;
    if heartbeat.format > LINK_FORMAT { Err(newer_edge()) } else { Ok(()) }
}

impl Core {
    pub async fn answer_edge(&self, route: &str, request: Bytes) -> ApiResult<Bytes> {
        match route.parse() {
            Ok(LinkRoute::Feed(feed)) => return self.pass_on(&Topic::Feed(feed), request).await,
            Ok(LinkRoute::Alerts) => return self.pass_on(&Topic::Alerts, request).await,
            _ => {}
        }
        let (route, is_passed_on) = route.strip_prefix(PASSED_ON).map_or((route, false), |route| (route, true));
        let (key, body) = signing::open(route, &request).map_err(|fault| match fault {
            BadSignature::NewerFormat => newer_edge(),
            _ => ApiError::NotSignedIn("an edge's request must be signed"),
        })?;
        let reply = match route.parse() {
            Ok(LinkRoute::Enroll) => {
                let enrolment = serde_json::from_slice(&body).map_err(ApiError::invalid)?;
                serde_json::to_vec(&self.enrol(&enrolment, &key).await?)?
            }
            Ok(LinkRoute::Identity) => serde_json::to_vec(&self.edge_with_key(&key).await?)?,
            Ok(LinkRoute::Approved) => {
                let edge = self.edge_with_key(&key).await?;
                serde_json::to_vec(
                    &adoption::awaited_at(&mut *self.store.pool().acquire().await?, &edge, false).await?,
                )?
            }
            Ok(LinkRoute::Heartbeat) => serde_json::to_vec(&self.signed_heartbeat(&key, &body).await?)?,
            Ok(LinkRoute::Questions) => {
                let others = self.other_cores().await?;
                tokio::select! {
                    own = self.questions_for(&key, &body, &others) => serde_json::to_vec(&own?)?,
                    // It is signed already, by the identity that they share.
                    Some(reply) = self.pass_to(&others, route, &request), if !is_passed_on => return Ok(reply),
                    () = self.cores_change(&others) => serde_json::to_vec(&PollReply::default())?,
                }
            }
            Ok(LinkRoute::Answers) => {
                let taken = match self.take_answer(&key, body).await? {
                    false if !is_passed_on => self.pass_to(&self.other_cores().await?, route, &request).await,
                    is_awaited => is_awaited.then(Bytes::new),
                };
                return taken.ok_or_else(|| ApiError::NotFound("nobody waits for this answer".into()));
            }
            Ok(LinkRoute::Feed(_) | LinkRoute::Alerts) | Err(_) => {
                return Err(ApiError::NotFound(UnknownRoute(route.into()).to_string()));
            }
        };
        Ok(signing::sign(&self.key, &signing::reply_to(&request), &reply))
    }

    async fn edge_with_key(&self, key: &str) -> ApiResult<String> {
        let keyring = self.gate.keyring(Duration::ZERO).await?;
        let signer = keyring.signers.get(key).filter(|signer| signer.cut_offs.is_none());
        signer.and_then(|signer| signer.edge.clone()).ok_or(REVOKED)
    }

    async fn questions_for(&self, key: &str, body: &[u8], other_cores: &[String]) -> ApiResult<PollReply> {
        let (edge, poll): (_, Poll) =
            (self.edge_with_key(key).await?, serde_json::from_slice(body).map_err(ApiError::invalid)?);
        check_clock(poll.sent_at)?;
        let reply = self.stop.run_until_cancelled(self.exchange.poll(&edge, &poll, other_cores)).await;
        // It may have been revoked while it waited.
        self.edge_with_key(key).await?;
        reply.ok_or_else(|| ApiError::Unavailable("the core is stopping".into()))
    }

    /// False if no query here waits for it.
    async fn take_answer(&self, key: &str, body: Bytes) -> ApiResult<bool> {
        let edge = self.edge_with_key(key).await?;
        let part = blocking(move || answers::decode(&body)).await.map_err(ApiError::invalid)?;
        Ok(self.exchange.deliver(&edge, part).await)
    }

    async fn signed_heartbeat(&self, key: &str, body: &[u8]) -> ApiResult<LinkReply> {
        let keyring = self.gate.keyring(Duration::ZERO).await?;
        let edge = keyring.signers.get(key).and_then(|signer| signer.edge.as_ref()).ok_or(REVOKED)?;
        check_format(body)?;
        let LinkRequest { sent_at, next_key, heartbeat } = serde_json::from_slice(body).map_err(ApiError::invalid)?;
        if heartbeat.edge != *edge {
            return Err(ApiError::Forbidden(format!("the key is that of edge `{edge}`, not {:?}", heartbeat.edge)));
        }
        check_clock(sent_at)?;
        let must_rotate = self.tend_keys(edge, key, next_key.as_deref()).await?;
        Ok(LinkReply { must_rotate, reply: self.heartbeat(heartbeat).await? })
    }

    async fn heartbeat(&self, heartbeat: Heartbeat) -> ApiResult<HeartbeatReply> {
        if heartbeat.uses_kafka && !self.broker.is_kafka() {
            return Err(ApiError::invalid(
                "the core does not read Kafka; start the edge without --broker, or the core with it",
            ));
        }
        let (edge, pool) = (&heartbeat.edge, self.store.pool());
        let sql = "SELECT feed, contract, adopted, is_withheld, reported_at FROM feed_edges WHERE edge = $1";
        let query = sqlx::query_as::<_, (String, String, Option<String>, i64, Option<i64>)>(sql).bind(edge);
        let mut known = query.fetch_all(pool).await?;
        let (mut taken, mut refused_feeds) = (Vec::new(), BTreeMap::new());
        for report in &heartbeat.feeds {
            let contract = Contract::parse_feed(&report.contract)
                .map_err(|cause| ApiError::invalid(format!("a contract: {cause}")))?;
            let earlier = known.extract_if(.., |(feed, ..)| *feed == contract.feed).next();
            let is_unchanged = earlier.is_some_and(|(_, text, adopted, is_withheld, _)| {
                text == contract.to_toml() && adopted == report.adopted && is_withheld == i64::from(report.is_withheld)
            });
            let offering = async {
                self.check_keys(&report.keys).await?;
                if is_unchanged { Ok(()) } else { self.offer_feed(edge, &contract, report).await }
            };
            match offering.await {
                Ok(()) => taken.push((contract.feed, report)),
                Err(ApiError::Invalid(reason) | ApiError::Conflict(reason)) => {
                    _ = refused_feeds.insert(contract.feed, reason)
                }
                Err(other) => return Err(other),
            }
        }
        for (feed, ..) in known.iter().filter(|(.., reported_at)| reported_at.is_some()) {
            let mut change = Change::begin(self, edge).await?;
            feeds::withdraw(&mut change, edge, feed).await?;
            change.commit().await?;
        }

        let refused_offers = match self.take_offers(&heartbeat).await {
            Err(ApiError::Invalid(reason) | ApiError::Conflict(reason)) => Some(reason),
            other => other.map(|()| None)?,
        };

        if let Some(clock) = taken.iter().filter_map(|(_, report)| report.progress.clock).min() {
            tables::follow_clock(self, edge, clock).await?;
        }
        let untimed =
            taken.iter().filter(|(_, report)| report.progress.watermark.is_none()).map(|(feed, _)| feed.clone());
        let awaited_feeds = awaited::awaited_feeds(&mut *pool.acquire().await?, &Vec::from_iter(untimed)).await?;

        let (mut connection, mut acknowledgements) = (pool.acquire().await?, BTreeMap::new());
        for (feed, report) in taken.iter().filter(|(_, report)| !report.is_withheld) {
            acknowledgements
                .insert(feed.clone(), repository::acknowledge(&mut connection, feed, edge, report.sent).await?);
        }
        let lost_results = alerts::lost_from(&mut connection, edge).await?;
        let approved_contracts = adoption::awaited_at(&mut connection, edge, true).await?;
        drop(connection);
        let mut erasures = Vec::new();
        for (feed, report) in &taken {
            let orders = crate::erasure::orders_for(self, feed, edge, report.progress.accepted).await?;
            let is_done =
                |order: &ErasureOrder| heartbeat.erasures_done.get(feed).is_some_and(|done| done.contains(&order.id));
            erasures.extend(orders.into_iter().filter(|order| !is_done(order)));
        }
        if let Some(found) = heartbeat.erased_rows.as_ref().filter(|found| !found.rows.is_empty()) {
            crate::erasure::take_edges_word(self, edge, found).await?;
        }

        let mut transaction = self.store.write().await?;
        for (feed, FeedReport { progress, .. }) in taken {
            let update =
                sqlx::query("UPDATE feed_edges SET progress = $3, reported_at = $4 WHERE feed = $1 AND edge = $2");
            update
                .bind(feed)
                .bind(edge)
                .bind(json::to_text(progress)?)
                .bind(time::now())
                .execute(&mut *transaction)
                .await?;
        }
        assignments::record_health(&mut transaction, Some(edge), &heartbeat.rules).await?;
        let has_duplicate = match &heartbeat.process {
            Some(process) => duplicates::check_in(&mut transaction, edge, process, self.started_at).await?,
            None => false,
        };
        transaction.commit().await?;
        Ok(HeartbeatReply {
            assignment: assignments::changed_since(&self.store, Some(edge), heartbeat.revision).await?,
            refused_feeds,
            refused_offers,
            awaited_feeds,
            acknowledgements,
            lost_results,
            has_duplicate,
            approved_contracts,
            erasures,
        })
    }

    /// Pseudonyms under one key's name are compared, so every holder must have the same secret.
    async fn check_keys(&self, keys: &BTreeMap<String, String>) -> ApiResult<()> {
        for (key, fingerprint) in keys {
            name::check("a key", key).and(name::check("a fingerprint", fingerprint)).map_err(ApiError::invalid)?;
            if self.store.settle(&format!("fingerprint of key {key}"), fingerprint).await? != *fingerprint {
                return Err(ApiError::Conflict(format!(
                    "the city already has a key `{key}`, with another secret; share that one, or rename this"
                )));
            }
        }
        Ok(())
    }

    async fn agency_of(&self, edge: &str) -> sqlx::Result<String> {
        sqlx::query_scalar("SELECT agency FROM edges WHERE name = $1").bind(edge).fetch_one(self.store.pool()).await
    }

    async fn take_offers(&self, Heartbeat { edge, offers, dataset_keys, .. }: &Heartbeat) -> ApiResult<()> {
        self.check_keys(dataset_keys).await?;
        if offers::is_current(&mut *self.store.pool().acquire().await?, edge, offers).await? {
            return Ok(());
        }
        let at = Whereabouts { agency: self.agency_of(edge).await?, edge: edge.clone() };
        let mut change = Change::begin(self, edge).await?;
        offers::put(change.connection(), edge, &at, offers).await?;
        change.commit().await
    }

    async fn offer_feed(&self, edge: &str, contract: &Contract, report: &FeedReport) -> ApiResult<()> {
        let agency = self.agency_of(edge).await?;
        let adopted = report.adopted.as_deref().map(Contract::parse_feed).transpose().map_err(ApiError::invalid)?;
        let adopted = adopted.as_ref().filter(|adopted| adopted.feed == contract.feed);
        let mut change = Change::begin(self, edge).await?;
        feeds::offer(
            &mut change,
            &agency,
            edge,
            feeds::Offer { in_file: contract, adopted, is_withheld: report.is_withheld },
        )
        .await?;
        change.commit().await
    }

    /// Consumers judge each message again. Judging it here too tells its edge, which then keeps its rows.
    async fn pass_on(&self, topic: &Topic, signed: Bytes) -> ApiResult<Bytes> {
        let keyring = self.gate.keyring(Duration::ZERO).await?;
        // Anyone can name a topic here, so only those that exist are counted.
        let is_known = |topic: &&Topic| !matches!(topic, Topic::Feed(feed) if !keyring.feed_owners.contains_key(feed));
        let count = |rejection: &Rejection| {
            Some(topic).filter(is_known).into_iter().for_each(|topic| self.gate.count(topic, *rejection))
        };
        match verification::verify(&keyring, topic, u64::MAX, &signed).inspect_err(count) {
            Ok(_) => {}
            Err(Rejection::NewerFormat | Rejection::AwaitsUpgrade) => return Err(newer_edge()),
            // Results that will never be taken are dropped, since refusing them would block those behind them.
            Err(Rejection::NotTheOwner | Rejection::Malformed) if *topic == Topic::Alerts => return Ok(Bytes::new()),
            Err(Rejection::NotTheOwner | Rejection::Malformed) => {
                return Err(ApiError::Forbidden(format!("this edge may not send this on {topic}")));
            }
            Err(_) => return Err(REVOKED),
        }
        self.broker.publish(topic, signed).await.map(|()| Bytes::new()).map_err(|error| {
            tracing::warn!("cannot pass on an edge's message: {error}");
            ApiError::Unavailable("the core cannot reach its broker".into())
        })
    }
}
