//! Feeds: their contracts and their edges.

mod health;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use citypro_model::Contract;
use citypro_model::api::{Approval, Feed, List, NewFeed, RequestedChange};
use sqlx::AnyConnection;
use utoipa_axum::routes;

pub use self::health::describe;
use super::{Change, agencies, approvals, planning};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::{Role, User};
use crate::{Core, repository};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_feeds, put_feed))
}

pub async fn contract(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Option<Contract>> {
    let query = sqlx::query_scalar::<_, String>("SELECT contract FROM feeds WHERE name = $1").bind(storable(feed));
    Ok(query.fetch_optional(connection).await?.map(|text| Contract::parse_feed(&text)).transpose()?)
}

/// A feed whose rows stay at its agency, or cannot be stored, would otherwise read as one that has had none.
pub async fn require_stored(connection: &mut AnyConnection, feed: &str) -> ApiResult<()> {
    if let Some(since) = repository::storage_outages(connection).await?.get(feed) {
        return Err(ApiError::Unavailable(format!(
            "the rows of `{feed}` have not been stored since {}, so an answer would lack them; the core's log says why",
            citypro_model::time::instant(*since).format("%F %T UTC")
        )));
    }
    let sql = "SELECT agency FROM feeds WHERE name = $1 AND EXISTS (SELECT 1 FROM feed_edges WHERE feed = $1 AND is_withheld = 1)
               AND NOT EXISTS (SELECT 1 FROM event_files WHERE feed = $1)";
    match sqlx::query_scalar::<_, String>(sql).bind(feed).fetch_optional(connection).await? {
        Some(agency) => Err(ApiError::invalid(format!(
            "the rows of `{feed}` stay at their agency, which can offer them as the dataset `{agency}.{feed}`"
        ))),
        None => Ok(()),
    }
}

/// Registers a feed, or gives it a new version of its contract.
pub async fn put(change: &mut Change<'_>, agency: &str, new: &Contract) -> ApiResult<()> {
    let feed = &new.feed;
    change.claim_name("a feed", feed).await?;
    agencies::require_agency(change, agency).await?;
    require_owner(change, agency, feed).await?;
    let current = contract(change.connection(), feed).await?;
    if current.as_ref() == Some(new) {
        return Ok(());
    }
    if let Some(cause) = current.and_then(|current| new.check_succeeds(&current).err()) {
        let broken = planning::rules_broken_by(change.connection(), new).await?;
        if !broken.is_empty() {
            return Err(ApiError::Conflict(format!(
                "feed `{feed}`: {cause}; it would break these rules: {}",
                broken.join(", ")
            )));
        }
        if repository::extent(change.connection(), feed).await?.rows > 0 {
            return Err(ApiError::Conflict(format!(
                "feed `{feed}`: {cause}, since rows are stored; add a field, or name a new feed"
            )));
        }
    }
    let sql = "INSERT INTO feeds (name, agency, contract, contract_version) VALUES ($1, $2, $3, 1)
               ON CONFLICT (name) DO UPDATE SET contract = $3, contract_version = feeds.contract_version + 1";
    sqlx::query(sql).bind(feed).bind(agency).bind(new.to_toml()).execute(change.connection()).await?;
    change.record_text("set contract", feed, &new.to_toml()).await
}

async fn require_owner(change: &mut Change<'_>, agency: &str, feed: &str) -> ApiResult<()> {
    let query = sqlx::query_scalar::<_, String>("SELECT agency FROM feeds WHERE name = $1 AND agency <> $2")
        .bind(feed)
        .bind(agency);
    match query.fetch_optional(change.connection()).await? {
        Some(owner) => Err(ApiError::Conflict(format!("feed `{feed}` belongs to `{owner}`"))),
        None => Ok(()),
    }
}

/// Has `edge` take a feed under this contract. One that lacks fields which another edge has added is still welcome.
pub async fn offer(
    change: &mut Change<'_>,
    agency: &str,
    edge: &str,
    offered: &Contract,
    is_withheld: bool,
) -> ApiResult<()> {
    let feed = &offered.feed;
    require_owner(change, agency, feed).await?;
    let query = sqlx::query_as::<_, (String, i64)>(
        "SELECT contract, is_withheld FROM feed_edges WHERE feed = $1 AND edge = $2",
    );
    let earlier = query.bind(feed).bind(edge).fetch_optional(change.connection()).await?;
    if earlier == Some((offered.to_toml(), is_withheld.into())) {
        return Ok(());
    }
    let current = contract(change.connection(), feed).await?;
    let has_dropped_fields = earlier.is_some_and(|(earlier, _)| {
        Contract::parse(&earlier).is_ok_and(|earlier| offered.check_succeeds(&earlier).is_err())
    });
    let is_behind = current
        .is_some_and(|current| current.check_succeeds(offered).is_ok() && offered.check_succeeds(&current).is_err());
    if has_dropped_fields || !is_behind {
        put(change, agency, offered).await?;
    }
    let sql = "INSERT INTO feed_edges (feed, edge, contract, is_withheld) VALUES ($1, $2, $3, $4)
               ON CONFLICT (feed, edge) DO UPDATE SET contract = $3, is_withheld = $4";
    sqlx::query(sql)
        .bind(feed)
        .bind(edge)
        .bind(offered.to_toml())
        .bind(i64::from(is_withheld))
        .execute(change.connection())
        .await?;
    change.record("connect feed", feed).await
}

/// An edge that stayed on a feed which it no longer has would hold that feed's time back for good.
pub async fn withdraw(change: &mut Change<'_>, edge: &str, feed: &str) -> ApiResult<()> {
    sqlx::query("DELETE FROM feed_edges WHERE feed = $1 AND edge = $2")
        .bind(feed)
        .bind(edge)
        .execute(change.connection())
        .await?;
    change.record("disconnect feed", feed).await
}

/// The feeds that are granted to you or are your agency's, with their health. An administrator sees every feed's
#[utoipa::path(get, path = "/feeds", tag = "registry", security(("token" = [])),
    responses((status = OK, body = List<Feed>)))]
async fn list_feeds(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Feed>>> {
    let feeds =
        describe(&core.store).await?.into_iter().map(|feed| Feed { readable: user.may_read(&feed.name), ..feed });
    let visible = feeds.filter(|feed| feed.readable || user.administers(&feed.agency) || user.has(Role::Administrator));
    Ok(Json(List { items: visible.collect() }))
}

/// Register a feed, or change its contract. An analyst's change waits for the agency. One that would break rules or stored rows is a 409
#[utoipa::path(post, path = "/feeds", tag = "registry", security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    request_body = NewFeed, responses((status = OK, body = Feed), (status = ACCEPTED, body = Approval)))]
async fn put_feed(State(core): State<Arc<Core>>, user: User, Body(feed): Body<NewFeed>) -> ApiResult<Response> {
    if let Some(waiting) = approvals::request(&core, &user, RequestedChange::Contract(feed.clone()), true).await? {
        return Ok((StatusCode::ACCEPTED, Json(waiting)).into_response());
    }
    let name = Contract::parse_feed(&feed.contract)?.feed;
    Ok(Json(describe(&core.store).await?.into_iter().find(|feed| feed.name == name)).into_response())
}
