//! `troubles`, which ties what is wrong with the platform to its alert, and `watched_counts`.

use std::collections::{BTreeMap, HashMap, HashSet};

use citypro_store::{Store, bulk};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

#[derive(Clone, Copy, Default)]
pub struct WatchedCount {
    pub count: i64,
    pub rose_at: i64,
}

/// By rule and subject, the id of each one's alert.
pub async fn active(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<(String, String), String>> {
    let entry = |row: AnyRow| Ok(((row.try_get("rule_name")?, row.try_get("subject")?), row.try_get("alert")?));
    sqlx::query("SELECT * FROM troubles").try_map(entry).fetch_all(connection).await.map(BTreeMap::from_iter)
}

/// Of one rule, the subjects that are still wrong though someone has resolved their alerts.
pub async fn resolved_subjects(connection: &mut AnyConnection, rule: &str) -> sqlx::Result<HashSet<String>> {
    let sql = "SELECT t.subject FROM troubles t JOIN alerts a ON a.id = t.alert
               WHERE t.rule_name = $1 AND a.status = 'resolved'";
    sqlx::query_scalar(sql).bind(rule).fetch_all(connection).await.map(HashSet::from_iter)
}

pub async fn add(connection: &mut AnyConnection, rule: &str, subject: &str, alert: &str) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO troubles (rule_name, subject, alert) VALUES ($1, $2, $3)");
    insert.bind(rule).bind(subject).bind(alert).execute(connection).await.map(drop)
}

pub async fn delete(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM troubles WHERE alert = $1").bind(alert).execute(connection).await.map(drop)
}

/// By name.
pub async fn watched_counts(store: &Store) -> sqlx::Result<HashMap<String, WatchedCount>> {
    let entry = |row: AnyRow| {
        Ok((row.try_get("name")?, WatchedCount { count: row.try_get("count")?, rose_at: row.try_get("rose_at")? }))
    };
    sqlx::query("SELECT * FROM watched_counts").try_map(entry).fetch_all(store.pool()).await.map(HashMap::from_iter)
}

pub async fn save_watched_counts(store: &Store, counts: &[(String, WatchedCount)]) -> sqlx::Result<()> {
    let sql = "INSERT INTO watched_counts (name, count, rose_at) VALUES {rows}
               ON CONFLICT (name) DO UPDATE SET count = excluded.count, rose_at = excluded.rose_at";
    let mut transaction = store.write().await?;
    bulk::execute(&mut transaction, sql, 3, counts, |row, (name, own)| {
        row.bind(name).bind(own.count).bind(own.rose_at)
    })
    .await?;
    transaction.commit().await
}
