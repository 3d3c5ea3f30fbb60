//! Saved queries, and their histories.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Dependents, List, NewSavedQuery, SavedQuery, Tagged};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions};
use super::services::Routes;
use crate::db;
use crate::error::Result;
use crate::precondition::{Precondition, tagged};
use crate::query::{self, Queries, dependents, saved};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_queries))
        .routes(routes!(save_query, delete_query))
        .routes(routes!(query_history))
        .routes(routes!(query_dependents))
}

/// Your saved queries, and the shared ones that read only what is granted to you
#[utoipa::path(get, path = "/queries", tag = "query", security(("token" = ["operator"]), ("token" = ["analyst"])),
    responses((status = OK, body = List<Tagged<SavedQuery>>)))]
async fn list_queries(State(store): State<Store>, user: User) -> Result<Json<List<Tagged<SavedQuery>>>> {
    Ok(Json(List {
        items: saved::visible_to(&store, &user).await?.into_iter().map(|saved| tagged(saved.query)).collect(),
    }))
}

/// Save a query, which SQL can then read as `views.NAME`
#[utoipa::path(put, path = "/queries/{name}", tag = "query", security(("token" = ["analyst"])), params(("name" = String, Path), Conditions),
    request_body = NewSavedQuery, responses((status = OK, body = Tagged<SavedQuery>)))]
async fn save_query(
    State(queries): State<Arc<Queries>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Body(new): Body<NewSavedQuery>,
) -> Result<Json<Tagged<SavedQuery>>> {
    query::save(&queries, user, name, new, &expected).await.map(tagged).map(Json)
}

/// Delete a query of your own
#[utoipa::path(delete, path = "/queries/{name}", tag = "query", security(("token" = ["analyst"])), params(("name" = String, Path), Conditions),
    responses((status = NO_CONTENT)))]
async fn delete_query(
    State(store): State<Store>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    query::delete(&store, &user, &name, &expected).await.map(|()| StatusCode::NO_CONTENT)
}

/// The earlier forms of a query of your own, latest first, even if you have deleted it. To roll back, `PUT` one again
#[utoipa::path(get, path = "/queries/{name}/history", tag = "query", security(("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<SavedQuery>)))]
async fn query_history(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<List<SavedQuery>>> {
    Ok(Json(List { items: db::history::of_query(&store, &user.name, &name).await? }))
}

/// The saved queries that read a query of your own
#[utoipa::path(get, path = "/queries/{name}/dependents", tag = "query", security(("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = Dependents)))]
async fn query_dependents(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<Dependents>> {
    dependents::of_query(&store, &user, &name).await.map(Json)
}
