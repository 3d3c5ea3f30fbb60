//! `city_file_entries`, which holds what the file said of each thing when it was last applied, and `city_file_conflicts`.

use std::collections::BTreeMap;

use citypro_crypto::random::random_hex;
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, nullable_text, storable};

/// The kind of an entry that tells `citypro up` to enrol its edge again.
pub const RESTORED_EDGE: &str = "restored edge";

/// Something that was changed both in the city file and through the API.
pub struct Conflict {
    pub kind: String,
    pub name: String,
    pub title: String,
    /// Its alert, and what was overridden, are for those who are granted these.
    pub feeds: Vec<String>,
    pub overridden: Option<String>,
}

pub async fn last(connection: &mut AnyConnection, kind: &str, name: &str) -> sqlx::Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT applied FROM city_file_entries WHERE kind = $1 AND name = $2");
    query.bind(kind).bind(storable(name)).fetch_optional(connection).await
}

pub async fn names(connection: &mut AnyConnection, kind: &str) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT name FROM city_file_entries WHERE kind = $1").bind(kind).fetch_all(connection).await
}

pub async fn record(connection: &mut AnyConnection, kind: &str, name: &str, applied: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO city_file_entries (kind, name, applied) VALUES ($1, $2, $3)
               ON CONFLICT (kind, name) DO UPDATE SET applied = $3";
    sqlx::query(sql).bind(kind).bind(name).bind(applied).execute(connection).await.map(drop)
}

pub async fn forget(connection: &mut AnyConnection, kind: &str, name: &str) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM city_file_entries WHERE kind = $1 AND name = $2");
    delete.bind(kind).bind(name).execute(connection).await.map(drop)
}

fn conflict(row: &AnyRow) -> sqlx::Result<Conflict> {
    Ok(Conflict {
        kind: row.try_get("kind")?,
        name: row.try_get("name")?,
        title: row.try_get("title")?,
        feeds: row.json("feeds")?,
        overridden: row.nullable_json("overridden")?,
    })
}

pub async fn add_conflict(connection: &mut AnyConnection, conflict: &Conflict) -> sqlx::Result<()> {
    let sql =
        "INSERT INTO city_file_conflicts (id, kind, name, title, feeds, overridden) VALUES ($1, $2, $3, $4, $5, $6)";
    let insert = sqlx::query(sql).bind(random_hex(16)?).bind(&conflict.kind).bind(&conflict.name).bind(&conflict.title);
    // As JSON, since PostgreSQL's text cannot hold every character that a table can.
    let overridden = nullable_text(conflict.overridden.as_ref())?;
    insert.bind(json::to_text(&conflict.feeds)?).bind(overridden).execute(connection).await.map(drop)
}

pub async fn delete_conflict(connection: &mut AnyConnection, id: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM city_file_conflicts WHERE id = $1").bind(id).execute(connection).await.map(drop)
}

/// The open alerts of `rule` whose conflicts have been deleted.
pub async fn alerts_without_conflicts(store: &Store, rule: &str) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT id FROM alerts WHERE status = 'open' AND rule_name = $1
               AND NOT EXISTS (SELECT 1 FROM city_file_conflicts c WHERE c.id = alerts.id)";
    sqlx::query_scalar(sql).bind(rule).fetch_all(store.pool()).await
}

/// Its id is its alert's.
pub async fn find_conflict(store: &Store, id: &str) -> sqlx::Result<Option<Conflict>> {
    let query = sqlx::query("SELECT * FROM city_file_conflicts WHERE id = $1").bind(id);
    query.try_map(|row| conflict(&row)).fetch_optional(store.pool()).await
}

/// Each with its id.
pub async fn conflicts_without_alerts(store: &Store) -> sqlx::Result<Vec<(String, Conflict)>> {
    let sql = "SELECT * FROM city_file_conflicts c WHERE NOT EXISTS (SELECT 1 FROM alerts WHERE alerts.id = c.id)";
    sqlx::query(sql).try_map(|row: AnyRow| Ok((row.try_get("id")?, conflict(&row)?))).fetch_all(store.pool()).await
}

/// By name, what the file last said of each thing of this kind.
pub async fn of_kind(connection: &mut AnyConnection, kind: &str) -> sqlx::Result<BTreeMap<String, String>> {
    let query = sqlx::query_as("SELECT name, applied FROM city_file_entries WHERE kind = $1").bind(kind);
    query.fetch_all(connection).await.map(BTreeMap::from_iter)
}

/// By id.
pub async fn conflicts(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<String, Conflict>> {
    let query = sqlx::query("SELECT * FROM city_file_conflicts");
    query
        .try_map(|row: AnyRow| Ok((row.try_get("id")?, conflict(&row)?)))
        .fetch_all(connection)
        .await
        .map(BTreeMap::from_iter)
}
