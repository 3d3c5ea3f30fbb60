//! Feeds: their contracts and their edges.

pub mod adoption;
mod health;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use citypro_model::Contract;
use citypro_model::api::{Approval, Confirmed, Difference, Feed, FeedPolicy, List, NewFeed, RequestedChange};
use sqlx::AnyConnection;
use utoipa_axum::routes;

pub use self::health::{EdgeReport, describe, edge_reports, is_in_touch};
use super::approvals::{Consent, Subject};
use super::{Change, agencies, approvals, planning, sites};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Parameters, Routes, storable};
use crate::identity::{Role, User};
use crate::{Core, alerts, audit, erasure, repository};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_feeds, put_feed)).routes(routes!(put_policy))
}

pub async fn contract(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Option<Contract>> {
    let query = sqlx::query_scalar::<_, String>("SELECT contract FROM feeds WHERE name = $1").bind(storable(feed));
    Ok(query.fetch_optional(connection).await?.map(|text| Contract::parse_feed(&text)).transpose()?)
}

pub async fn require_contract(connection: &mut AnyConnection, feed: &str) -> ApiResult<Contract> {
    contract(connection, feed).await?.ok_or_else(|| ApiError::NotFound(format!("there is no feed {feed:?}")))
}

pub async fn require_agency_of(connection: &mut AnyConnection, feed: &str) -> ApiResult<String> {
    let query = sqlx::query_scalar("SELECT agency FROM feeds WHERE name = $1").bind(storable(feed));
    query.fetch_optional(connection).await?.ok_or_else(|| ApiError::NotFound(format!("there is no feed {feed:?}")))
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

/// How a contract differs from its feed's, and what of the stored data that would cost.
pub async fn differences(connection: &mut AnyConnection, new: &Contract) -> anyhow::Result<Vec<Difference>> {
    let Some(current) = contract(connection, &new.feed).await? else { return Ok(Vec::new()) };
    let rows = repository::extent(connection, &new.feed).await?.rows;
    let has_something = rows > 0 || alerts::scrubbing::has_results(connection, &new.feed).await?;
    Ok(citypro_sql::contracts::differences(&current, new, has_something.then_some(rows)))
}

/// As [`put`], for a contract that comes through the API, and that the feed's edges are then to run.
pub async fn approve(change: &mut Change<'_>, agency: &str, new: &Contract) -> ApiResult<()> {
    let before = contract(change.connection(), &new.feed).await?;
    put(change, agency, new).await?;
    Ok(adoption::expect(change.connection(), before.as_ref(), new).await?)
}

/// Registers a feed, or gives it a new version of its contract.
async fn put(change: &mut Change<'_>, agency: &str, new: &Contract) -> ApiResult<()> {
    let feed = &new.feed;
    change.claim_name("a feed", feed).await?;
    agencies::require_agency(change, agency).await?;
    require_owner(change, agency, feed).await?;
    let current = contract(change.connection(), feed).await?;
    if current.as_ref() == Some(new) {
        return Ok(());
    }
    if let Some(cause) = current.as_ref().and_then(|current| new.check_succeeds(current).err()) {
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
    if let Some(current) = &current {
        erasure::conceal(change.connection(), current, new).await?;
    }
    approvals::outdate(change, Subject::Contract(feed), "has been changed").await?;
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

/// What an edge says of one of its feeds.
pub struct Offer<'a> {
    pub in_file: &'a Contract,
    /// What it runs instead, since an approved change has narrowed that.
    pub adopted: Option<&'a Contract>,
    pub is_withheld: bool,
}

/// Has `edge` take a feed under this contract. One that lacks fields which another edge has added is still welcome.
pub async fn offer(change: &mut Change<'_>, agency: &str, edge: &str, offer: Offer<'_>) -> ApiResult<()> {
    let (feed, offered) = (&offer.in_file.feed, offer.adopted.unwrap_or(offer.in_file));
    require_owner(change, agency, feed).await?;
    let sql = "SELECT contract, adopted, approved FROM feed_edges WHERE feed = $1 AND edge = $2";
    let earlier: Option<(String, Option<String>, Option<String>)> =
        sqlx::query_as(sql).bind(feed).bind(edge).fetch_optional(change.connection()).await?;
    let ran =
        earlier.as_ref().and_then(|(in_file, adopted, _)| Contract::parse(adopted.as_ref().unwrap_or(in_file)).ok());
    // What it has adopted may be an approved contract that a later one has replaced meanwhile.
    let only_follows =
        earlier.is_some_and(|(in_file, _, approved)| in_file == offer.in_file.to_toml() && approved.is_some());
    let current = contract(change.connection(), feed).await?;
    let has_dropped_fields = ran.as_ref().is_some_and(|ran| offered.check_succeeds(ran).is_err());
    let is_behind = current
        .is_some_and(|current| current.check_succeeds(offered).is_ok() && offered.check_succeeds(&current).is_err());
    if !only_follows && (has_dropped_fields || !is_behind) {
        put(change, agency, offered).await?;
    }
    if let Some(ran) = &ran {
        // It has sent plain values until now, whatever the core's contract said.
        erasure::conceal(change.connection(), ran, offered).await?;
    }
    let sql = "INSERT INTO feed_edges (feed, edge, contract, adopted, is_withheld) VALUES ($1, $2, $3, $4, $5)
               ON CONFLICT (feed, edge) DO UPDATE SET contract = $3, adopted = $4, is_withheld = $5,
                   approved = NULLIF(feed_edges.approved, COALESCE(excluded.adopted, excluded.contract))";
    let upsert =
        sqlx::query(sql).bind(feed).bind(edge).bind(offer.in_file.to_toml()).bind(offer.adopted.map(Contract::to_toml));
    upsert.bind(i64::from(offer.is_withheld)).execute(change.connection()).await?;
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
    params(Confirmed), request_body = NewFeed, responses((status = OK, body = Feed), (status = ACCEPTED, body = Approval)))]
async fn put_feed(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(confirmed): Parameters<Confirmed>,
    Body(feed): Body<NewFeed>,
) -> ApiResult<Response> {
    let consent = Consent { resets_state: true, destroys: confirmed.destroy };
    if let Some(waiting) = approvals::request(&core, &user, RequestedChange::Contract(feed.clone()), consent).await? {
        return Ok((StatusCode::ACCEPTED, Json(waiting)).into_response());
    }
    let name = Contract::parse_feed(&feed.contract)?.feed;
    Ok(Json(describe(&core.store).await?.into_iter().find(|feed| feed.name == name)).into_response())
}

/// Say whether others' rules on a feed of your agency wait for your approval, as they do by default
#[utoipa::path(put, path = "/feeds/{name}/policy", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), request_body = FeedPolicy, responses((status = NO_CONTENT)))]
async fn put_policy(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(FeedPolicy { rules_need_approval }): Body<FeedPolicy>,
) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    user.require_agency(&require_agency_of(change.connection(), &name).await?)?;
    let withheld = sites::first_withheld(change.connection(), std::slice::from_ref(&name)).await?;
    if withheld.is_some() && !rules_need_approval {
        return Err(ApiError::Conflict(format!(
            "the rows of `{name}` stay at the agency, so its rules always need approval"
        )));
    }
    let update = sqlx::query("UPDATE feeds SET rules_need_approval = $2 WHERE name = $1 AND rules_need_approval <> $2");
    if update.bind(&name).bind(i64::from(rules_need_approval)).execute(change.connection()).await?.rows_affected() == 1
    {
        let subject = format!("{name}: rules need {}approval", if rules_need_approval { "" } else { "no " });
        audit::record(change.connection(), &user.name, "set feed's policy", &subject, None).await?;
    }
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}
