//! Whether the database can be relied on.

use crate::{Store, clock};

impl Store {
    pub async fn is_reachable(&self) -> bool {
        sqlx::query("SELECT 1").execute(&self.pool).await.is_ok()
    }

    /// Whether an SQLite file's pages fit together. It reads them all.
    pub async fn passes_sqlite_check(&self) -> sqlx::Result<bool> {
        Ok(sqlx::query_scalar::<_, String>("PRAGMA quick_check(1)").fetch_one(&self.pool).await? == "ok")
    }

    /// In microseconds since the Unix epoch.
    pub async fn postgres_time(&self) -> sqlx::Result<i64> {
        clock::now(&mut *self.pool.acquire().await?).await
    }

    /// The gravest of the server's settings that CityPro would advise against.
    pub async fn weakness(&self) -> sqlx::Result<Option<String>> {
        if self.is_sqlite {
            return Ok(None);
        }
        let sql = "SELECT CASE
            WHEN pg_is_in_recovery() THEN 'it is a standby, and takes no writes'
            WHEN current_setting('server_encoding') <> 'UTF8' THEN 'its encoding is not UTF8, so some text will be refused'
            WHEN 'off' IN (current_setting('fsync'), current_setting('synchronous_commit'))
                THEN 'fsync or synchronous_commit is off, so a power cut can lose what it has acknowledged'
            WHEN inet_client_addr() <> inet_server_addr() AND NOT (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())
                THEN 'the connection is not encrypted; add ?sslmode=verify-full'
            END";
        sqlx::query_scalar(sql).fetch_one(&self.pool).await
    }
}
