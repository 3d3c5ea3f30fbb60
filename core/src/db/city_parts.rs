//! `city_parts`: the city's settings, layers and reports.

use citypro_store::{Counter, json};
use serde_json::Value;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

pub const SETTING: &str = "setting";
pub const LAYER: &str = "layer";
pub const REPORT: &str = "report";

/// In order, each with its name.
pub async fn of_kind(connection: &mut AnyConnection, kind: &str) -> sqlx::Result<Vec<(String, Value)>> {
    let query = sqlx::query("SELECT name, content FROM city_parts WHERE kind = $1 ORDER BY position, name").bind(kind);
    query.try_map(|row: AnyRow| Ok((row.try_get("name")?, row.json("content")?))).fetch_all(connection).await
}

/// A new one comes last.
pub async fn put(connection: &mut AnyConnection, kind: &str, name: &str, content: &Value) -> sqlx::Result<bool> {
    let sql = "INSERT INTO city_parts (kind, name, position, content)
               VALUES ($1, $2, (SELECT COALESCE(MAX(position), 0) + 1 FROM city_parts WHERE kind = $1), $3)
               ON CONFLICT (kind, name) DO UPDATE SET content = $3 WHERE city_parts.content <> $3";
    let done = sqlx::query(sql).bind(kind).bind(name).bind(json::to_text(content)?).execute(&mut *connection).await?;
    announce(connection, has_changed(done)).await
}

pub async fn delete(connection: &mut AnyConnection, kind: &str, name: &str) -> sqlx::Result<bool> {
    let delete = sqlx::query("DELETE FROM city_parts WHERE kind = $1 AND name = $2").bind(kind).bind(storable(name));
    let done = delete.execute(&mut *connection).await?;
    announce(connection, has_changed(done)).await
}

/// Puts these before all others of their kind, in this order.
pub async fn put_first(connection: &mut AnyConnection, kind: &str, names: &[&str]) -> sqlx::Result<()> {
    for (name, position) in names.iter().zip(-(names.len() as i64)..) {
        let update =
            sqlx::query("UPDATE city_parts SET position = $3 WHERE kind = $1 AND name = $2 AND position <> $3");
        let done = update.bind(kind).bind(*name).bind(position).execute(&mut *connection).await?;
        announce(connection, has_changed(done)).await?;
    }
    Ok(())
}

async fn announce(connection: &mut AnyConnection, has_changed: bool) -> sqlx::Result<bool> {
    Counter::City.raise(connection, has_changed.into()).await.map(|_| has_changed)
}
