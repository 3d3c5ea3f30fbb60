//! Finds an edge that runs twice, as from a copy of its folder.
//!
//! A process claims the name when it starts. One that calls in under another's claim is told so, and if it lives to say
//! that it has been, both were alive at once.

use citypro_model::link::Process;
use sqlx::AnyConnection;

use crate::db::{self, storable};

/// Gives whether another process has claimed the name. A claim from before `trusted_since` may have come back with a
/// backup.
pub async fn check_in(
    connection: &mut AnyConnection,
    edge: &str,
    process: &Process,
    trusted_since: i64,
) -> sqlx::Result<bool> {
    let holder = db::edges::claimant(connection, edge, trusted_since).await?;
    if let Some(holder) = holder.filter(|_| !process.is_new && !process.has_duplicate) {
        return Ok(holder != storable(&process.id));
    }
    db::edges::claim(connection, edge, process).await.map(|()| false)
}
