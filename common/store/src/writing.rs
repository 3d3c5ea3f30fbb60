//! Writers take turns.
//!
//! SQLite has one writer at a time, and those who wait for it only poll. A task that commits and begins again would
//! starve them all, so within a process they queue here first. PostgreSQL queues them itself.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection};
use tokio::sync::OwnedMutexGuard;

use crate::Store;

/// As long as SQLite waits for another process.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection, with the write lock if it needs that.
#[derive(Debug)]
pub struct Locked<C> {
    connection: C,
    _lock: Option<OwnedMutexGuard<()>>,
}

pub type Transaction = Locked<sqlx::Transaction<'static, Any>>;

impl<C: Deref<Target = AnyConnection>> Deref for Locked<C> {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.connection
    }
}

impl<C: DerefMut<Target = AnyConnection>> DerefMut for Locked<C> {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.connection
    }
}

impl Transaction {
    pub async fn commit(self) -> sqlx::Result<()> {
        self.connection.commit().await
    }

    pub async fn rollback(self) -> sqlx::Result<()> {
        self.connection.rollback().await
    }
}

impl Store {
    /// A transaction that will write. On SQLite it takes the write lock at once, since a reader that tries to become
    /// a writer fails instead of waiting.
    pub async fn write(&self) -> sqlx::Result<Transaction> {
        let lock = self.lock().await?;
        let connection = self.pool.begin_with(if self.is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?;
        Ok(Locked { connection, _lock: lock })
    }

    /// As [`Self::write`], for a process that may be paused or cut off while others wait for its locks. PostgreSQL
    /// ends the transaction if it stands idle. SQLite has no other process to let in.
    pub async fn write_briefly(&self) -> sqlx::Result<Transaction> {
        if self.is_sqlite {
            return self.write().await;
        }
        let connection = self.pool.begin_with("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'").await?;
        Ok(Locked { connection, _lock: None })
    }

    /// For writes that each commit by themselves.
    pub async fn writer(&self) -> sqlx::Result<Locked<PoolConnection<Any>>> {
        let lock = self.lock().await?;
        Ok(Locked { connection: self.pool.acquire().await?, _lock: lock })
    }

    /// A transaction whose reads all see one moment.
    pub async fn snapshot(&self) -> sqlx::Result<Transaction> {
        let begin = if self.is_sqlite { "BEGIN" } else { "BEGIN ISOLATION LEVEL REPEATABLE READ" };
        Ok(Locked { connection: self.pool.begin_with(begin).await?, _lock: None })
    }

    async fn lock(&self) -> sqlx::Result<Option<OwnedMutexGuard<()>>> {
        if !self.is_sqlite {
            return Ok(None);
        }
        let waiting = tokio::time::timeout(LOCK_TIMEOUT, self.write_lock.clone().lock_owned());
        waiting.await.map(Some).map_err(|_| sqlx::Error::PoolTimedOut)
    }
}
