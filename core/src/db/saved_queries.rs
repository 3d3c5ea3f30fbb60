//! `saved_queries`.

use citypro_model::api::{CatalogField, SavedQuery};
use citypro_store::{Store, json};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use super::columns::{Columns, storable};

#[derive(Serialize, Deserialize)]
pub struct StoredQuery {
    pub query: SavedQuery,
    /// As they were when it was saved.
    pub fields: Vec<CatalogField>,
    /// Its text can tell as much as its rows, so it is shown only to those who are granted these.
    pub reads: Vec<String>,
}

/// The user's own, and then those that are shared, each in order of name.
pub async fn own_and_shared(store: &Store, username: &str) -> sqlx::Result<Vec<StoredQuery>> {
    let sql = "SELECT saved FROM saved_queries WHERE owner = $1 OR shared_name IS NOT NULL ORDER BY owner <> $1, name";
    sqlx::query(sql).bind(username).try_map(|row: AnyRow| row.json("saved")).fetch_all(store.pool()).await
}

pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<StoredQuery>> {
    let query = sqlx::query("SELECT saved FROM saved_queries ORDER BY name, owner");
    query.try_map(|row: AnyRow| row.json("saved")).fetch_all(connection).await
}

pub async fn own(connection: &mut AnyConnection, owner: &str, name: &str) -> sqlx::Result<Option<SavedQuery>> {
    let query = sqlx::query_scalar("SELECT saved FROM saved_queries WHERE owner = $1 AND name = $2");
    let text = query.bind(owner).bind(storable(&name.to_lowercase())).fetch_optional(connection).await?;
    Ok(json::from_nullable::<StoredQuery>(text)?.map(|saved| saved.query))
}

/// The author's own, or else the one that is shared.
pub async fn as_named_by(connection: &mut AnyConnection, author: &str, name: &str) -> sqlx::Result<Option<SavedQuery>> {
    let sql = "SELECT saved FROM saved_queries WHERE name = $2 AND (owner = $1 OR shared_name IS NOT NULL) ORDER BY owner <> $1";
    let text =
        sqlx::query_scalar(sql).bind(author).bind(storable(&name.to_lowercase())).fetch_optional(connection).await?;
    Ok(json::from_nullable::<StoredQuery>(text)?.map(|saved| saved.query))
}

/// Sharing it under a name that another shares violates a unique index.
pub async fn put(connection: &mut AnyConnection, stored: &StoredQuery) -> sqlx::Result<()> {
    let sql = "INSERT INTO saved_queries (owner, name, shared_name, saved) VALUES ($1, $2, $3, $4)
               ON CONFLICT (owner, name) DO UPDATE SET shared_name = $3, saved = $4";
    let SavedQuery { owner, name, shared, .. } = &stored.query;
    let upsert = sqlx::query(sql).bind(owner).bind(name).bind(shared.then_some(name)).bind(json::to_text(stored)?);
    upsert.execute(connection).await.map(drop)
}

pub async fn delete(connection: &mut AnyConnection, owner: &str, name: &str) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM saved_queries WHERE owner = $1 AND name = $2");
    delete.bind(owner).bind(storable(&name.to_lowercase())).execute(connection).await.map(drop)
}
