//! The core's side of its link to edges. An edge can speak only for its own agency's feeds and its own rules.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use citypro_broker::{Envelope, Topic, results};
use citypro_model::link::{FeedReport, Heartbeat, HeartbeatReply, LINK_FORMAT};
use citypro_model::{Contract, time};
use citypro_store::{assignments, json};

use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, RawBody, storable};
use crate::identity::bearer_token;
use crate::registry::{Change, agencies, feeds};

pub fn routes() -> Router<Arc<Core>> {
    Router::new()
        .route("/heartbeat", post(heartbeat))
        .route("/feeds/{feed}", post(take_rows))
        .route("/alerts", post(take_results))
}

/// The edge whose token a request bears.
struct Edge(String);

impl FromRequestParts<Arc<Core>> for Edge {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, core: &Arc<Core>) -> ApiResult<Self> {
        let hash = agencies::token_hash(bearer_token(&parts.headers).unwrap_or_default());
        let name = sqlx::query_scalar("SELECT name FROM edges WHERE token_hash = $1")
            .bind(hash)
            .fetch_optional(core.store.pool())
            .await?;
        name.map(Self).ok_or(ApiError::NotSignedIn("the token is no edge's; get a new one with POST /api/v1/edges"))
    }
}

impl Core {
    /// The caller vouches that the heartbeat is from the edge that it names.
    pub async fn heartbeat(&self, heartbeat: Heartbeat) -> ApiResult<HeartbeatReply> {
        if heartbeat.format > LINK_FORMAT {
            return Err(ApiError::invalid("this edge is of a newer CityPro than the core; upgrade the core first"));
        }
        if heartbeat.uses_kafka && !self.broker.is_kafka() {
            return Err(ApiError::invalid(
                "the core does not read Kafka; start the edge without --broker, or the core with it",
            ));
        }
        let (edge, pool) = (&heartbeat.edge, self.store.pool());
        let sql = "SELECT feed, contract, is_withheld, reported_at FROM feed_edges WHERE edge = $1";
        let mut known: Vec<(String, String, i64, Option<i64>)> = sqlx::query_as(sql).bind(edge).fetch_all(pool).await?;
        let (mut taken, mut refused_feeds) = (Vec::new(), BTreeMap::new());
        for report in &heartbeat.feeds {
            let contract = Contract::parse_feed(&report.contract)
                .map_err(|cause| ApiError::invalid(format!("a contract: {cause}")))?;
            let earlier = known.extract_if(.., |(feed, ..)| *feed == contract.feed).next();
            let is_unchanged = earlier.is_some_and(|(_, text, is_withheld, _)| {
                text == report.contract && is_withheld == i64::from(report.is_withheld)
            });
            match if is_unchanged { Ok(()) } else { self.offer_feed(edge, &contract, report).await } {
                Ok(()) => taken.push((contract.feed, &report.progress)),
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

        let mut transaction = self.store.write().await?;
        for (feed, progress) in taken {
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
        transaction.commit().await?;
        Ok(HeartbeatReply {
            assignment: assignments::changed_since(&self.store, Some(edge), heartbeat.revision).await?,
            refused_feeds,
        })
    }

    async fn offer_feed(&self, edge: &str, contract: &Contract, report: &FeedReport) -> ApiResult<()> {
        let agency: String = sqlx::query_scalar("SELECT agency FROM edges WHERE name = $1")
            .bind(edge)
            .fetch_one(self.store.pool())
            .await?;
        let mut change = Change::begin(self, edge).await?;
        feeds::offer(&mut change, &agency, edge, contract, report.is_withheld).await?;
        change.commit().await
    }

    async fn pass_on(&self, topic: &Topic, payload: Bytes) -> ApiResult<StatusCode> {
        self.broker.publish(topic, payload).await.map(|()| StatusCode::NO_CONTENT).map_err(|error| {
            tracing::warn!("cannot pass on an edge's message: {error}");
            ApiError::Unavailable("the core cannot reach its broker".into())
        })
    }
}

async fn heartbeat(
    State(core): State<Arc<Core>>,
    Edge(edge): Edge,
    Body(heartbeat): Body<Heartbeat>,
) -> ApiResult<Json<HeartbeatReply>> {
    if heartbeat.edge != edge {
        return Err(ApiError::Forbidden(format!("the token is that of edge `{edge}`, not {:?}", heartbeat.edge)));
    }
    core.heartbeat(heartbeat).await.map(Json)
}

async fn take_rows(
    State(core): State<Arc<Core>>,
    Edge(edge): Edge,
    Path(feed): Path<String>,
    RawBody(message): RawBody,
) -> ApiResult<StatusCode> {
    let query = sqlx::query("SELECT 1 FROM feed_edges WHERE feed = $1 AND edge = $2").bind(storable(&feed)).bind(&edge);
    if query.fetch_optional(core.store.pool()).await?.is_none()
        || Envelope::stamp_of(&message).map_err(ApiError::invalid)?.edge != edge
    {
        return Err(ApiError::Forbidden(format!("edge `{edge}` may not send these rows of {feed:?}")));
    }
    core.pass_on(&Topic::Feed(feed), message).await
}

/// Results that are not the edge's to give are dropped, since refusing the message would block those behind it.
async fn take_results(
    State(core): State<Arc<Core>>,
    Edge(edge): Edge,
    RawBody(message): RawBody,
) -> ApiResult<StatusCode> {
    let mut results = results::decode(&message).map_err(ApiError::invalid)?;
    let mut is_own = HashMap::new();
    for rule in results.iter().map(|result| &result.rule) {
        if !is_own.contains_key(rule) {
            let query = sqlx::query("SELECT 1 FROM rule_versions WHERE rule = $1 AND version = $2 AND edge = $3");
            let found = query
                .bind(storable(&rule.id))
                .bind(i64::from(rule.version))
                .bind(&edge)
                .fetch_optional(core.store.pool())
                .await?;
            is_own.insert(rule.clone(), found.is_some());
        }
    }
    if is_own.values().any(|is_own| !is_own) {
        tracing::warn!("edge `{edge}` sent results of a rule that is not placed on it, and they were dropped");
        results.retain(|result| is_own[&result.rule]);
    }
    for message in results::encode(&results)? {
        core.pass_on(&Topic::Alerts, message).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
