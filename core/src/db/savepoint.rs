//! A point in a transaction to which it can go back, keeping its locks.

use sqlx::AnyConnection;

pub async fn set(connection: &mut AnyConnection) -> sqlx::Result<()> {
    sqlx::raw_sql("SAVEPOINT trial").execute(connection).await.map(drop)
}

pub async fn roll_back(connection: &mut AnyConnection) -> sqlx::Result<()> {
    sqlx::raw_sql("ROLLBACK TO SAVEPOINT trial").execute(connection).await.map(drop)
}
