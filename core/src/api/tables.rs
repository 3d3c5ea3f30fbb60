//! Reference tables, with their owners and their histories.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::header::ETAG;
use axum::http::{HeaderName, StatusCode};
use citypro_model::api::{
    Dependents, List, ReferenceTable, RuleEdit, TableEdit, TableOwner, TablePreview, TableRevision, Tagged,
};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions, Parameters, RawBody};
use super::services::Routes;
use crate::error::{Error, Result};
use crate::precondition::Precondition;
use crate::query::{Answer, dependents, reply_of};
use crate::registry::{Registry, table_edits, table_owners};
use crate::user::User;

const MAX_TABLE_BYTES: usize = 64 << 20;
const PREVIEW_ROWS: usize = 10;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(put_table, delete_table))
        .routes(routes!(preview_table))
        .layer(DefaultBodyLimit::max(MAX_TABLE_BYTES))
        .routes(routes!(list_tables))
        .routes(routes!(put_owner))
        .routes(routes!(table_history))
        .routes(routes!(roll_back_table))
        .routes(routes!(table_dependents))
}

/// Every reference table, with its owner
#[utoipa::path(get, path = "/tables", tag = "registry", security(("token" = ["analyst"]), ("token" = ["administrator"]), ("token" = ["auditor"])),
    responses((status = OK, body = List<Tagged<ReferenceTable>>)))]
async fn list_tables(State(store): State<Store>, user: User) -> Result<Json<List<Tagged<ReferenceTable>>>> {
    Ok(Json(List { items: table_edits::list(&store, &user).await? }))
}

/// Hand a table of yours to another analyst. An administrator can hand over anyone's
#[utoipa::path(put, path = "/tables/{name}/owner", tag = "registry", security(("token" = ["analyst"]), ("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = TableOwner, responses((status = NO_CONTENT)))]
async fn put_owner(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
    Body(TableOwner { owner }): Body<TableOwner>,
) -> Result<StatusCode> {
    table_owners::hand_over(&store, &user, name, owner).await.map(|()| StatusCode::NO_CONTENT)
}

/// Add a reference table, or replace one of yours, from a CSV or GeoJSON file. You need the feeds of the rules that use it, which keep
/// their state. Its new `etag` is in the `ETag` header
#[utoipa::path(put, path = "/tables/{name}", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path), Conditions, TableEdit),
    request_body(content = String, content_type = "text/csv"), responses((status = NO_CONTENT)))]
async fn put_table(
    State(registry): State<Arc<Registry>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Parameters(edit): Parameters<TableEdit>,
    RawBody(body): RawBody,
) -> Result<(StatusCode, [(HeaderName, String); 1])> {
    let etag = table_edits::upload(&registry, &user, &name, &edit, body, &expected).await?;
    Ok((StatusCode::NO_CONTENT, [(ETAG, etag)]))
}

/// Read a file as a `PUT` would, and save nothing: its first rows, their count, and what they would replace
#[utoipa::path(post, path = "/tables/{name}/preview", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path), TableEdit),
    request_body(content = String, content_type = "text/csv"), responses((status = OK, body = TablePreview)))]
async fn preview_table(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
    Parameters(edit): Parameters<TableEdit>,
    RawBody(body): RawBody,
) -> Result<Json<TablePreview>> {
    let (rows, replaces) = table_edits::preview(&store, &user, &name, &edit, body).await?;
    let batches = vec![rows.slice(0, rows.num_rows().min(PREVIEW_ROWS))];
    let first = reply_of(&Answer { schema: rows.schema(), batches, notices: Vec::new() })?;
    Ok(Json(TablePreview { first, rows: rows.num_rows() as u64, replaces }))
}

/// Delete a table of yours that no rule uses, and end its grants. You can roll it back for 30 days
#[utoipa::path(delete, path = "/tables/{name}", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path), Conditions), responses((status = NO_CONTENT)))]
async fn delete_table(
    State(registry): State<Arc<Registry>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    table_edits::delete(&registry, &user, &name, &expected).await.map(|()| StatusCode::NO_CONTENT)
}

/// The last ten earlier forms of a table of yours. Each is kept for 30 days after it was replaced
#[utoipa::path(get, path = "/tables/{name}/history", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<TableRevision>)))]
async fn table_history(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<List<TableRevision>>> {
    Ok(Json(List { items: table_edits::history(&store, &user, &name).await? }))
}

/// Give a table of yours the rows and the columns of an earlier form again
#[utoipa::path(post, path = "/tables/{name}/history/{number}/roll-back", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path), ("number" = u32, Path), Conditions, RuleEdit), responses((status = NO_CONTENT)))]
async fn roll_back_table(
    State(registry): State<Arc<Registry>>,
    user: User,
    expected: Precondition,
    Path((name, number)): Path<(String, String)>,
    Parameters(RuleEdit { reset_state }): Parameters<RuleEdit>,
) -> Result<StatusCode> {
    let number = number.parse().map_err(|_| Error::invalid("give the `number` of an item of the table's history"))?;
    let edit = TableEdit { types: None, reset_state };
    table_edits::roll_back(&registry, &user, &name, number, &edit, &expected).await.map(|()| StatusCode::NO_CONTENT)
}

/// The rules and the saved queries that read a table of yours
#[utoipa::path(get, path = "/tables/{name}/dependents", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = Dependents)))]
async fn table_dependents(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<Dependents>> {
    dependents::of_table(&store, &user, &name).await.map(Json)
}
