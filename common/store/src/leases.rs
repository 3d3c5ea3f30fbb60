//! Rights that lapse unless they are renewed, timed by the database's clock.

use std::time::Duration;

use sqlx::AnyConnection;

use crate::clock;

/// The right to place the cluster's rules.
pub const COORDINATOR: &str = "coordinator";
/// Starts the name of each backup's. While one stands, files that have been replaced are kept.
pub const BACKUP: &str = "backup";

/// One taking of a lease. Any later taking ends it, even by the same holder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch(i64);

/// Takes a lease, or takes it again. Nothing if another's has yet to lapse.
pub async fn hold(
    connection: &mut AnyConnection,
    name: &str,
    holder: &str,
    span: Duration,
) -> sqlx::Result<Option<Epoch>> {
    // Epochs start from the clock, so a lease that was released does not use one again.
    let sql = "INSERT INTO leases (name, holder, epoch, expires_at) VALUES ($1, $2, $3, $4)
               ON CONFLICT (name) DO UPDATE SET holder = $2, epoch = leases.epoch + 1, expires_at = $4
               WHERE leases.holder = $2 OR leases.expires_at <= $3
               RETURNING epoch";
    let now = clock::now(connection).await?;
    let upsert = sqlx::query_scalar(sql).bind(name).bind(holder).bind(now).bind(clock::after(now, span));
    Ok(upsert.fetch_optional(connection).await?.map(Epoch))
}

/// Whether it is still held. If so, nobody can take it before the caller's transaction ends.
pub async fn extend(connection: &mut AnyConnection, name: &str, epoch: Epoch, span: Duration) -> sqlx::Result<bool> {
    let until = clock::after(clock::now(connection).await?, span);
    let update = sqlx::query("UPDATE leases SET expires_at = $3 WHERE name = $1 AND epoch = $2");
    Ok(update.bind(name).bind(epoch.0).bind(until).execute(connection).await?.rows_affected() == 1)
}

pub async fn release(connection: &mut AnyConnection, name: &str, holder: &str) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM leases WHERE name = $1 AND holder = $2");
    delete.bind(name).bind(holder).execute(connection).await.map(drop)
}

/// Those that stand and whose names start with `prefix`, each as the rest of its name and its holder, in order.
pub async fn standing(connection: &mut AnyConnection, prefix: &str) -> sqlx::Result<Vec<(String, String)>> {
    let query = sqlx::query_as("SELECT name, holder FROM leases WHERE expires_at > $1 ORDER BY name");
    let all: Vec<(String, String)> = query.bind(clock::now(connection).await?).fetch_all(connection).await?;
    Ok(all.into_iter().filter_map(|(name, holder)| Some((name.strip_prefix(prefix)?.to_owned(), holder))).collect())
}
