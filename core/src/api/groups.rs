//! Groups of users.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Group, GroupSettings, List, Tagged};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions};
use super::services::Routes;
use crate::db;
use crate::error::Result;
use crate::identity::groups;
use crate::precondition::{Precondition, tagged};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_groups)).routes(routes!(put_group, delete_group))
}

/// Every group, with its members
#[utoipa::path(get, path = "/groups", tag = "people", security(("token" = ["administrator"]), ("token" = ["auditor"]),
    ("token" = ["agency_administrator"]), ("token" = ["analyst"])), responses((status = OK, body = List<Tagged<Group>>)))]
async fn list_groups(State(store): State<Store>, _: User) -> Result<Json<List<Tagged<Group>>>> {
    Ok(Json(List { items: db::groups::all(&mut *store.snapshot().await?).await?.into_iter().map(tagged).collect() }))
}

/// Add a group, or say anew who is in it
#[utoipa::path(put, path = "/groups/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path), Conditions), request_body = GroupSettings, responses((status = OK, body = Tagged<Group>)))]
async fn put_group(
    State(store): State<Store>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Body(settings): Body<GroupSettings>,
) -> Result<Json<Tagged<Group>>> {
    groups::put(&store, &user, name, settings, &expected).await.map(tagged).map(Json)
}

/// Delete a group, and every grant to it
#[utoipa::path(delete, path = "/groups/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path), Conditions), responses((status = NO_CONTENT)))]
async fn delete_group(
    State(store): State<Store>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    groups::delete(&store, &user, name, &expected).await.map(|()| StatusCode::NO_CONTENT)
}
