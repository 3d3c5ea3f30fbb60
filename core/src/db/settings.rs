//! What the core keeps in `installation`, beyond the values that it settles once.

use sqlx::AnyConnection;

use super::columns::has_changed;

const SECOND_FACTOR_POLICY: &str = "require second factor";

pub async fn require_second_factor(connection: &mut AnyConnection, is_required: bool) -> sqlx::Result<()> {
    citypro_store::resettle(connection, SECOND_FACTOR_POLICY, &is_required.to_string()).await
}

pub async fn requires_second_factor(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM installation WHERE name = $1 AND value = 'true'").bind(SECOND_FACTOR_POLICY);
    Ok(query.fetch_optional(connection).await?.is_some())
}

/// Notes that the user has been given an agency or a feed. False if anyone had been given it before.
pub async fn note_given(connection: &mut AnyConnection, kind: &str, name: &str, username: &str) -> sqlx::Result<bool> {
    let insert = sqlx::query("INSERT INTO installation (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(format!("given {kind} {name}")).bind(username).execute(connection).await.map(has_changed)
}
