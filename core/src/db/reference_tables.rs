//! `reference_tables`, which holds each version of each, and `table_owners`.

use std::collections::BTreeMap;

use citypro_model::link::TableVersion;
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, storable};

/// When a version that replaced another applies.
pub struct VersionTiming {
    pub table: String,
    pub applies_from: i64,
    /// By edge, what its clock adds to that.
    pub clock_offsets: BTreeMap<String, i64>,
}

fn version(row: AnyRow) -> sqlx::Result<TableVersion> {
    Ok(TableVersion {
        applies_from: row.try_get("applies_from")?,
        clock_offsets: row.json("clock_offsets")?,
        rows: row.try_get("content")?,
    })
}

pub async fn names(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT DISTINCT name FROM reference_tables").fetch_all(connection).await
}

pub async fn latest(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<TableVersion>> {
    let query = sqlx::query("SELECT * FROM reference_tables WHERE name = $1 ORDER BY applies_from DESC LIMIT 1");
    query.bind(storable(name)).try_map(version).fetch_optional(connection).await
}

/// When the latest version of each applies from, by name.
pub async fn latest_times(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<String, i64>> {
    let query = sqlx::query_as("SELECT name, MAX(applies_from) FROM reference_tables GROUP BY name");
    query.fetch_all(connection).await.map(BTreeMap::from_iter)
}

pub async fn delete(connection: &mut AnyConnection, name: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM reference_tables WHERE name = $1").bind(name).execute(connection).await.map(drop)
}

pub async fn versions(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Vec<TableVersion>> {
    sqlx::query("SELECT * FROM reference_tables WHERE name = $1")
        .bind(name)
        .try_map(version)
        .fetch_all(connection)
        .await
}

/// Of any table.
pub async fn last_applies_from(connection: &mut AnyConnection) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar("SELECT MAX(applies_from) FROM reference_tables").fetch_one(connection).await
}

pub async fn add_version(connection: &mut AnyConnection, name: &str, version: &TableVersion) -> sqlx::Result<()> {
    let sql = "INSERT INTO reference_tables (name, applies_from, clock_offsets, content) VALUES ($1, $2, $3, $4)";
    let insert = sqlx::query(sql).bind(name).bind(version.applies_from).bind(json::to_text(&version.clock_offsets)?);
    insert.bind(&version.rows).execute(connection).await.map(drop)
}

pub async fn set_rows(connection: &mut AnyConnection, name: &str, applies_from: i64, rows: &str) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE reference_tables SET content = $3 WHERE name = $1 AND applies_from = $2");
    update.bind(name).bind(applies_from).bind(rows).execute(connection).await.map(drop)
}

pub async fn delete_version(connection: &mut AnyConnection, name: &str, applies_from: i64) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM reference_tables WHERE name = $1 AND applies_from = $2");
    delete.bind(name).bind(applies_from).execute(connection).await.map(drop)
}

/// The versions that had been replaced before this time.
pub async fn delete_replaced_before(connection: &mut AnyConnection, name: &str, time: i64) -> sqlx::Result<()> {
    let sql = "DELETE FROM reference_tables WHERE name = $1 AND applies_from <
                   (SELECT MAX(applies_from) FROM reference_tables WHERE name = $1 AND applies_from < $2)";
    sqlx::query(sql).bind(name).bind(time).execute(connection).await.map(drop)
}

/// Of every version but each table's first.
pub async fn timings(connection: &mut AnyConnection) -> sqlx::Result<Vec<VersionTiming>> {
    let sql = "SELECT name, applies_from, clock_offsets FROM reference_tables t
               WHERE applies_from > (SELECT MIN(applies_from) FROM reference_tables WHERE name = t.name)";
    let timing = |row: AnyRow| {
        Ok(VersionTiming {
            table: row.try_get("name")?,
            applies_from: row.try_get("applies_from")?,
            clock_offsets: row.json("clock_offsets")?,
        })
    };
    sqlx::query(sql).try_map(timing).fetch_all(connection).await
}

pub async fn set_clock_offsets(connection: &mut AnyConnection, timing: &VersionTiming) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE reference_tables SET clock_offsets = $3 WHERE name = $1 AND applies_from = $2");
    let update = update.bind(&timing.table).bind(timing.applies_from).bind(json::to_text(&timing.clock_offsets)?);
    update.execute(connection).await.map(drop)
}

pub async fn owner(connection: &mut AnyConnection, table: &str) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar("SELECT owner FROM table_owners WHERE name = $1")
        .bind(storable(table))
        .fetch_optional(connection)
        .await
}

/// Each table's name and its owner's, in order of the first.
pub async fn owners(connection: &mut AnyConnection) -> sqlx::Result<Vec<(String, String)>> {
    sqlx::query_as("SELECT name, owner FROM table_owners ORDER BY name").fetch_all(connection).await
}

pub async fn without_owners(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT DISTINCT name FROM reference_tables WHERE name NOT IN (SELECT name FROM table_owners)";
    sqlx::query_scalar(sql).fetch_all(connection).await
}

/// A table that has one keeps it.
pub async fn offer_owner(connection: &mut AnyConnection, table: &str, owner: &str) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO table_owners (name, owner) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(storable(table)).bind(owner).execute(connection).await.map(drop)
}

pub async fn set_owner(connection: &mut AnyConnection, table: &str, owner: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO table_owners (name, owner) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET owner = $2";
    sqlx::query(sql).bind(table).bind(owner).execute(connection).await.map(drop)
}
