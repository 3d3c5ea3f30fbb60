//! `erasures`, `erased_rows` and `concealments`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Debug;

use citypro_model::link::Cut;
use citypro_model::{Contract, time};
use citypro_store::{Store, bulk, json};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, nullable_text, storable};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ErasureScope {
    /// As in [`HashedSpellings`].
    pub loose: Vec<(usize, String)>,
    /// By edge.
    pub cuts: BTreeMap<String, Cut>,
    /// By the id of each rule, the last version whose state may have held the subject's rows.
    pub versions: BTreeMap<String, u32>,
    /// After a restore, edges read their sources again, so rows of events from before the erasure are covered too.
    pub covers_history: bool,
    pub is_logged: bool,
    /// The repository held rows of the subject's.
    pub was_stored: bool,
}

pub struct StoredErasure {
    pub id: String,
    pub feed: String,
    pub field: String,
    pub value_hash: String,
    pub erased_at: i64,
    pub actor: String,
    pub purpose: String,
    /// Absent for one of the first format.
    pub scope: Option<ErasureScope>,
    /// Rises whenever more of its rows have come.
    pub round: i64,
    /// The damaged files that it could not look into.
    pub skipped_files: Option<HashSet<String>>,
    /// Those that it has found and not yet logged in whole.
    pub erased_rows: i64,
}

/// A field that has been made private since rows were stored.
pub struct Concealment {
    pub feed: String,
    pub field: String,
    pub concealed_at: i64,
    /// How often what is stored has been gone through since.
    pub passes: i64,
}

/// By origin and sequence.
pub type RowIds = BTreeSet<(String, u64)>;

fn erasure(row: AnyRow) -> sqlx::Result<StoredErasure> {
    Ok(StoredErasure {
        id: row.try_get("id")?,
        feed: row.try_get("feed")?,
        field: row.try_get("field")?,
        value_hash: row.try_get("value_hash")?,
        erased_at: row.try_get("erased_at")?,
        actor: row.try_get("actor")?,
        purpose: row.try_get("purpose")?,
        scope: row.nullable_json("scope")?,
        round: row.try_get("round")?,
        skipped_files: row.nullable_json("skipped_files")?,
        erased_rows: row.try_get::<Option<i64>, _>("erased_rows")?.unwrap_or(0),
    })
}

/// Those of one feed, or of all, in order of id.
pub async fn list(connection: &mut AnyConnection, feed: Option<&str>) -> sqlx::Result<Vec<StoredErasure>> {
    let query = sqlx::query("SELECT * FROM erasures WHERE feed = COALESCE($1, feed) ORDER BY id");
    query.bind(feed.map(storable)).try_map(erasure).fetch_all(connection).await
}

pub async fn unfinished(connection: &mut AnyConnection) -> sqlx::Result<Vec<StoredErasure>> {
    sqlx::query("SELECT * FROM erasures WHERE is_done = 0").try_map(erasure).fetch_all(connection).await
}

pub async fn load(connection: &mut AnyConnection, id: &str) -> sqlx::Result<StoredErasure> {
    sqlx::query("SELECT * FROM erasures WHERE id = $1").bind(id).try_map(erasure).fetch_one(connection).await
}

/// It has yet to be carried out.
pub async fn add(connection: &mut AnyConnection, new: &StoredErasure) -> sqlx::Result<()> {
    let sql = "INSERT INTO erasures (id, feed, field, value_hash, erased_at, actor, purpose, scope, is_done)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0)";
    let insert = sqlx::query(sql).bind(&new.id).bind(&new.feed).bind(&new.field).bind(&new.value_hash);
    let insert = insert.bind(new.erased_at).bind(&new.actor).bind(storable(&new.purpose));
    insert.bind(nullable_text(new.scope.as_ref())?).execute(connection).await.map(drop)
}

/// Holds off the erasure's other writers until the transaction ends.
pub async fn lock_scope(connection: &mut AnyConnection, id: &str) -> sqlx::Result<Option<ErasureScope>> {
    let lock = sqlx::query_scalar("UPDATE erasures SET scope = scope WHERE id = $1 RETURNING scope").bind(id);
    json::from_nullable(lock.fetch_one(connection).await?)
}

pub async fn set_scope(connection: &mut AnyConnection, id: &str, scope: &ErasureScope) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE erasures SET scope = $2 WHERE id = $1");
    update.bind(id).bind(json::to_text(scope)?).execute(connection).await.map(drop)
}

pub async fn count_rows(connection: &mut AnyConnection, id: &str, rows: u64) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE erasures SET erased_rows = COALESCE(erased_rows, 0) + $2 WHERE id = $1");
    update.bind(id).bind(rows.cast_signed()).execute(connection).await.map(drop)
}

/// With no file skipped, its count of rows starts again.
pub async fn set_skipped(connection: &mut AnyConnection, id: &str, paths: &[&String], rows: i64) -> sqlx::Result<()> {
    let skipped = Some(&paths).filter(|paths| !paths.is_empty());
    let update = sqlx::query("UPDATE erasures SET skipped_files = $2, erased_rows = $3 WHERE id = $1");
    update.bind(id).bind(nullable_text(skipped)?).bind(skipped.map(|_| rows)).execute(connection).await.map(drop)
}

/// It is done unless it has skipped files, or more of its rows have come since this round.
pub async fn end_round(connection: &mut AnyConnection, id: &str, round: i64, purpose: &str) -> sqlx::Result<()> {
    let sql =
        "UPDATE erasures SET purpose = $2, is_done = CASE WHEN round = $3 AND skipped_files IS NULL THEN 1 ELSE 0 END
               WHERE id = $1";
    sqlx::query(sql).bind(id).bind(purpose).bind(round).execute(connection).await.map(drop)
}

/// Gives who asked for the erasure.
pub async fn begin_round(connection: &mut AnyConnection, id: &str) -> sqlx::Result<String> {
    let sql = "UPDATE erasures SET is_done = 0, round = round + 1, skipped_files = NULL WHERE id = $1 RETURNING actor";
    sqlx::query_scalar(sql).bind(id).fetch_one(connection).await
}

/// Gives how many of them were not known to be erased.
pub async fn add_rows(connection: &mut AnyConnection, feed: &str, rows: RowIds) -> sqlx::Result<usize> {
    let sql =
        "INSERT INTO erased_rows (feed, origin, sequence) VALUES {rows} ON CONFLICT DO NOTHING RETURNING sequence";
    let added: Vec<(i64,)> = bulk::fetch(connection, sql, 3, &Vec::from_iter(rows), |row, (origin, sequence)| {
        row.bind(feed).bind(origin).bind(sequence.cast_signed())
    })
    .await?;
    Ok(added.len())
}

pub async fn rows(store: &Store, feed: &str) -> sqlx::Result<RowIds> {
    let query = sqlx::query("SELECT origin, sequence FROM erased_rows WHERE feed = $1").bind(feed);
    let id = |row: AnyRow| Ok((row.try_get("origin")?, row.unsigned("sequence")?));
    query.try_map(id).fetch_all(store.pool()).await.map(RowIds::from_iter)
}

pub async fn has_row(connection: &mut AnyConnection, feed: &str, origin: &str, sequence: u64) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM erased_rows WHERE feed = $1 AND origin = $2 AND sequence = $3");
    Ok(query.bind(feed).bind(storable(origin)).bind(sequence.cast_signed()).fetch_optional(connection).await?.is_some())
}

/// Those that have had an erasure, or a field made private, since then.
pub async fn feeds_altered_since(connection: &mut AnyConnection, time: i64) -> sqlx::Result<Vec<String>> {
    let sql =
        "SELECT feed FROM erasures WHERE erased_at > $1 UNION SELECT feed FROM concealments WHERE concealed_at > $1";
    sqlx::query_scalar(sql).bind(time).fetch_all(connection).await
}

/// Notes each field that hides more under `new` than it did under `old`.
pub async fn conceal(connection: &mut AnyConnection, old: &Contract, new: &Contract) -> sqlx::Result<()> {
    for field in new.concealed_since(old) {
        let sql = "INSERT INTO concealments (feed, field, concealed_at, passes) VALUES ($1, $2, $3, 0)
                   ON CONFLICT (feed, field) DO UPDATE SET concealed_at = $3, passes = 0";
        sqlx::query(sql).bind(&new.feed).bind(&field.name).bind(time::now()).execute(&mut *connection).await?;
    }
    Ok(())
}

/// The fields whose stored values are still as they were.
pub async fn unconcealed(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT field FROM concealments WHERE feed = $1 AND passes = 0")
        .bind(feed)
        .fetch_all(connection)
        .await
}

pub async fn concealed_fields(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT field FROM concealments WHERE feed = $1").bind(feed).fetch_all(connection).await
}

/// Those that have had no pass, and those whose last is due. A damaged file must be mended before that.
pub async fn concealments_due(store: &Store, last_pass_after: i64) -> sqlx::Result<Vec<Concealment>> {
    // Either way, since the clock may have been set back.
    let sql = "SELECT * FROM concealments c WHERE passes = 0 OR (passes = 1 AND ABS($1 - concealed_at) > $2
                   AND NOT EXISTS (SELECT 1 FROM event_files WHERE feed = c.feed AND damage IS NOT NULL AND retired_at IS NULL))";
    let concealment = |row: AnyRow| {
        Ok(Concealment {
            feed: row.try_get("feed")?,
            field: row.try_get("field")?,
            concealed_at: row.try_get("concealed_at")?,
            passes: row.try_get("passes")?,
        })
    };
    sqlx::query(sql).bind(time::now()).bind(last_pass_after).try_map(concealment).fetch_all(store.pool()).await
}

/// Unless the field has been made more private meanwhile.
pub async fn set_passes(connection: &mut AnyConnection, concealment: &Concealment, passes: i64) -> sqlx::Result<()> {
    let update =
        sqlx::query("UPDATE concealments SET passes = $4 WHERE feed = $1 AND field = $2 AND concealed_at = $3");
    let update = update.bind(&concealment.feed).bind(&concealment.field).bind(concealment.concealed_at);
    update.bind(passes).execute(connection).await.map(drop)
}
