//! Reference tables, and their owners.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use citypro_model::api::{List, ReferenceTable, TableEdit, TableOwner, table_grant};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Parameters, RawBody};
use super::services::Routes;
use crate::db;
use crate::error::Result;
use crate::registry::{Registry, table_owners, tables};
use crate::user::User;

const MAX_TABLE_BYTES: usize = 64 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(put_table))
        .layer(DefaultBodyLimit::max(MAX_TABLE_BYTES))
        .routes(routes!(list_tables))
        .routes(routes!(put_owner))
}

/// Every reference table, with its owner
#[utoipa::path(get, path = "/tables", tag = "registry", security(("token" = ["analyst"]), ("token" = ["administrator"]), ("token" = ["auditor"])),
    responses((status = OK, body = List<ReferenceTable>)))]
async fn list_tables(State(store): State<Store>, user: User) -> Result<Json<List<ReferenceTable>>> {
    let rows = db::reference_tables::owners(&mut *store.reader().await?).await?;
    let table =
        |(name, owner): (String, _)| ReferenceTable { readable: user.may_read(&table_grant(&name)), name, owner };
    Ok(Json(List { items: rows.into_iter().map(table).collect() }))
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
/// their state
#[utoipa::path(put, path = "/tables/{name}", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path), TableEdit),
    request_body(content = String, content_type = "text/csv"), responses((status = NO_CONTENT)))]
async fn put_table(
    State(registry): State<Arc<Registry>>,
    user: User,
    Path(name): Path<String>,
    Parameters(edit): Parameters<TableEdit>,
    RawBody(body): RawBody,
) -> Result<StatusCode> {
    tables::upload(&registry, &user, name, edit, body).await.map(|()| StatusCode::NO_CONTENT)
}
