//! `password_guesses`.

use std::ops::RangeInclusive;

use citypro_store::Store;
use sqlx::{AnyConnection, Row};

/// Whose password is guessed at, and from where.
pub struct GuessKey {
    pub name_hash: String,
    pub origin: String,
}

pub struct GuessCount {
    pub guesses: i64,
    pub since: i64,
}

pub async fn forget_outside(store: &Store, times: RangeInclusive<i64>) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM password_guesses WHERE since < $1 OR since > $2");
    delete.bind(times.start()).bind(times.end()).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn add(store: &Store, key: &GuessKey, now: i64) -> sqlx::Result<GuessCount> {
    let sql = "INSERT INTO password_guesses (name_hash, origin, guesses, since) VALUES ($1, $2, 1, $3)
               ON CONFLICT (name_hash, origin) DO UPDATE SET guesses = password_guesses.guesses + 1 RETURNING guesses, since";
    let mut transaction = store.write().await?;
    let row = sqlx::query(sql).bind(&key.name_hash).bind(&key.origin).bind(now).fetch_one(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(GuessCount { guesses: row.try_get("guesses")?, since: row.try_get("since")? })
}

/// At the name, from all addresses if the key's origin is one, and otherwise from all known browsers.
pub async fn total_from_like_origins(store: &Store, key: &GuessKey, most_from_each: i64) -> sqlx::Result<i64> {
    let sql = "SELECT CAST(COALESCE(SUM(CASE WHEN guesses > $2 THEN $2 ELSE guesses END), 0) AS BIGINT)
               FROM password_guesses WHERE name_hash = $1 AND SUBSTR(origin, 1, 7) = SUBSTR($3, 1, 7)";
    sqlx::query_scalar(sql).bind(&key.name_hash).bind(most_from_each).bind(&key.origin).fetch_one(store.pool()).await
}

pub async fn take_back_one(store: &Store, key: &GuessKey) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE password_guesses SET guesses = guesses - 1 WHERE name_hash = $1 AND origin = $2");
    update.bind(&key.name_hash).bind(&key.origin).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn forget(store: &Store, key: &GuessKey) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM password_guesses WHERE name_hash = $1 AND origin = $2");
    delete.bind(&key.name_hash).bind(&key.origin).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn forget_name(connection: &mut AnyConnection, name_hash: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM password_guesses WHERE name_hash = $1").bind(name_hash).execute(connection).await.map(drop)
}
