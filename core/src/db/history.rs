//! `table_history` and `query_history`: what tables and saved queries held before.

use citypro_model::api::{SavedQuery, TableRevision};
use citypro_model::time::{self, instant};
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, storable};

/// Fewer than for a query, since each may be tens of megabytes.
const MOST_OF_A_TABLE: i64 = 10;
const MOST_OF_A_QUERY: i64 = 100;

pub async fn add_table(
    connection: &mut AnyConnection,
    name: &str,
    actor: &str,
    row_count: usize,
    content: &str,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO table_history (name, number, replaced_by, replaced_at, row_count, content)
               VALUES ($1, (SELECT COALESCE(MAX(number), 0) + 1 FROM table_history WHERE name = $1), $2, $3, $4, $5)
               RETURNING number";
    let insert = sqlx::query_scalar(sql).bind(name).bind(actor).bind(time::now()).bind(row_count as i64).bind(content);
    let number: i64 = insert.fetch_one(&mut *connection).await?;
    let delete = sqlx::query("DELETE FROM table_history WHERE name = $1 AND number <= $2");
    delete.bind(name).bind(number - MOST_OF_A_TABLE).execute(connection).await.map(drop)
}

/// Latest first.
pub async fn of_table(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Vec<TableRevision>> {
    let sql =
        "SELECT number, row_count, replaced_by, replaced_at FROM table_history WHERE name = $1 ORDER BY number DESC";
    let revision = |row: AnyRow| {
        Ok(TableRevision {
            number: row.unsigned("number")? as u32,
            rows: row.unsigned("row_count")?,
            replaced_by: row.try_get("replaced_by")?,
            replaced_at: instant(row.try_get("replaced_at")?),
        })
    };
    sqlx::query(sql).bind(name).try_map(revision).fetch_all(connection).await
}

pub async fn table_content(connection: &mut AnyConnection, name: &str, number: u32) -> sqlx::Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT content FROM table_history WHERE name = $1 AND number = $2");
    query.bind(name).bind(i64::from(number)).fetch_optional(connection).await
}

pub async fn tables(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT DISTINCT name FROM table_history").fetch_all(connection).await
}

pub async fn forget_table(connection: &mut AnyConnection, name: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM table_history WHERE name = $1").bind(name).execute(connection).await.map(drop)
}

pub async fn add_query(connection: &mut AnyConnection, query: &SavedQuery) -> sqlx::Result<()> {
    let sql = "INSERT INTO query_history (owner, name, number, replaced_at, query) VALUES ($1, $2,
                   (SELECT COALESCE(MAX(number), 0) + 1 FROM query_history WHERE owner = $1 AND name = $2), $3, $4)
               RETURNING number";
    let insert = sqlx::query_scalar(sql).bind(&query.owner).bind(&query.name).bind(time::now());
    let number: i64 = insert.bind(json::to_text(query)?).fetch_one(&mut *connection).await?;
    let delete = sqlx::query("DELETE FROM query_history WHERE owner = $1 AND name = $2 AND number <= $3");
    delete.bind(&query.owner).bind(&query.name).bind(number - MOST_OF_A_QUERY).execute(connection).await.map(drop)
}

/// Latest first.
pub async fn of_query(store: &Store, owner: &str, name: &str) -> sqlx::Result<Vec<SavedQuery>> {
    let query = sqlx::query("SELECT query FROM query_history WHERE owner = $1 AND name = $2 ORDER BY number DESC");
    let query = query.bind(owner).bind(storable(&name.to_lowercase()));
    query.try_map(|row: AnyRow| row.json("query")).fetch_all(store.pool()).await
}

pub async fn forget_before(store: &Store, time: i64) -> sqlx::Result<()> {
    for sql in ["DELETE FROM table_history WHERE replaced_at < $1", "DELETE FROM query_history WHERE replaced_at < $1"]
    {
        sqlx::query(sql).bind(time).execute(&mut *store.writer().await?).await?;
    }
    Ok(())
}
