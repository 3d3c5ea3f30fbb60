//! A connection to PostgreSQL that leaves nothing in its session.
//!
//! Behind a pooler such as PgBouncer, the session is the agency's own application's between two of the edge's
//! transactions. So each request is one message of the simple protocol, which the server runs as one transaction. Its
//! settings are local to that, and no statement is given a name.

use std::str::FromStr;

use anyhow::Context;
use citypro_crypto::random::random_bytes;
use citypro_model::host;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, FromRow, raw_sql};
use tokio::time::timeout;

use super::connection::{Dialect, plainly, with_tls_remedy};
use super::silence::PROMPTLY;

pub struct Postgres {
    pub(super) connection: PgConnection,
    /// Begins each of its statements.
    label: String,
}

impl Postgres {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        // PgBouncer turns away a client that starts with `extra_float_digits`.
        let mut options = PgConnectOptions::from_str(url)?.extra_float_digits(None).statement_cache_capacity(0);
        let is_default = matches!(options.get_ssl_mode(), PgSslMode::Prefer) && options.get_socket().is_none();
        let must_verify = is_default && host::must_verify(options.get_host(), url);
        if must_verify {
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        let connecting = timeout(PROMPTLY, options.connect()).await.context("the database does not answer")?;
        let label = format!("/* citypro {:016x} */", u64::from_le_bytes(random_bytes()?));
        let remedy = must_verify.then(|| host::tls_remedy("sslrootcert", "sslmode=disable"));
        Ok(Self { connection: connecting.map_err(|error| with_tls_remedy(error, remedy))?, label })
    }

    /// Runs `sql` read-only. It may begin with `SET LOCAL` statements.
    pub fn read(&mut self, sql: &str) -> BoxStream<'_, anyhow::Result<PgRow>> {
        let sql = format!("{} SET TRANSACTION READ ONLY; SET LOCAL extra_float_digits = 3; {sql}", self.label);
        raw_sql(AssertSqlSafe(sql)).fetch(&mut self.connection).map_err(plainly).boxed()
    }

    /// For a query that a healthy server answers at once.
    pub async fn all<T: for<'r> FromRow<'r, PgRow>>(&mut self, sql: &str) -> anyhow::Result<Vec<T>> {
        let reading = timeout(PROMPTLY, self.read(sql).try_collect::<Vec<_>>());
        let rows = reading.await.context("the database does not answer")??;
        rows.iter().map(|row| T::from_row(row).map_err(plainly)).collect()
    }

    pub async fn one<T: for<'r> FromRow<'r, PgRow>>(&mut self, sql: &str) -> anyhow::Result<T> {
        self.all(sql).await?.pop().context("the database gave no row")
    }

    pub async fn write(&mut self, sql: &str) -> anyhow::Result<()> {
        let sql = format!("{} {sql}", self.label);
        raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection).await.map(drop).map_err(plainly)
    }

    /// Stops what this connection is running. Its process's id would not do, since a pooler lends that to others.
    pub fn cancelling_statement(&self) -> String {
        format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE state = 'active' AND query LIKE '{}%'",
            self.label
        )
    }
}

pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

pub fn identifier(name: &str) -> String {
    Dialect::Postgres.quote(name)
}
