//! The right to place the cluster's rules.

use sqlx::AnyConnection;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    epoch: i64,
}

impl Lease {
    /// Nothing if another worker's lease has yet to lapse.
    pub async fn acquire(
        connection: &mut AnyConnection,
        holder: &str,
        now: i64,
        until: i64,
    ) -> sqlx::Result<Option<Self>> {
        let sql = "INSERT INTO leases (name, holder, epoch, expires_at) VALUES ('coordinator', $1, 1, $2)
                   ON CONFLICT (name) DO UPDATE SET holder = $1, epoch = leases.epoch + 1, expires_at = $2
                   WHERE leases.holder = $1 OR leases.expires_at < $3
                   RETURNING epoch";
        let epoch = sqlx::query_scalar(sql).bind(holder).bind(until).bind(now).fetch_optional(connection).await?;
        Ok(epoch.map(|epoch| Self { epoch }))
    }

    /// Whether it is still held. If so, nobody can take it before the caller's transaction ends.
    pub async fn extend(self, connection: &mut AnyConnection, until: i64) -> sqlx::Result<bool> {
        let sql = "UPDATE leases SET expires_at = $2 WHERE name = 'coordinator' AND epoch = $1";
        Ok(sqlx::query(sql).bind(self.epoch).bind(until).execute(connection).await?.rows_affected() == 1)
    }

    pub async fn holder(connection: &mut AnyConnection, now: i64) -> sqlx::Result<Option<String>> {
        let sql = "SELECT holder FROM leases WHERE name = 'coordinator' AND expires_at >= $1";
        sqlx::query_scalar(sql).bind(now).fetch_optional(connection).await
    }
}
