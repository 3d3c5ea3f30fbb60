//! What the city file said of each thing when it was last applied.

use sqlx::AnyConnection;

pub async fn last(connection: &mut AnyConnection, kind: &str, name: &str) -> sqlx::Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT applied FROM city_file_entries WHERE kind = $1 AND name = $2");
    query.bind(kind).bind(name).fetch_optional(connection).await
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
