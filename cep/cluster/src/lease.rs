//! The right to run the cluster's rules.
//!
//! Clocks decide only when a successor may step in. Safety comes from the epoch: every write by a worker shares a
//! transaction with a renewal, which fails once the epoch has moved on.

use std::time::Duration;

use citypro_store::Store;
use sqlx::AnyConnection;

pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const TERM_MICROS: i64 = 10_000_000;

#[derive(Debug, Clone)]
pub struct Lease {
    epoch: i64,
}

impl Lease {
    /// Nothing if another worker's lease has yet to lapse.
    pub async fn acquire(store: &Store, holder: &str, now: i64) -> sqlx::Result<Option<Self>> {
        let sql = "INSERT INTO leases (name, holder, epoch, expires_at) VALUES ('rules', $1, 1, $2)
                   ON CONFLICT (name) DO UPDATE SET holder = $1, epoch = leases.epoch + 1, expires_at = $2
                   WHERE leases.holder = $1 OR leases.expires_at < $3
                   RETURNING epoch";
        let mut transaction = store.write().await?;
        let epoch = sqlx::query_scalar(sql)
            .bind(holder)
            .bind(now + TERM_MICROS)
            .bind(now)
            .fetch_optional(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(epoch.map(|epoch| Self { epoch }))
    }

    pub fn epoch(&self) -> i64 {
        self.epoch
    }

    /// Whether it is still held. If so, nobody can take it before the caller's transaction ends.
    pub async fn renew(&self, connection: &mut AnyConnection, now: i64) -> sqlx::Result<bool> {
        self.expire_at(connection, now + TERM_MICROS).await
    }

    pub async fn give_up(&self, store: &Store) -> sqlx::Result<()> {
        self.expire_at(&mut *store.pool().acquire().await?, 0).await.map(drop)
    }

    async fn expire_at(&self, connection: &mut AnyConnection, time: i64) -> sqlx::Result<bool> {
        let sql = "UPDATE leases SET expires_at = $2 WHERE name = 'rules' AND epoch = $1";
        Ok(sqlx::query(sql).bind(self.epoch).bind(time).execute(connection).await?.rows_affected() == 1)
    }
}
