//! `agencies`.

use citypro_model::api::Agency;
use sqlx::AnyConnection;

use super::columns::has_changed;

pub async fn add(connection: &mut AnyConnection, name: &str) -> sqlx::Result<bool> {
    sqlx::query("INSERT INTO agencies (name) VALUES ($1) ON CONFLICT DO NOTHING")
        .bind(name)
        .execute(connection)
        .await
        .map(has_changed)
}

/// In order, without those that have been removed.
pub async fn names(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    let sql =
        "SELECT name FROM agencies WHERE name NOT IN (SELECT id FROM removals WHERE kind = 'agency') ORDER BY name";
    sqlx::query_scalar(sql).fetch_all(connection).await
}

/// In order of name, as are the edges and feeds of each.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Agency>> {
    let sql =
        "SELECT agency, name FROM edges WHERE name NOT IN (SELECT id FROM removals WHERE kind = 'edge') ORDER BY name";
    let edges: Vec<(String, String)> = sqlx::query_as(sql).fetch_all(&mut *connection).await?;
    let sql =
        "SELECT agency, name FROM feeds WHERE name NOT IN (SELECT id FROM removals WHERE kind = 'feed') ORDER BY name";
    let feeds: Vec<(String, String)> = sqlx::query_as(sql).fetch_all(&mut *connection).await?;
    let owned = |all: &[(String, String)], agency: &str| {
        all.iter().filter(|(owner, _)| owner == agency).map(|(_, name)| name.clone()).collect()
    };
    let agency = |name: String| Agency { edges: owned(&edges, &name), feeds: owned(&feeds, &name), name };
    Ok(names(connection).await?.into_iter().map(agency).collect())
}
