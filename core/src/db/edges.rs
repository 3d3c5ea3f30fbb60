//! `edges`, and their keys in `signing_keys`.

use std::collections::BTreeMap;
use std::fmt::Debug;

use citypro_model::api::Edge;
use citypro_model::link::Process;
use citypro_model::time::{self, instant};
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

#[derive(Debug, Clone)]
pub struct AgencyEdge {
    pub agency: String,
    pub edge: String,
}

/// A key that has not been cut off.
pub struct TrustedKey {
    pub agency: String,
    pub created_at: i64,
    /// If it is older than this, it is to be replaced.
    pub rotate_at: i64,
    /// How many earlier keys of its edge are still trusted.
    pub older_keys: u64,
}

pub struct DuplicateEdge {
    pub feed: String,
    pub edge: String,
    pub seen_at: i64,
}

pub async fn add(connection: &mut AnyConnection, edge: &str, agency: &str) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO edges (name, agency) VALUES ($1, $2)")
        .bind(edge)
        .bind(agency)
        .execute(connection)
        .await
        .map(drop)
}

pub async fn agency_of(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar("SELECT agency FROM edges WHERE name = $1").bind(storable(edge)).fetch_optional(connection).await
}

/// In order of name, each with its latest trusted key.
pub async fn all(store: &Store) -> sqlx::Result<Vec<Edge>> {
    let sql = "SELECT e.name, e.agency, k.public_key, k.created_at FROM edges e
               LEFT JOIN signing_keys k ON k.edge = e.name AND k.cut_offs IS NULL
               WHERE e.name NOT IN (SELECT id FROM removals WHERE kind = 'edge') ORDER BY e.name, k.created_at DESC";
    let edge = |row: AnyRow| {
        Ok(Edge {
            name: row.try_get("name")?,
            agency: row.try_get("agency")?,
            key: row.try_get("public_key")?,
            key_since: row.try_get::<Option<i64>, _>("created_at")?.map(instant),
        })
    };
    let mut edges = sqlx::query(sql).try_map(edge).fetch_all(store.pool()).await?;
    edges.dedup_by(|later, first| later.name == first.name);
    Ok(edges)
}

pub async fn set_token(connection: &mut AnyConnection, edge: &str, hash: &str, until: i64) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE edges SET token_hash = $2, token_until = $3 WHERE name = $1");
    update.bind(edge).bind(hash).bind(until).execute(connection).await.map(drop)
}

/// Nothing if the token has been spent, or has expired.
pub async fn with_token(store: &Store, hash: &str) -> sqlx::Result<Option<AgencyEdge>> {
    let query = sqlx::query("SELECT name, agency FROM edges WHERE token_hash = $1 AND token_until > $2");
    let edge = |row: AnyRow| Ok(AgencyEdge { agency: row.try_get("agency")?, edge: row.try_get("name")? });
    query.bind(hash).bind(time::now()).try_map(edge).fetch_optional(store.pool()).await
}

pub async fn spend_token(connection: &mut AnyConnection, hash: &str) -> sqlx::Result<bool> {
    sqlx::query("UPDATE edges SET token_hash = NULL WHERE token_hash = $1")
        .bind(hash)
        .execute(connection)
        .await
        .map(has_changed)
}

pub async fn end_token(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE edges SET token_hash = NULL WHERE name = $1").bind(edge).execute(connection).await.map(drop)
}

pub async fn trusted_key(connection: &mut AnyConnection, public_key: &str) -> sqlx::Result<Option<TrustedKey>> {
    let sql = "SELECT k.created_at, e.rotate_at, e.agency, (SELECT COUNT(*) FROM signing_keys older
                   WHERE older.edge = e.name AND older.cut_offs IS NULL AND older.created_at < k.created_at) AS older_keys
               FROM signing_keys k JOIN edges e ON e.name = k.edge WHERE k.public_key = $1 AND k.cut_offs IS NULL";
    let key = |row: AnyRow| {
        Ok(TrustedKey {
            agency: row.try_get("agency")?,
            created_at: row.try_get("created_at")?,
            rotate_at: row.try_get("rotate_at")?,
            older_keys: row.unsigned("older_keys")?,
        })
    };
    sqlx::query(sql).bind(public_key).try_map(key).fetch_optional(connection).await
}

pub async fn ask_to_rotate(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE edges SET rotate_at = $2 WHERE name = $1")
        .bind(edge)
        .bind(time::now())
        .execute(connection)
        .await
        .map(drop)
}

/// Ends the edge's keys, or those that were made before a time. `offsets` say, by topic, from where they sign nothing.
pub async fn cut_off_keys(
    connection: &mut AnyConnection,
    edge: &str,
    created_before: Option<i64>,
    offsets: &BTreeMap<String, u64>,
) -> sqlx::Result<()> {
    let sql = "UPDATE signing_keys SET cut_offs = $3 WHERE edge = $1 AND created_at < $2 AND cut_offs IS NULL";
    let update = sqlx::query(sql).bind(edge).bind(created_before.unwrap_or(i64::MAX)).bind(json::to_text(offsets)?);
    update.execute(connection).await.map(drop)
}

/// Has every key that is cut off sign nothing at any offset.
pub async fn cut_off_from_the_start(connection: &mut AnyConnection) -> sqlx::Result<()> {
    sqlx::query("UPDATE signing_keys SET cut_offs = '{}' WHERE cut_offs IS NOT NULL")
        .execute(connection)
        .await
        .map(drop)
}

/// The process that last claimed the edge's name, unless that was before `since`.
pub async fn claimant(connection: &mut AnyConnection, edge: &str, since: i64) -> sqlx::Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT process FROM edges WHERE name = $1 AND claimed_at >= $2");
    query.bind(edge).bind(since).fetch_optional(connection).await.map(Option::flatten)
}

pub async fn claim(connection: &mut AnyConnection, edge: &str, process: &Process) -> sqlx::Result<()> {
    let sql =
        "UPDATE edges SET process = $2, claimed_at = $3, duplicated_at = COALESCE($4, duplicated_at) WHERE name = $1";
    let now = time::now();
    let update = sqlx::query(sql).bind(edge).bind(storable(&process.id)).bind(now);
    update.bind(process.has_duplicate.then_some(now)).execute(connection).await.map(drop)
}

/// One for each feed of each edge that has run twice since then.
pub async fn duplicated_since(connection: &mut AnyConnection, since: i64) -> sqlx::Result<Vec<DuplicateEdge>> {
    let sql = "SELECT f.feed, f.edge, e.duplicated_at FROM edges e JOIN feed_edges f ON f.edge = e.name
               WHERE e.duplicated_at > $1";
    let duplicate = |row: AnyRow| {
        Ok(DuplicateEdge {
            feed: row.try_get("feed")?,
            edge: row.try_get("edge")?,
            seen_at: row.try_get("duplicated_at")?,
        })
    };
    sqlx::query(sql).bind(since).try_map(duplicate).fetch_all(connection).await
}
