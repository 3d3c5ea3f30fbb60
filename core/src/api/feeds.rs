//! Feeds, their contracts and their policies.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use citypro_model::Contract;
use citypro_model::api::{Approval, Confirmed, Feed, FeedPolicy, Kind, List, NewFeed, RequestedChange, Role};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Parameters};
use super::services::Routes;
use crate::error::Result;
use crate::precondition::Precondition;
use crate::registry::{Consent, Registry, approvals, feed_health, feeds, names};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_feeds, put_feed)).routes(routes!(put_policy))
}

/// The feeds that are granted to you or are your agency's, with their health. An administrator sees every feed's
#[utoipa::path(get, path = "/feeds", tag = "registry", security(("token" = [])),
    responses((status = OK, body = List<Feed>)))]
async fn list_feeds(State(store): State<Store>, user: User) -> Result<Json<List<Feed>>> {
    let feeds = feed_health::describe(&store)
        .await?
        .into_iter()
        .map(|feed| Feed { readable: user.may_read(&feed.name), ..feed });
    let visible = feeds.filter(|feed| feed.readable || user.administers(&feed.agency) || user.has(Role::Administrator));
    Ok(Json(List { items: visible.collect() }))
}

/// Register a feed, or change its contract. An analyst's change waits for the agency. One that would break rules or stored rows is a 409
#[utoipa::path(post, path = "/feeds", tag = "registry", security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(Confirmed), request_body = NewFeed, responses((status = OK, body = Feed), (status = ACCEPTED, body = Approval)))]
async fn put_feed(
    State(store): State<Store>,
    State(registry): State<Arc<Registry>>,
    user: User,
    Parameters(confirmed): Parameters<Confirmed>,
    Body(feed): Body<NewFeed>,
) -> Result<Response> {
    let agency = names::id_of(&mut *store.reader().await?, Kind::Agency, &feed.agency).await?;
    let feed = NewFeed { agency, ..feed };
    let consent = Consent { resets_state: true, destroys: confirmed.destroy };
    if let Some(waiting) =
        approvals::request(&registry, &user, RequestedChange::Contract(feed.clone()), consent, &Precondition::default())
            .await?
    {
        return Ok((StatusCode::ACCEPTED, Json(waiting)).into_response());
    }
    let name = Contract::parse_feed(&feed.contract)?.feed;
    Ok(Json(feed_health::describe(&store).await?.into_iter().find(|feed| feed.name == name)).into_response())
}

/// Say whether others' rules on a feed of your agency wait for your approval, as they do by default
#[utoipa::path(put, path = "/feeds/{name}/policy", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), request_body = FeedPolicy, responses((status = NO_CONTENT)))]
async fn put_policy(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
    Body(FeedPolicy { rules_need_approval }): Body<FeedPolicy>,
) -> Result<StatusCode> {
    feeds::set_policy(&registry, &user, name, rules_need_approval).await.map(|()| StatusCode::NO_CONTENT)
}
