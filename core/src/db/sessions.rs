//! `sessions`.

use citypro_store::Store;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed};

pub struct StoredSession {
    pub username: String,
    pub used_at: i64,
    /// It began without a second factor that is required.
    pub lacks_second_factor: bool,
}

pub async fn add(connection: &mut AnyConnection, id: &str, session: &StoredSession) -> sqlx::Result<()> {
    let sql = "INSERT INTO sessions (id, username, refreshes, started_at, used_at, lacks_second_factor)
               VALUES ($1, $2, 0, $3, $3, $4)";
    let insert = sqlx::query(sql).bind(id).bind(&session.username).bind(session.used_at);
    insert.bind(i64::from(session.lacks_second_factor)).execute(connection).await.map(drop)
}

pub async fn find(store: &Store, id: &str, started_after: i64, used_after: i64) -> sqlx::Result<Option<StoredSession>> {
    let query = sqlx::query("SELECT * FROM sessions WHERE id = $1 AND started_at > $2 AND used_at > $3");
    let session = |row: AnyRow| {
        Ok(StoredSession {
            username: row.try_get("username")?,
            used_at: row.try_get("used_at")?,
            lacks_second_factor: row.flag("lacks_second_factor")?,
        })
    };
    query.bind(id).bind(started_after).bind(used_after).try_map(session).fetch_optional(store.pool()).await
}

pub async fn note_use(store: &Store, id: &str, at: i64) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE sessions SET used_at = $2 WHERE id = $1").bind(id).bind(at);
    update.execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn note_second_factor(connection: &mut AnyConnection, id: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE sessions SET lacks_second_factor = 0 WHERE id = $1")
        .bind(id)
        .execute(connection)
        .await
        .map(drop)
}

/// False unless it has been refreshed just so often.
pub async fn refresh(store: &Store, id: &str, refreshes: i64) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE sessions SET refreshes = refreshes + 1 WHERE id = $1 AND refreshes = $2");
    update.bind(id).bind(refreshes).execute(&mut *store.writer().await?).await.map(has_changed)
}

pub async fn end(store: &Store, id: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM sessions WHERE id = $1").bind(id).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn end_idle(connection: &mut AnyConnection, used_before: i64) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM sessions WHERE used_at < $1").bind(used_before).execute(connection).await.map(drop)
}

pub async fn end_all(connection: &mut AnyConnection, username: &str, except: Option<&str>) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM sessions WHERE username = $1 AND id <> $2");
    delete.bind(username).bind(except.unwrap_or_default()).execute(connection).await.map(drop)
}
