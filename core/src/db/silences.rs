//! `silences`.

use citypro_model::api::Silence;
use citypro_model::time;
use citypro_store::{Store, json};
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use super::columns::Columns;

pub struct StoredSilence {
    pub silence: Silence,
    /// Those whose alerts it may hold, so that nobody silences what they cannot see.
    pub feeds: Vec<String>,
}

/// The first to end comes first.
pub async fn in_force(connection: &mut AnyConnection) -> sqlx::Result<Vec<StoredSilence>> {
    let query = sqlx::query("SELECT silence, feeds FROM silences WHERE ends_at > $1 ORDER BY ends_at, id");
    let stored = |row: AnyRow| Ok(StoredSilence { silence: row.json("silence")?, feeds: row.json("feeds")? });
    query.bind(time::now()).try_map(stored).fetch_all(connection).await
}

/// The ids of those whose alerts have yet to be released.
pub async fn ended(store: &Store) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT id FROM silences WHERE ends_at <= $1").bind(time::now()).fetch_all(store.pool()).await
}

/// Those that may hold alerts of the feed.
pub async fn of_feed(store: &Store, feed: &str) -> sqlx::Result<Vec<Silence>> {
    let query = sqlx::query("SELECT silence FROM silences WHERE REPLACE(feeds, $1, '') <> feeds");
    query.bind(json::to_text(&feed)?).try_map(|row: AnyRow| row.json("silence")).fetch_all(store.pool()).await
}

pub async fn add(connection: &mut AnyConnection, silence: &Silence, feeds: &[String]) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO silences (id, silence, feeds, ends_at) VALUES ($1, $2, $3, $4)");
    let insert = insert.bind(&silence.id).bind(json::to_text(silence)?).bind(json::to_text(&feeds)?);
    insert.bind(silence.terms.until.timestamp_micros()).execute(connection).await.map(drop)
}

pub async fn end(connection: &mut AnyConnection, id: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE silences SET ends_at = 0 WHERE id = $1").bind(id).execute(connection).await.map(drop)
}

pub async fn delete(connection: &mut AnyConnection, id: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM silences WHERE id = $1").bind(id).execute(connection).await.map(drop)
}
