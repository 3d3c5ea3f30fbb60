//! Claims that lapse unless they are renewed. They spare work, and nothing's safety rests on them.

use citypro_model::time;
use sqlx::AnyPool;

/// Starts the name of each backup's. While one stands, files that have been replaced are kept.
pub const BACKUP: &str = "backup";

/// Takes or renews a claim for this many microseconds. False if it is another's.
pub async fn hold(pool: &AnyPool, name: &str, holder: &str, span: i64) -> sqlx::Result<bool> {
    let sql = "INSERT INTO leases (name, holder, epoch, expires_at) VALUES ($1, $2, 0, $3)
               ON CONFLICT (name) DO UPDATE SET holder = $2, expires_at = $3
               WHERE leases.holder = $2 OR leases.expires_at < $4";
    let now = time::now();
    Ok(sqlx::query(sql).bind(name).bind(holder).bind(now + span).bind(now).execute(pool).await?.rows_affected() == 1)
}

pub async fn release(pool: &AnyPool, name: &str, holder: &str) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM leases WHERE name = $1 AND holder = $2");
    delete.bind(name).bind(holder).execute(pool).await.map(drop)
}

/// Those that stand and whose names start with `prefix`, each as the rest of its name and its holder, in order.
pub async fn standing(pool: &AnyPool, prefix: &str) -> sqlx::Result<Vec<(String, String)>> {
    let query = sqlx::query_as("SELECT name, holder FROM leases WHERE expires_at >= $1 ORDER BY name");
    let all: Vec<(String, String)> = query.bind(time::now()).fetch_all(pool).await?;
    Ok(all.into_iter().filter_map(|(name, holder)| Some((name.strip_prefix(prefix)?.to_owned(), holder))).collect())
}
