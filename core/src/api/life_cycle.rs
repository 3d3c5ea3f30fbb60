//! Renaming, removing and restoring agencies, edges, feeds and tables.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Dependents, Kind, List, Removal, Renaming};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::error::Result;
use crate::query::dependents;
use crate::registry::{Registry, names, removals};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_removed))
        .routes(routes!(feed_dependents))
        .routes(routes!(rename_agency))
        .routes(routes!(remove_agency))
        .routes(routes!(restore_agency))
        .routes(routes!(rename_edge))
        .routes(routes!(remove_edge))
        .routes(routes!(restore_edge))
        .routes(routes!(rename_feed))
        .routes(routes!(remove_feed))
        .routes(routes!(restore_feed))
        .routes(routes!(rename_table))
}

/// What has been removed, and is yours to restore
#[utoipa::path(get, path = "/removed", tag = "registry", security(("token" = ["agency_administrator"]), ("token" = ["administrator"])),
    responses((status = OK, body = List<Removal>)))]
async fn list_removed(State(store): State<Store>, user: User) -> Result<Json<List<Removal>>> {
    Ok(Json(List { items: removals::restorable(&store, &user).await? }))
}

/// The rules and the saved queries that read a feed of your agency
#[utoipa::path(get, path = "/feeds/{name}/dependents", tag = "registry", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = OK, body = Dependents)))]
async fn feed_dependents(State(store): State<Store>, user: User, Path(name): Path<String>) -> Result<Json<Dependents>> {
    dependents::of_feed(&store, &user, &name).await.map(Json)
}

/// Give an agency another name. Its first stays its id
#[utoipa::path(put, path = "/agencies/{name}/name", tag = "registry", security(("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = Renaming, responses((status = NO_CONTENT)))]
async fn rename_agency(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
    Body(renaming): Body<Renaming>,
) -> Result<StatusCode> {
    names::rename_for(&registry, &user, Kind::Agency, &name, &renaming).await.map(|()| StatusCode::NO_CONTENT)
}

/// Remove an agency that has no feeds or edges left. It can be restored for 30 days
#[utoipa::path(delete, path = "/agencies/{name}", tag = "registry", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn remove_agency(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    removals::remove(&registry, &user, Kind::Agency, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Restore a removed agency, with its administrators
#[utoipa::path(post, path = "/agencies/{name}/restore", tag = "registry", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn restore_agency(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    removals::restore(&registry, &user, Kind::Agency, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Give an edge of your agency another name. Its first stays its id
#[utoipa::path(put, path = "/edges/{name}/name", tag = "registry", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), request_body = Renaming, responses((status = NO_CONTENT)))]
async fn rename_edge(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
    Body(renaming): Body<Renaming>,
) -> Result<StatusCode> {
    names::rename_for(&registry, &user, Kind::Edge, &name, &renaming).await.map(|()| StatusCode::NO_CONTENT)
}

/// Remove an edge, and revoke its key. The rows that it has sent stay
#[utoipa::path(delete, path = "/edges/{name}", tag = "registry", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn remove_edge(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    removals::remove(&registry, &user, Kind::Edge, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Restore a removed edge, which must then enrol again
#[utoipa::path(post, path = "/edges/{name}/restore", tag = "registry", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn restore_edge(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    removals::restore(&registry, &user, Kind::Edge, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Give a feed of your agency another name. Its first stays its id
#[utoipa::path(put, path = "/feeds/{name}/name", tag = "registry", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), request_body = Renaming, responses((status = NO_CONTENT)))]
async fn rename_feed(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
    Body(renaming): Body<Renaming>,
) -> Result<StatusCode> {
    names::rename_for(&registry, &user, Kind::Feed, &name, &renaming).await.map(|()| StatusCode::NO_CONTENT)
}

/// Remove a feed that no rule reads. Its grants end now, and its rows are deleted in 30 days
#[utoipa::path(delete, path = "/feeds/{name}", tag = "registry", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn remove_feed(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    removals::remove(&registry, &user, Kind::Feed, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Restore a removed feed, with its rows and its grants
#[utoipa::path(post, path = "/feeds/{name}/restore", tag = "registry", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn restore_feed(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    removals::restore(&registry, &user, Kind::Feed, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Give a table of yours another name. Its first stays its id
#[utoipa::path(put, path = "/tables/{name}/name", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path)), request_body = Renaming, responses((status = NO_CONTENT)))]
async fn rename_table(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
    Body(renaming): Body<Renaming>,
) -> Result<StatusCode> {
    names::rename_for(&registry, &user, Kind::Table, &name, &renaming).await.map(|()| StatusCode::NO_CONTENT)
}
