//! `api_tokens`.

use citypro_model::api::ApiToken;
use citypro_model::time::{self, instant};
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

pub struct OwnedToken {
    pub owner: String,
    pub scope: ApiToken,
}

fn scope(row: &AnyRow) -> sqlx::Result<ApiToken> {
    Ok(ApiToken {
        name: row.try_get("name")?,
        roles: row.json("roles")?,
        feeds: row.json("feeds")?,
        expires_at: instant(row.try_get("expires_at")?),
    })
}

/// Nothing if it has expired.
pub async fn find(store: &Store, hash: &str) -> sqlx::Result<Option<OwnedToken>> {
    let query =
        sqlx::query("SELECT * FROM api_tokens WHERE hash = $1 AND expires_at > $2").bind(hash).bind(time::now());
    let token = |row: AnyRow| Ok(OwnedToken { owner: row.try_get("username")?, scope: scope(&row)? });
    query.try_map(token).fetch_optional(store.pool()).await
}

pub async fn of_user(connection: &mut AnyConnection, username: &str) -> sqlx::Result<Vec<ApiToken>> {
    let query = sqlx::query("SELECT * FROM api_tokens WHERE username = $1 ORDER BY name").bind(username);
    query.try_map(|row| scope(&row)).fetch_all(connection).await
}

/// It replaces any of the user's with that name.
pub async fn put(connection: &mut AnyConnection, username: &str, hash: &str, token: &ApiToken) -> sqlx::Result<()> {
    let sql = "INSERT INTO api_tokens (hash, username, name, roles, feeds, expires_at) VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT (username, name) DO UPDATE SET hash = $1, roles = $4, feeds = $5, expires_at = $6";
    let upsert = sqlx::query(sql).bind(hash).bind(username).bind(&token.name);
    let upsert = upsert.bind(json::to_text(&token.roles)?).bind(json::to_text(&token.feeds)?);
    upsert.bind(token.expires_at.timestamp_micros()).execute(connection).await.map(drop)
}

pub async fn delete(connection: &mut AnyConnection, username: &str, name: &str) -> sqlx::Result<bool> {
    let delete = sqlx::query("DELETE FROM api_tokens WHERE username = $1 AND name = $2");
    delete.bind(username).bind(storable(name)).execute(connection).await.map(has_changed)
}

pub async fn delete_all(connection: &mut AnyConnection, username: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM api_tokens WHERE username = $1").bind(username).execute(connection).await.map(drop)
}
