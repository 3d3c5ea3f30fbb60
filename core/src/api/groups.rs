//! Groups of users.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Group, GroupSettings, List};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::db;
use crate::error::Result;
use crate::identity::groups;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_groups)).routes(routes!(put_group, delete_group))
}

/// Every group, with its members
#[utoipa::path(get, path = "/groups", tag = "people", security(("token" = ["administrator"]), ("token" = ["auditor"]),
    ("token" = ["agency_administrator"]), ("token" = ["analyst"])), responses((status = OK, body = List<Group>)))]
async fn list_groups(State(store): State<Store>, _: User) -> Result<Json<List<Group>>> {
    Ok(Json(List { items: db::groups::all(&mut *store.snapshot().await?).await? }))
}

/// Add a group, or say anew who is in it
#[utoipa::path(put, path = "/groups/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = GroupSettings, responses((status = OK, body = Group)))]
async fn put_group(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
    Body(settings): Body<GroupSettings>,
) -> Result<Json<Group>> {
    groups::put(&store, &user, name, settings).await.map(Json)
}

/// Delete a group, and every grant to it
#[utoipa::path(delete, path = "/groups/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_group(State(store): State<Store>, user: User, Path(name): Path<String>) -> Result<StatusCode> {
    groups::delete(&store, &user, name).await.map(|()| StatusCode::NO_CONTENT)
}
