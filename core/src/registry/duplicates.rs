//! Finds an edge that runs twice, as from a copy of its folder.
//!
//! A process claims the name when it starts. One that calls in under another's claim is told so, and if it lives to say
//! that it has been, both were alive at once.

use citypro_model::link::Process;
use citypro_model::time;
use sqlx::AnyConnection;

use crate::http::storable;

/// Gives whether another process has claimed the name. A claim from before `trusted_since` may have come back with a
/// backup.
pub async fn check_in(
    connection: &mut AnyConnection,
    edge: &str,
    process: &Process,
    trusted_since: i64,
) -> sqlx::Result<bool> {
    let (id, now) = (storable(&process.id), time::now());
    let query =
        sqlx::query_scalar::<_, Option<String>>("SELECT process FROM edges WHERE name = $1 AND claimed_at >= $2");
    let holder = query.bind(edge).bind(trusted_since).fetch_optional(&mut *connection).await?.flatten();
    if let Some(holder) = holder.filter(|_| !process.is_new && !process.has_duplicate) {
        return Ok(holder != id);
    }
    let sql =
        "UPDATE edges SET process = $2, claimed_at = $3, duplicated_at = COALESCE($4, duplicated_at) WHERE name = $1";
    let duplicated_at = process.has_duplicate.then_some(now);
    sqlx::query(sql).bind(edge).bind(id).bind(now).bind(duplicated_at).execute(connection).await?;
    Ok(false)
}
