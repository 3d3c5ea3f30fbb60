//! Changes that wait for an agency.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Approval, Confirmed, List};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::db;
use crate::error::Result;
use crate::registry::{Registry, approvals};
use crate::user::User;

const MOST_ENDED_SHOWN: usize = 100;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_approvals))
        .routes(routes!(list_own))
        .routes(routes!(approve))
        .routes(routes!(decline))
        .routes(routes!(withdraw))
}

/// The changes that wait for your agency, oldest first
#[utoipa::path(get, path = "/approvals", tag = "privacy", security(("token" = ["agency_administrator"])),
    responses((status = OK, body = List<Approval>)))]
async fn list_approvals(State(store): State<Store>, user: User) -> Result<Json<List<Approval>>> {
    Ok(Json(List { items: approvals::waiting_for(&store, &user).await? }))
}

/// The changes that you have asked for, latest first: all that wait, and the last 100 that have ended
#[utoipa::path(get, path = "/approvals/mine", tag = "privacy", security(("token" = [])),
    responses((status = OK, body = List<Approval>)))]
async fn list_own(State(store): State<Store>, user: User) -> Result<Json<List<Approval>>> {
    let (own, mut room) =
        (db::approvals::of_author(&mut *store.reader().await?, &user.name).await?, 0..MOST_ENDED_SHOWN);
    let items = own.into_iter().rev().filter(|approval| approval.ending.is_none() || room.next().is_some());
    Ok(Json(List { items: items.collect() }))
}

/// Agree to a change. It is made once every agency that it concerns has, if its author may still make it
#[utoipa::path(post, path = "/approvals/{id}/approve", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path), Confirmed), responses((status = NO_CONTENT)))]
async fn approve(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(id): Path<String>,
    Parameters(confirmed): Parameters<Confirmed>,
) -> Result<StatusCode> {
    approvals::approve(&registry, &user, &id, confirmed).await.map(|()| StatusCode::NO_CONTENT)
}

/// Refuse a change. A rule with the same plan then waits for your agency, whatever its feeds' policies are
#[utoipa::path(post, path = "/approvals/{id}/decline", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn decline(State(registry): State<Arc<Registry>>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    approvals::decline(&registry, &user, &id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Withdraw a change that you have asked for
#[utoipa::path(delete, path = "/approvals/{id}", tag = "privacy", security(("token" = ["analyst"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn withdraw(State(registry): State<Arc<Registry>>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    approvals::withdraw(&registry, &user, &id).await.map(|()| StatusCode::NO_CONTENT)
}
