//! Edges' enrolment and their keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_broker::Topic;
use citypro_model::api::{Edge, EnrolmentToken, List, NewEdge};
use citypro_model::name::did_you_mean;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_model::trust::{Enrolment, EnrolmentReply, enrolment_token};
use citypro_store::{json, keys};
use utoipa_axum::routes;

use super::{Change, agencies};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::{Role, User, token_hash};
use crate::{Core, random_hex, topics};

const TOKEN_LIFE: i64 = 24 * 3600 * MICROS_PER_SECOND;
const KEY_LIFE: i64 = 90 * 86_400 * MICROS_PER_SECOND;
/// Longer than a message that was signed with the old key can be on its way.
const KEY_OVERLAP: i64 = 30 * MICROS_PER_SECOND;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_edges, create_edge)).routes(routes!(rotate_edge)).routes(routes!(revoke_edge))
}

impl Core {
    /// Adds the edge if it is new. Any earlier token of its stops working.
    pub async fn invite_edge(&self, actor: &str, edge: &str, agency: &str) -> ApiResult<EnrolmentToken> {
        let (mut change, secret, until) =
            (Change::begin(self, actor).await?, random_hex(16)?, time::now() + TOKEN_LIFE);
        agencies::add_edge(&mut change, edge, agency).await?;
        let update = sqlx::query("UPDATE edges SET token_hash = $2, token_until = $3 WHERE name = $1");
        update.bind(edge).bind(token_hash(&secret)).bind(until).execute(change.connection()).await?;
        change.record("invite edge", edge).await?;
        change.commit().await?;
        Ok(EnrolmentToken { token: enrolment_token(&secret, &self.key.public()), expires_at: instant(until) })
    }

    /// Spends the token, and makes `public_key` the edge's only key.
    pub(crate) async fn enrol(
        &self,
        Enrolment { secret, feed }: &Enrolment,
        public_key: &str,
    ) -> ApiResult<EnrolmentReply> {
        let refusal =
            || ApiError::NotSignedIn("the token is wrong, used or expired; ask the agency's administrator for another");
        let find = sqlx::query_as::<_, (String, String)>(
            "SELECT name, agency FROM edges WHERE token_hash = $1 AND token_until > $2",
        );
        let (edge, agency) = find
            .bind(token_hash(secret))
            .bind(time::now())
            .fetch_optional(self.store.pool())
            .await?
            .ok_or_else(refusal)?;
        let cut_offs = self.topic_ends(&agency).await?;

        let mut change = Change::begin(self, &edge).await?;
        let contracts =
            sqlx::query_as::<_, (String, String)>("SELECT name, contract FROM feeds WHERE agency = $1").bind(&agency);
        let contracts = BTreeMap::from_iter(contracts.fetch_all(change.connection()).await?);
        if let Some(feed) = feed.as_ref().filter(|feed| !contracts.contains_key(*feed)) {
            let feeds = Vec::from_iter(contracts.keys().map(String::as_str));
            let (hint, feeds) = (did_you_mean(feed, feeds.iter().copied()), feeds.join(", "));
            return Err(ApiError::NotFound(format!(
                "`{agency}` has registered no feed {feed:?}{hint}\nIts feeds are: [{feeds}]. The token can still be used."
            )));
        }
        let spend = sqlx::query("UPDATE edges SET token_hash = NULL WHERE token_hash = $1").bind(token_hash(secret));
        if spend.execute(change.connection()).await?.rows_affected() != 1 {
            return Err(refusal());
        }
        cut_off(&mut change, &edge, i64::MAX, &cut_offs).await?;
        if !keys::register(change.connection(), public_key, Some(&edge)).await? {
            return Err(ApiError::Conflict("that key is already in use".into()));
        }
        change.record("enrol edge", &edge).await?;
        change.commit().await?;
        Ok(EnrolmentReply { edge, agency, contracts })
    }

    /// Takes an edge's next key, and cuts off those that `key` has replaced. Gives whether `key` is due for replacing.
    pub(crate) async fn tend_keys(&self, edge: &str, key: &str, next_key: Option<&str>) -> ApiResult<bool> {
        let sql = "SELECT k.created_at, e.rotate_at, e.agency, (SELECT COUNT(*) FROM signing_keys older
                       WHERE older.edge = e.name AND older.cut_offs IS NULL AND older.created_at < k.created_at)
                   FROM signing_keys k JOIN edges e ON e.name = k.edge WHERE k.public_key = $1 AND k.cut_offs IS NULL";
        let find = || sqlx::query_as::<_, (i64, i64, String, i64)>(sql).bind(key);
        let (created_at, rotate_at, agency, older_keys) =
            find().fetch_optional(self.store.pool()).await?.ok_or(REVOKED)?;
        let age = time::now() - created_at;
        if older_keys > 0 && age > KEY_OVERLAP {
            let (cut_offs, mut change) = (self.topic_ends(&agency).await?, Change::begin(self, edge).await?);
            cut_off(&mut change, edge, created_at, &cut_offs).await?;
            change.record("retire edge key", edge).await?;
            change.commit().await?;
        }
        let Some(next_key) = next_key else { return Ok(created_at < rotate_at || age > KEY_LIFE) };
        let mut change = Change::begin(self, edge).await?;
        // Asked again under the registry's lock, so that a key cannot outlive its revocation through a successor.
        find().fetch_optional(change.connection()).await?.ok_or(REVOKED)?;
        if keys::register(change.connection(), &storable(next_key), Some(edge)).await? {
            change.record("rotate edge key", edge).await?;
        }
        change.commit().await.map(|()| false)
    }

    /// Where each topic that an agency's edges write to ends now. If the broker cannot say, how far the core has read.
    async fn topic_ends(&self, agency: &str) -> sqlx::Result<BTreeMap<String, u64>> {
        let feeds = sqlx::query_scalar("SELECT name FROM feeds WHERE agency = $1")
            .bind(agency)
            .fetch_all(self.store.pool())
            .await?;
        let ends = feeds.into_iter().map(Topic::Feed).chain([Topic::Alerts]).map(|topic| async move {
            let end = match self.broker.end(&topic).await {
                Ok(end) => end,
                Err(_) => topics::load(&mut *self.store.pool().acquire().await?, &topic).await?.position.offset,
            };
            Ok((topic.to_string(), end))
        });
        futures::future::join_all(ends).await.into_iter().collect()
    }

    async fn administered_agency_of(&self, user: &User, edge: &str) -> ApiResult<String> {
        let query = sqlx::query_scalar::<_, String>("SELECT agency FROM edges WHERE name = $1").bind(storable(edge));
        let agency = query.fetch_optional(self.store.pool()).await?;
        let agency = agency.ok_or_else(|| ApiError::NotFound(format!("there is no edge {edge:?}")))?;
        user.require_agency(&agency).map(|()| agency)
    }
}

pub const REVOKED: ApiError =
    ApiError::NotSignedIn("this edge's key is revoked or unknown; enrol it again with a new token");

/// Ends the edge's keys that were made before `created_before`.
async fn cut_off(
    change: &mut Change<'_>,
    edge: &str,
    created_before: i64,
    cut_offs: &BTreeMap<String, u64>,
) -> sqlx::Result<()> {
    let update =
        sqlx::query("UPDATE signing_keys SET cut_offs = $3 WHERE edge = $1 AND created_at < $2 AND cut_offs IS NULL");
    update.bind(edge).bind(created_before).bind(json::to_text(cut_offs)?).execute(change.connection()).await.map(drop)
}

/// For a key that a restore has brought back.
pub async fn revoke_key(core: &Core, actor: &str, edge: &str, key: &str) -> ApiResult<()> {
    let sql = "SELECT e.agency FROM signing_keys k JOIN edges e ON e.name = k.edge WHERE public_key = $1 AND cut_offs IS NULL";
    let Some(agency) = sqlx::query_scalar::<_, String>(sql).bind(key).fetch_optional(core.store.pool()).await? else {
        return Ok(());
    };
    revoke(core, actor, edge, &agency).await
}

async fn revoke(core: &Core, actor: &str, edge: &str, agency: &str) -> ApiResult<()> {
    let (cut_offs, mut change) = (core.topic_ends(agency).await?, Change::begin(core, actor).await?);
    cut_off(&mut change, edge, i64::MAX, &cut_offs).await?;
    sqlx::query("UPDATE edges SET token_hash = NULL WHERE name = $1").bind(edge).execute(change.connection()).await?;
    change.record("revoke edge", edge).await?;
    change.commit().await
}

/// The edges of the caller's agency, with their keys. An administrator sees every edge
#[utoipa::path(get, path = "/edges", tag = "edges", security(("token" = ["agency_administrator"]), ("token" = ["administrator"])),
    responses((status = OK, body = List<Edge>)))]
async fn list_edges(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Edge>>> {
    let sql = "SELECT e.name, e.agency, k.public_key, k.created_at FROM edges e
               LEFT JOIN signing_keys k ON k.edge = e.name AND k.cut_offs IS NULL ORDER BY e.name, k.created_at DESC";
    let mut rows: Vec<(String, String, Option<String>, Option<i64>)> =
        sqlx::query_as(sql).fetch_all(core.store.pool()).await?;
    rows.dedup_by(|later, first| later.0 == first.0);
    let own = rows.into_iter().filter(|(_, agency, ..)| user.administers(agency) || user.has(Role::Administrator));
    Ok(Json(List {
        items: own
            .map(|(name, agency, key, since)| Edge { name, agency, key, key_since: since.map(instant) })
            .collect(),
    }))
}

/// Add an edge, and give the one-time token for `citypro edge enroll`. Asking again replaces the token
#[utoipa::path(post, path = "/edges", tag = "edges", security(("token" = ["agency_administrator"])),
    request_body = NewEdge, responses((status = OK, body = EnrolmentToken)))]
async fn create_edge(
    State(core): State<Arc<Core>>,
    user: User,
    Body(edge): Body<NewEdge>,
) -> ApiResult<Json<EnrolmentToken>> {
    user.require_agency(&edge.agency)?;
    core.invite_edge(&user.name, &edge.name, &edge.agency).await.map(Json)
}

/// Have an edge replace its key at its next heartbeat, as it does by itself every 90 days
#[utoipa::path(post, path = "/edges/{name}/rotate", tag = "edges", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn rotate_edge(State(core): State<Arc<Core>>, user: User, Path(edge): Path<String>) -> ApiResult<StatusCode> {
    core.administered_agency_of(&user, &edge).await?;
    let mut change = Change::begin(&core, &user.name).await?;
    sqlx::query("UPDATE edges SET rotate_at = $2 WHERE name = $1")
        .bind(&edge)
        .bind(time::now())
        .execute(change.connection())
        .await?;
    change.record("ask edge to rotate", &edge).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Stop trusting an edge. What the broker has already taken from it stays valid
#[utoipa::path(post, path = "/edges/{name}/revoke", tag = "edges", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke_edge(State(core): State<Arc<Core>>, user: User, Path(edge): Path<String>) -> ApiResult<StatusCode> {
    let agency = core.administered_agency_of(&user, &edge).await?;
    revoke(&core, &user.name, &edge, &agency).await.map(|()| StatusCode::NO_CONTENT)
}
