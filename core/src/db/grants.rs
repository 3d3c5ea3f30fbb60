//! `grants` and `group_grants`.

use chrono::{DateTime, Utc};
use citypro_model::time::{self, instant};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::columns::{has_changed, storable};

#[derive(Clone, Copy)]
pub enum HolderKind {
    User,
    Group,
}

impl HolderKind {
    fn table_and_column(self) -> (&'static str, &'static str) {
        match self {
            Self::User => ("grants", "username"),
            Self::Group => ("group_grants", "group_name"),
        }
    }
}

pub struct StoredGrant {
    pub holder: String,
    pub granted_by: String,
    pub granted_at: DateTime<Utc>,
    pub until: Option<DateTime<Utc>>,
}

impl StoredGrant {
    pub fn is_in_force(&self) -> bool {
        self.until.is_none_or(|until| until > instant(time::now()))
    }
}

pub async fn of_feed(connection: &mut AnyConnection, kind: HolderKind, feed: &str) -> sqlx::Result<Vec<StoredGrant>> {
    let (table, column) = kind.table_and_column();
    let sql = format!("SELECT * FROM {table} WHERE feed = $1 ORDER BY {column}");
    let grant = |row: AnyRow| {
        Ok(StoredGrant {
            holder: row.try_get(column)?,
            granted_by: row.try_get("granted_by")?,
            granted_at: instant(row.try_get("granted_at")?),
            until: row.try_get::<Option<i64>, _>("ends_at")?.map(instant),
        })
    };
    sqlx::query(AssertSqlSafe(sql)).bind(feed).try_map(grant).fetch_all(connection).await
}

pub async fn feeds_of_group(connection: &mut AnyConnection, group: &str) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT feed FROM group_grants WHERE group_name = $1").bind(group).fetch_all(connection).await
}

/// One that is there with the same end stays as it is.
pub async fn put(
    connection: &mut AnyConnection,
    kind: HolderKind,
    feed: &str,
    grant: &StoredGrant,
) -> sqlx::Result<bool> {
    let (table, column) = kind.table_and_column();
    let sql = format!(
        "INSERT INTO {table} ({column}, feed, granted_by, granted_at, ends_at) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT ({column}, feed) DO UPDATE SET granted_by = $3, granted_at = $4, ends_at = $5
         WHERE COALESCE({table}.ends_at, 0) <> COALESCE(excluded.ends_at, 0)"
    );
    let upsert = sqlx::query(AssertSqlSafe(sql)).bind(&grant.holder).bind(feed).bind(&grant.granted_by);
    let upsert =
        upsert.bind(grant.granted_at.timestamp_micros()).bind(grant.until.map(|until| until.timestamp_micros()));
    upsert.execute(connection).await.map(has_changed)
}

pub async fn delete(connection: &mut AnyConnection, kind: HolderKind, feed: &str, holder: &str) -> sqlx::Result<bool> {
    let (table, column) = kind.table_and_column();
    let delete = sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE {column} = $1 AND feed = $2")));
    delete.bind(storable(holder)).bind(feed).execute(connection).await.map(has_changed)
}

/// All that is granted to anyone of this kind.
pub async fn granted(connection: &mut AnyConnection, kind: HolderKind) -> sqlx::Result<Vec<String>> {
    let sql = format!("SELECT DISTINCT feed FROM {}", kind.table_and_column().0);
    sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(connection).await
}
