//! What the database says of a file.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, FromRow, Row};

/// A row of `event_files`.
#[derive(Debug, Clone)]
pub struct ListedFile {
    pub path: String,
    pub(super) feed: String,
    pub(super) day: i64,
    pub(super) level: i64,
    pub(super) rows: u64,
    pub bytes: u64,
    pub(super) earliest: i64,
    pub(super) latest: i64,
    pub(super) checksums: Option<Vec<u8>>,
    pub(super) damage: Option<String>,
    /// As JSON.
    pub(super) retractions: Option<String>,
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

pub async fn listed_event_files(connection: &mut AnyConnection) -> sqlx::Result<Vec<ListedFile>> {
    sqlx::query_as("SELECT * FROM event_files WHERE retired_at IS NULL").fetch_all(connection).await
}

/// Nothing if it has been retired.
pub async fn find(connection: &mut AnyConnection, path: &str) -> sqlx::Result<Option<ListedFile>> {
    let query = sqlx::query_as("SELECT * FROM event_files WHERE path = $1 AND retired_at IS NULL");
    query.bind(path).fetch_optional(connection).await
}
