//! Who may read a feed, a dataset or a table.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use citypro_model::api::{Grant, GrantTerms, GroupGrant, List};
use citypro_model::time::{self, instant};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::db;
use crate::db::grants::{HolderKind, StoredGrant};
use crate::error::{Error, Result};
use crate::identity::{accounts, grants, groups};
use crate::registry::authority;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_grants))
        .routes(routes!(grant, revoke))
        .routes(routes!(list_group_grants))
        .routes(routes!(grant_to_group, revoke_from_group))
}

/// The users who are granted a feed of your agency, or a table of yours, and whether each can really read it
#[utoipa::path(get, path = "/feeds/{name}/grants", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<Grant>)))]
async fn list_grants(State(store): State<Store>, user: User, Path(feed): Path<String>) -> Result<Json<List<Grant>>> {
    let (mut snapshot, mut items) = (store.snapshot().await?, Vec::new());
    authority::require_grantor(&mut snapshot, &user, &feed).await?;
    for grant in db::grants::of_feed(&mut snapshot, HolderKind::User, &feed).await? {
        let can_read = grant.is_in_force() && accounts::require(&mut snapshot, &grant.holder).await?.can_read(&feed);
        let StoredGrant { holder: username, granted_by, granted_at, until } = grant;
        items.push(Grant { username, granted_by, granted_at, until, can_read });
    }
    Ok(Json(List { items }))
}

/// Let an operator or an analyst read a feed of your agency, a dataset as `AGENCY.NAME`, or your table as `public.NAME`
#[utoipa::path(put, path = "/feeds/{name}/grants/{username}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("username" = String, Path)), request_body = Option<GrantTerms>, responses((status = NO_CONTENT)))]
async fn grant(
    State(store): State<Store>,
    user: User,
    Path((feed, username)): Path<(String, String)>,
    Body(terms): Body<Option<GrantTerms>>,
) -> Result<StatusCode> {
    let mut transaction = store.write().await?;
    authority::require_grantor(&mut transaction, &user, &feed).await?;
    accounts::require(&mut transaction, &username).await?;
    grants::give(&mut transaction, &user.name, HolderKind::User, [&feed, &username], end_of(terms)?).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a grant away from a user, open streams included
#[utoipa::path(delete, path = "/feeds/{name}/grants/{username}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("username" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke(
    State(store): State<Store>,
    user: User,
    Path((feed, username)): Path<(String, String)>,
) -> Result<StatusCode> {
    take_away(&store, &user, HolderKind::User, [&feed, &username]).await
}

/// The groups that are granted a feed of your agency, or a table of yours, and who in each can really read it
#[utoipa::path(get, path = "/feeds/{name}/group-grants", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<GroupGrant>)))]
async fn list_group_grants(
    State(store): State<Store>,
    user: User,
    Path(feed): Path<String>,
) -> Result<Json<List<GroupGrant>>> {
    let mut snapshot = store.snapshot().await?;
    authority::require_grantor(&mut snapshot, &user, &feed).await?;
    let grants = db::grants::of_feed(&mut snapshot, HolderKind::Group, &feed).await?;
    let accounts = if grants.is_empty() { Vec::new() } else { db::users::all(&mut snapshot).await? };
    let describe = |grant: StoredGrant| {
        let members = accounts.iter().filter(|account| grant.is_in_force() && account.groups.contains(&grant.holder));
        let readers =
            members.filter(|account| account.can_read(&feed)).map(|account| account.username.clone()).collect();
        GroupGrant {
            group: grant.holder,
            granted_by: grant.granted_by,
            granted_at: grant.granted_at,
            until: grant.until,
            readers,
        }
    };
    Ok(Json(List { items: grants.into_iter().map(describe).collect() }))
}

/// Let a group's members read, whoever they come to be
#[utoipa::path(put, path = "/feeds/{name}/group-grants/{group}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("group" = String, Path)), request_body = Option<GrantTerms>, responses((status = NO_CONTENT)))]
async fn grant_to_group(
    State(store): State<Store>,
    user: User,
    Path((feed, group)): Path<(String, String)>,
    Body(terms): Body<Option<GrantTerms>>,
) -> Result<StatusCode> {
    let mut transaction = store.write().await?;
    authority::require_grantor(&mut transaction, &user, &feed).await?;
    groups::require(&mut transaction, &group).await?;
    grants::give(&mut transaction, &user.name, HolderKind::Group, [&feed, &group], end_of(terms)?).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a grant away from a group
#[utoipa::path(delete, path = "/feeds/{name}/group-grants/{group}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("group" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke_from_group(
    State(store): State<Store>,
    user: User,
    Path((feed, group)): Path<(String, String)>,
) -> Result<StatusCode> {
    take_away(&store, &user, HolderKind::Group, [&feed, &group]).await
}

fn end_of(terms: Option<GrantTerms>) -> Result<Option<DateTime<Utc>>> {
    match (terms.unwrap_or_default().until, instant(time::now())) {
        (Some(until), now) if until <= now => {
            Err(Error::invalid(now.format("`until` has passed: the core's clock says %F %T UTC")))
        }
        (until, _) => Ok(until),
    }
}

async fn take_away(store: &Store, user: &User, kind: HolderKind, [feed, holder]: [&str; 2]) -> Result<StatusCode> {
    let mut transaction = store.write().await?;
    authority::require_grantor(&mut transaction, user, feed).await?;
    grants::revoke(&mut transaction, &user.name, kind, [feed, holder]).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
