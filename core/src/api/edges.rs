//! Edges' enrolment tokens and keys.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Edge, EnrolmentToken, Kind, List, NewEdge, Role};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::db;
use crate::error::Result;
use crate::registry::{Registry, edges, names};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_edges, create_edge)).routes(routes!(rotate_edge)).routes(routes!(revoke_edge))
}

/// The edges of the caller's agency, with their keys. An administrator sees every edge
#[utoipa::path(get, path = "/edges", tag = "edges", security(("token" = ["agency_administrator"]), ("token" = ["administrator"])),
    responses((status = OK, body = List<Edge>)))]
async fn list_edges(State(store): State<Store>, user: User) -> Result<Json<List<Edge>>> {
    let mut items = db::edges::all(&store).await?;
    items.retain(|edge| user.administers(&edge.agency) || user.has(Role::Administrator));
    Ok(Json(List { items }))
}

/// Add an edge, and give the one-time token for `citypro edge enroll`. Asking again replaces the token
#[utoipa::path(post, path = "/edges", tag = "edges", security(("token" = ["agency_administrator"])),
    request_body = NewEdge, responses((status = OK, body = EnrolmentToken)))]
async fn create_edge(
    State(store): State<Store>,
    State(registry): State<Arc<Registry>>,
    user: User,
    Body(edge): Body<NewEdge>,
) -> Result<Json<EnrolmentToken>> {
    let agency = names::id_of(&mut *store.reader().await?, Kind::Agency, &edge.agency).await?;
    user.require_agency(&agency)?;
    let edge = names::id_of(&mut *store.reader().await?, Kind::Edge, &edge.name).await?;
    edges::invite_edge(&registry, &user.name, &edge, &agency).await.map(Json)
}

/// Have an edge replace its key at its next heartbeat, as it does by itself every 90 days
#[utoipa::path(post, path = "/edges/{name}/rotate", tag = "edges", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn rotate_edge(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(edge): Path<String>,
) -> Result<StatusCode> {
    edges::ask_to_rotate(&registry, &user, &edge).await.map(|()| StatusCode::NO_CONTENT)
}

/// Stop trusting an edge. What the broker has already taken from it stays valid
#[utoipa::path(post, path = "/edges/{name}/revoke", tag = "edges", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke_edge(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(edge): Path<String>,
) -> Result<StatusCode> {
    edges::revoke(&registry, &user, &edge).await.map(|()| StatusCode::NO_CONTENT)
}
