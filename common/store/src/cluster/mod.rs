//! The cluster's tables. Workers keep them; the core shows them, and passes on an administrator's orders.
//!
//! The database's clock decides when a successor may step in. Safety comes from epochs: a checkpoint is written only
//! under its placement's, and a coordinator's decision only under its lease's.

pub mod checkpoints;
pub mod fitness;
pub mod placements;
pub mod workers;

use citypro_model::api::Policy;
use sqlx::AnyConnection;

pub async fn policy(connection: &mut AnyConnection) -> sqlx::Result<Policy> {
    let query = sqlx::query_scalar::<_, String>("SELECT value FROM installation WHERE name = 'placement policy'");
    let chosen = query.fetch_optional(connection).await?;
    chosen
        .map_or(Ok(Policy::default()), |name| name.parse::<Policy>().map_err(|cause| sqlx::Error::Decode(cause.into())))
}

pub async fn set_policy(connection: &mut AnyConnection, policy: Policy) -> sqlx::Result<()> {
    let sql = "INSERT INTO installation (name, value) VALUES ('placement policy', $1)
               ON CONFLICT (name) DO UPDATE SET value = $1";
    sqlx::query(sql).bind(policy.name()).execute(connection).await.map(drop)
}

/// Rises with every change to the registry or to placement.
pub async fn revision(connection: &mut AnyConnection) -> sqlx::Result<i64> {
    let sql = "SELECT CAST(SUM(value) AS BIGINT) FROM counters WHERE name IN ('registry', 'placement')";
    sqlx::query_scalar(sql).fetch_one(connection).await
}
