//! `event_files`, which lists the repository, and `discarded_files`.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use citypro_model::time;
use citypro_store::Store;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, FromRow, Row};

use super::columns::{Columns, has_changed};

/// A row of `event_files`.
#[derive(Debug, Clone)]
pub struct ListedFile {
    pub path: String,
    pub feed: String,
    pub day: i64,
    pub level: i64,
    pub rows: u64,
    pub bytes: u64,
    pub earliest: i64,
    pub latest: i64,
    pub checksums: Option<Vec<u8>>,
    pub damage: Option<String>,
    /// As JSON.
    pub retractions: Option<String>,
}

impl FromRow<'_, AnyRow> for ListedFile {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            path: row.try_get("path")?,
            feed: row.try_get("feed")?,
            day: row.try_get("day")?,
            level: row.try_get("level")?,
            rows: row.try_get::<i64, _>("row_count")?.cast_unsigned(),
            bytes: row.try_get::<i64, _>("byte_count")?.cast_unsigned(),
            earliest: row.try_get("earliest")?,
            latest: row.try_get("latest")?,
            checksums: if_present(row.try_get("checksums"))?,
            damage: if_present(row.try_get("damage"))?,
            retractions: if_present(row.try_get("retractions"))?,
        })
    }
}

/// `backup` and `doctor` also read tables that no core has brought up to date.
fn if_present<T>(cell: sqlx::Result<Option<T>>) -> sqlx::Result<Option<T>> {
    match cell {
        Err(sqlx::Error::ColumnNotFound(_)) => Ok(None),
        other => other,
    }
}

#[derive(Debug)]
pub struct EventFile {
    /// Only its folder, until it is saved.
    pub path: String,
    pub day: i64,
    /// How many times its rows have been merged.
    pub level: i64,
    pub rows: i64,
    pub bytes: i64,
    pub earliest: i64,
    pub latest: i64,
    pub first_received: i64,
    pub last_received: i64,
    pub moved_rows: i64,
    pub checksums: Vec<u8>,
}

#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub rows: u64,
    pub earliest: Option<i64>,
    pub latest: Option<i64>,
}

pub struct FileExtent {
    pub times: RangeInclusive<i64>,
    pub rows: u64,
}

/// A damaged file whose rows have been given up.
pub struct DiscardedFile {
    pub path: String,
    pub feed: String,
    pub rows: u64,
    pub earliest: i64,
    pub latest: i64,
}

/// Which of a row's times a span is of.
#[derive(Clone, Copy)]
pub enum TimeKind {
    Event,
    Receipt,
}

pub async fn listed_event_files(connection: &mut AnyConnection) -> sqlx::Result<Vec<ListedFile>> {
    sqlx::query_as("SELECT * FROM event_files WHERE retired_at IS NULL").fetch_all(connection).await
}

/// Nothing if it has been retired.
pub async fn find(connection: &mut AnyConnection, path: &str) -> sqlx::Result<Option<ListedFile>> {
    let query = sqlx::query_as("SELECT * FROM event_files WHERE path = $1 AND retired_at IS NULL");
    query.bind(path).fetch_optional(connection).await
}

pub async fn set_aside(connection: &mut AnyConnection) -> sqlx::Result<Vec<ListedFile>> {
    let sql = "SELECT * FROM event_files WHERE damage IS NOT NULL AND retired_at IS NULL ORDER BY path";
    sqlx::query_as(sql).fetch_all(connection).await
}

/// Retired ones too.
pub async fn all_paths(store: &Store) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT path FROM event_files").fetch_all(store.pool()).await
}

/// Those with the latest event times.
pub async fn latest_paths(store: &Store, limit: i64) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT path FROM event_files WHERE retired_at IS NULL ORDER BY latest DESC LIMIT $1";
    sqlx::query_scalar(sql).bind(limit).fetch_all(store.pool()).await
}

pub async fn latest_sound_path(store: &Store) -> sqlx::Result<Option<String>> {
    let sql = "SELECT path FROM event_files WHERE retired_at IS NULL AND damage IS NULL ORDER BY latest DESC LIMIT 1";
    sqlx::query_scalar(sql).fetch_optional(store.pool()).await
}

pub async fn path_of_newer_format(store: &Store) -> sqlx::Result<Option<String>> {
    let sql =
        "SELECT path FROM event_files WHERE path NOT LIKE '%.v1.parquet' AND path NOT LIKE '%.v2.parquet' LIMIT 1";
    sqlx::query_scalar(sql).fetch_optional(store.pool()).await
}

/// Those that a scan of these event times and times of receipt must open, earliest first.
pub async fn to_scan(
    store: &Store,
    feed: &str,
    times: &RangeInclusive<i64>,
    received: &RangeInclusive<i64>,
) -> sqlx::Result<Vec<ListedFile>> {
    let sql = "SELECT * FROM event_files WHERE feed = $1 AND retired_at IS NULL
               AND (latest >= $2 AND earliest <= $3 OR moved_rows > 0)
               AND COALESCE(last_received, $4) >= $4 AND first_received <= $5 ORDER BY earliest";
    let query = sqlx::query_as(sql).bind(feed).bind(times.start()).bind(times.end());
    query.bind(received.start()).bind(received.end()).fetch_all(store.pool()).await
}

pub async fn with_rows_received_before(store: &Store, feed: &str, time: i64) -> sqlx::Result<Vec<ListedFile>> {
    let sql = "SELECT * FROM event_files WHERE feed = $1 AND retired_at IS NULL AND first_received < $2";
    sqlx::query_as(sql).bind(feed).bind(time).fetch_all(store.pool()).await
}

/// Damaged files all of whose rows were received before this time.
pub async fn damaged_and_received_before(store: &Store, feed: &str, time: i64) -> sqlx::Result<Vec<ListedFile>> {
    let sql = "SELECT * FROM event_files WHERE damage IS NOT NULL AND feed = $1 AND retired_at IS NULL
               AND COALESCE(last_received, damaged_at) < $2";
    sqlx::query_as(sql).bind(feed).bind(time).fetch_all(store.pool()).await
}

/// A day's sound files of fewer bytes than this, by level and then by time.
pub async fn smaller_than(store: &Store, feed: &str, day: i64, bytes: i64) -> sqlx::Result<Vec<ListedFile>> {
    let sql = "SELECT * FROM event_files WHERE feed = $1 AND retired_at IS NULL AND day = $2 AND byte_count < $3
               AND damage IS NULL ORDER BY level, earliest";
    sqlx::query_as(sql).bind(feed).bind(day).bind(bytes).fetch_all(store.pool()).await
}

/// Sound files that have not been checked since this time, or since any other was found damaged.
pub async fn unchecked_since(store: &Store, time: i64) -> sqlx::Result<Vec<ListedFile>> {
    let sql = "SELECT * FROM event_files WHERE retired_at IS NULL AND damage IS NULL AND (checked_at < $1
                   OR checked_at < (SELECT MAX(damaged_at) FROM event_files WHERE damage IS NOT NULL AND damaged_at <= $2))
               ORDER BY checked_at LIMIT 1000";
    sqlx::query_as(sql).bind(time).bind(time::now()).fetch_all(store.pool()).await
}

pub async fn extent(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Extent> {
    let sql = "SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT) AS row_total, MIN(earliest) AS earliest, MAX(latest) AS latest
               FROM event_files WHERE feed = $1 AND retired_at IS NULL";
    let row = sqlx::query(sql).bind(feed).fetch_one(connection).await?;
    Ok(Extent { rows: row.unsigned("row_total")?, earliest: row.try_get("earliest")?, latest: row.try_get("latest")? })
}

pub async fn latest_event(connection: &mut AnyConnection) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar("SELECT MAX(latest) FROM event_files WHERE retired_at IS NULL").fetch_one(connection).await
}

/// Of the files that may have rows in this span.
pub async fn extents(
    store: &Store,
    feed: &str,
    kind: TimeKind,
    times: &RangeInclusive<i64>,
) -> sqlx::Result<Vec<FileExtent>> {
    let (first, last) = match kind {
        TimeKind::Event => ("earliest", "latest"),
        TimeKind::Receipt => ("first_received", "COALESCE(last_received, $3)"),
    };
    let sql = format!(
        "SELECT {first} AS first_time, {last} AS last_time, row_count FROM event_files
         WHERE feed = $1 AND retired_at IS NULL AND {last} >= $2 AND {first} <= $3"
    );
    let query = sqlx::query(AssertSqlSafe(sql)).bind(feed).bind(times.start()).bind(times.end());
    let extent = |row: AnyRow| Ok(FileExtent { times: span(&row)?, rows: row.unsigned("row_count")? });
    query.try_map(extent).fetch_all(store.pool()).await
}

fn span(row: &AnyRow) -> sqlx::Result<RangeInclusive<i64>> {
    Ok(row.try_get("first_time")?..=row.try_get("last_time")?)
}

/// For each day, the event times of the rows that came after their edge's clock had reached `since`.
pub async fn times_received_since(
    connection: &mut AnyConnection,
    feed: &str,
    since: i64,
) -> sqlx::Result<Vec<RangeInclusive<i64>>> {
    let sql = "SELECT MIN(e.earliest) AS first_time, MAX(e.latest) AS last_time
               FROM event_files e JOIN feeds f ON f.name = e.feed
               WHERE e.feed = $1 AND e.retired_at IS NULL AND COALESCE(e.last_received, e.first_received)
                   >= CASE WHEN $2 BETWEEN f.backdated_to AND f.backdated_from THEN f.backdated_to ELSE $2 END
               GROUP BY e.day";
    sqlx::query(sql).bind(feed).bind(since).try_map(|row| span(&row)).fetch_all(connection).await
}

/// Lists `added` and retires `replaced`. It fails if one of those is retired already.
pub async fn commit(
    connection: &mut AnyConnection,
    feed: &str,
    added: &[EventFile],
    replaced: &[String],
) -> anyhow::Result<()> {
    for file in added {
        let sql =
            "INSERT INTO event_files (path, feed, day, level, row_count, byte_count, earliest, latest, first_received, moved_rows, last_received,
                       checksums, checked_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
        let insert = sqlx::query(sql).bind(&file.path).bind(feed).bind(file.day).bind(file.level).bind(file.rows);
        insert
            .bind(file.bytes)
            .bind(file.earliest)
            .bind(file.latest)
            .bind(file.first_received)
            .bind(file.moved_rows)
            .bind(file.last_received)
            .bind(&file.checksums[..])
            .bind(time::now())
            .execute(&mut *connection)
            .await?;
    }
    for path in replaced {
        let update = sqlx::query("UPDATE event_files SET retired_at = $2 WHERE path = $1 AND retired_at IS NULL");
        let retired = update.bind(path).bind(time::now()).execute(&mut *connection).await?.rows_affected();
        anyhow::ensure!(retired == 1, "{path} has been replaced meanwhile");
    }
    Ok(())
}

pub async fn note_damaged(store: &Store, path: &str, cause: &str) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE event_files SET damage = $2, damaged_at = $3 WHERE path = $1 AND damage IS NULL");
    update.bind(path).bind(cause).bind(time::now()).execute(&mut *store.writer().await?).await.map(has_changed)
}

/// False if something has happened to it since it was listed.
pub async fn note_sound(connection: &mut AnyConnection, file: &ListedFile, checksums: Vec<u8>) -> sqlx::Result<bool> {
    let sql = "UPDATE event_files SET checksums = $2, checked_at = $3, damage = NULL, damaged_at = NULL
               WHERE path = $1 AND retired_at IS NULL AND COALESCE(damage, '') = $4 AND retractions = $5";
    let update = sqlx::query(sql).bind(&file.path).bind(checksums).bind(time::now());
    let update = update.bind(file.damage.as_deref().unwrap_or_default()).bind(file.retractions.as_deref());
    update.execute(connection).await.map(has_changed)
}

/// False unless it is listed as damaged.
pub async fn set_retractions(connection: &mut AnyConnection, path: &str, retractions: &str) -> sqlx::Result<bool> {
    let sql = "UPDATE event_files SET retractions = $2 WHERE path = $1 AND retired_at IS NULL AND damage IS NOT NULL";
    sqlx::query(sql).bind(path).bind(retractions).execute(connection).await.map(has_changed)
}

pub async fn retired_before(store: &Store, time: i64) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT path FROM event_files WHERE retired_at < $1").bind(time).fetch_all(store.pool()).await
}

pub async fn forget(store: &Store, path: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM event_files WHERE path = $1")
        .bind(path)
        .execute(&mut *store.writer().await?)
        .await
        .map(drop)
}

pub async fn note_discarded(connection: &mut AnyConnection, path: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO discarded_files (path, feed, row_count, earliest, latest, first_received, last_received)
               SELECT path, feed, row_count, earliest, latest, first_received, COALESCE(last_received, $2)
               FROM event_files WHERE path = $1";
    sqlx::query(sql).bind(path).bind(time::now()).execute(connection).await.map(drop)
}

pub async fn discarded(connection: &mut AnyConnection) -> sqlx::Result<Vec<DiscardedFile>> {
    let file = |row: AnyRow| {
        Ok(DiscardedFile {
            path: row.try_get("path")?,
            feed: row.try_get("feed")?,
            rows: row.unsigned("row_count")?,
            earliest: row.try_get("earliest")?,
            latest: row.try_get("latest")?,
        })
    };
    sqlx::query("SELECT * FROM discarded_files").try_map(file).fetch_all(connection).await
}

pub async fn discarded_rows(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<u64> {
    let sql = "SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT) FROM discarded_files WHERE feed = $1";
    Ok(sqlx::query_scalar::<_, i64>(sql).bind(feed).fetch_one(connection).await?.cast_unsigned())
}

/// The spans that lack rows.
pub async fn discarded_times(store: &Store, feed: &str, kind: TimeKind) -> sqlx::Result<Vec<RangeInclusive<i64>>> {
    let sql = match kind {
        TimeKind::Event => "SELECT earliest AS first_time, latest AS last_time FROM discarded_files WHERE feed = $1",
        TimeKind::Receipt => {
            "SELECT first_received AS first_time, last_received AS last_time FROM discarded_files WHERE feed = $1"
        }
    };
    sqlx::query(sql).bind(feed).try_map(|row| span(&row)).fetch_all(store.pool()).await
}
