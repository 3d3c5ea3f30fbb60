//! Which file was applied last, so that a restart with an older one does not undo `citypro apply`.

use std::path::PathBuf;

use citypro_crypto::random::random_hex;
use citypro_store::{Store, json};
use sqlx::AnyConnection;

use crate::city::FileOrigin;
use crate::db;

/// Each entry is named by a fingerprint, and says whether `citypro apply` has applied another since.
const FILE: &str = "file";
const SUPERSEDED: &str = "superseded";
const LAST: [&str; 2] = ["application", "last"];

pub async fn is_superseded(connection: &mut AnyConnection, origin: &FileOrigin) -> sqlx::Result<bool> {
    Ok(db::city_file::last(connection, FILE, &origin.fingerprint).await?.is_some_and(|own| own == SUPERSEDED))
}

pub async fn record(connection: &mut AnyConnection, origin: &FileOrigin, supersedes: bool) -> anyhow::Result<()> {
    if supersedes {
        for fingerprint in db::city_file::names(connection, FILE).await? {
            db::city_file::record(connection, FILE, &fingerprint, SUPERSEDED).await?;
        }
    }
    db::city_file::record(connection, FILE, &origin.fingerprint, "applied").await?;
    let last = json::to_text(&(origin.path.to_string_lossy(), random_hex(8)?))?;
    Ok(db::city_file::record(connection, LAST[0], LAST[1], &last).await?)
}

/// Its path on the machine that applied it, and a mark that differs each time.
pub async fn last_applied_file(store: &Store) -> sqlx::Result<Option<(PathBuf, String)>> {
    json::from_nullable(db::city_file::last(&mut *store.reader().await?, LAST[0], LAST[1]).await?)
}

/// The edges that have been restored, and have not enrolled since.
pub async fn restored_edges(store: &Store) -> sqlx::Result<Vec<String>> {
    db::city_file::names(&mut *store.reader().await?, db::city_file::RESTORED_EDGE).await
}
