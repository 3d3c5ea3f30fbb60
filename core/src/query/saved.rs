//! Saved queries, which are also views. A name is its owner's own; a shared one's is city-wide too.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{CatalogField, List, NewSavedQuery, SavedQuery};
use citypro_model::name;
use citypro_model::time::{self, instant};
use citypro_sql::pseudonyms::Kinds;
use citypro_store::{Store, json};
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use super::catalog::fields_of;
use super::{Inquiry, Sql};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::User;
use crate::{Core, audit};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_queries)).routes(routes!(save_query, delete_query))
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub query: SavedQuery,
    /// As they were when it was saved.
    pub fields: Vec<CatalogField>,
    /// Its text can tell as much as its rows, so it is shown only to those who are granted these.
    reads: Vec<String>,
}

/// The user's own come first.
pub async fn visible_to(store: &Store, user: &User) -> sqlx::Result<Vec<Saved>> {
    let sql = "SELECT saved FROM saved_queries WHERE owner = $1 OR shared_name IS NOT NULL ORDER BY owner <> $1, name";
    let texts: Vec<String> = sqlx::query_scalar(sql).bind(&user.name).fetch_all(store.pool()).await?;
    let mut all = texts.iter().map(|text| json::from_text::<Saved>(text)).collect::<Result<Vec<_>, _>>()?;
    all.retain(|saved| saved.query.owner == user.name || user.may_read_all(&saved.reads));
    Ok(all)
}

pub async fn find(store: &Store, user: &User, name: &str) -> sqlx::Result<Option<SavedQuery>> {
    Ok(visible_to(store, user)
        .await?
        .into_iter()
        .map(|saved| saved.query)
        .find(|query| query.name.eq_ignore_ascii_case(name)))
}

/// The author's own, or else the one that is shared.
pub async fn as_named_by(store: &Store, author: &str, name: &str) -> sqlx::Result<Option<SavedQuery>> {
    let sql = "SELECT saved FROM saved_queries WHERE name = $2 AND (owner = $1 OR shared_name IS NOT NULL) ORDER BY owner <> $1";
    let text =
        sqlx::query_scalar(sql).bind(author).bind(storable(&name.to_lowercase())).fetch_optional(store.pool()).await?;
    Ok(json::from_nullable::<Saved>(text)?.map(|saved| saved.query))
}

/// Your saved queries, and the shared ones that read only what is granted to you
#[utoipa::path(get, path = "/queries", tag = "query", security(("token" = ["operator"]), ("token" = ["analyst"])),
    responses((status = OK, body = List<SavedQuery>)))]
async fn list_queries(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<SavedQuery>>> {
    Ok(Json(List { items: visible_to(&core.store, &user).await?.into_iter().map(|saved| saved.query).collect() }))
}

/// Save a query, which SQL can then read as `views.NAME`
#[utoipa::path(put, path = "/queries/{name}", tag = "query", security(("token" = ["analyst"])), params(("name" = String, Path)),
    request_body = NewSavedQuery, responses((status = OK, body = SavedQuery)))]
async fn save_query(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(NewSavedQuery { sql, description, shared }): Body<NewSavedQuery>,
) -> ApiResult<Json<SavedQuery>> {
    name::check("a query", &name).map_err(ApiError::invalid)?;
    let (name, owner) = (name.to_lowercase(), user.name.clone());
    let (inquiry, text) = (Inquiry::without_reading(&core, user), Sql::text(sql.clone()));
    let (schema, reads) = core.in_turn(async move { inquiry.describe(&text).await }).await?;
    let query = SavedQuery {
        name: name.clone(),
        owner: owner.clone(),
        sql,
        description,
        shared,
        saved_at: instant(time::now()),
    };
    let saved = Saved { query, fields: fields_of(&schema, &Kinds::new()), reads };

    let mut transaction = core.store.write().await?;
    let sql = "INSERT INTO saved_queries (owner, name, shared_name, saved) VALUES ($1, $2, $3, $4)
               ON CONFLICT (owner, name) DO UPDATE SET shared_name = $3, saved = $4";
    let upsert = sqlx::query(sql).bind(&owner).bind(&name).bind(shared.then_some(&name)).bind(json::to_text(&saved)?);
    match upsert.execute(&mut *transaction).await {
        Err(sqlx::Error::Database(cause)) if cause.is_unique_violation() => {
            return Err(ApiError::Conflict(format!("someone else shares a query named `{name}`; choose another name")));
        }
        other => other?,
    };
    // A query's own entry names only the view, so this is where its text at that time can be read.
    audit::record(&mut transaction, &owner, "save query", &format!("{name}: {}", saved.query.sql), None).await?;
    transaction.commit().await?;
    Ok(Json(saved.query))
}

/// Delete a query of your own
#[utoipa::path(delete, path = "/queries/{name}", tag = "query", security(("token" = ["analyst"])), params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_query(State(core): State<Arc<Core>>, user: User, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    let delete = sqlx::query("DELETE FROM saved_queries WHERE owner = $1 AND name = $2").bind(&user.name);
    if delete.bind(storable(&name.to_lowercase())).execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(ApiError::NotFound(format!("you have saved no query {name:?}")));
    }
    audit::record(&mut transaction, &user.name, "delete query", &name, None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
