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

/// In order.
pub async fn names(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT name FROM agencies ORDER BY name").fetch_all(connection).await
}

/// In order of name, as are the edges and feeds of each.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Agency>> {
    let edges: Vec<(String, String)> =
        sqlx::query_as("SELECT agency, name FROM edges ORDER BY name").fetch_all(&mut *connection).await?;
    let feeds: Vec<(String, String)> =
        sqlx::query_as("SELECT agency, name FROM feeds ORDER BY name").fetch_all(&mut *connection).await?;
    let owned = |all: &[(String, String)], agency: &str| {
        all.iter().filter(|(owner, _)| owner == agency).map(|(_, name)| name.clone()).collect()
    };
    let agency = |name: String| Agency { edges: owned(&edges, &name), feeds: owned(&feeds, &name), name };
    Ok(names(connection).await?.into_iter().map(agency).collect())
}
