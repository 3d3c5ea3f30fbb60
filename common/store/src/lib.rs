//! SQLite or PostgreSQL, with the tables that the core and the cluster share.
//!
//! Each statement is written once for both, with `$1` placeholders, and only `TEXT`, `BIGINT` and `BYTEA` values.

pub mod assignments;
pub mod bulk;
pub mod clock;
pub mod cluster;
pub mod definitions;
pub mod dump;
pub mod files;
mod health;
pub mod json;
pub mod keys;
pub mod leases;
mod schema;
mod writing;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use citypro_model::host;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::MigrateError;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{Any, AnyConnection, AnyPool};

pub use crate::schema::SCHEMA_VERSION;
pub use crate::writing::{Locked, Transaction};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database has schema version {0}, from a newer CityPro; upgrade this one")]
    NewerSchema(i64),
    #[error("cannot bring the database's tables up to date: {0}")]
    Migration(MigrateError),
    #[error("cannot open the database: {0}")]
    Open(sqlx::Error),
}

#[derive(Debug, Clone)]
pub struct Store {
    pool: AnyPool,
    is_sqlite: bool,
    write_lock: Arc<tokio::sync::Mutex<()>>,
}

/// Numbers that rise in the order in which their transactions commit.
#[derive(Debug, Clone, Copy)]
pub enum Counter {
    /// Raised by every change that could alter what an edge or a worker runs.
    Registry,
    Alerts,
    Audit,
    Incidents,
    /// Raised by every change to which worker has which rule.
    Placement,
    /// Only its lock is used: a rule's version does not end while results are being stored.
    Takeovers,
    /// Raised whenever what a restore must not undo has changed.
    Restrictions,
    /// Only its lock is used: a user, group, token or saved query does not change between its version's check and its edit.
    Edits,
    /// Raised by every change to the city's settings, layers and reports.
    City,
}

impl Store {
    pub async fn sqlite(file: &Path) -> Result<Self, StoreError> {
        Self::connect_sqlite(file).await?.migrated().await
    }

    pub async fn postgres(url: &str) -> Result<Self, StoreError> {
        Self::connect_postgres(url).await?.migrated().await
    }

    /// It leaves the tables as they are.
    pub async fn connect_sqlite(file: &Path) -> Result<Self, StoreError> {
        let file = std::path::absolute(file).map_err(|error| StoreError::Open(error.into()))?;
        let escaped = file.to_string_lossy().replace('%', "%25").replace('?', "%3F").replace('#', "%23");
        let options = pool_options().after_connect(|connection, _| {
            Box::pin(async {
                let pragmas = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; \
                               PRAGMA journal_size_limit = 4194304";
                sqlx::raw_sql(pragmas).execute(connection).await.map(drop)
            })
        });
        Self::connect(options, &format!("sqlite://{escaped}?mode=rwc"), true).await
    }

    /// It leaves the tables as they are.
    pub async fn connect_postgres(url: &str) -> Result<Self, StoreError> {
        let options: PgConnectOptions = url.parse().map_err(StoreError::Open)?;
        let is_default = matches!(options.get_ssl_mode(), PgSslMode::Prefer) && options.get_socket().is_none();
        if !is_default || !host::must_verify(options.get_host(), url) {
            return Self::connect(pool_options(), url, false).await;
        }
        let verified = format!("{url}{}sslmode=verify-full", if url.contains('?') { '&' } else { '?' });
        Self::connect(pool_options(), &verified, false).await.map_err(|error| match error {
            StoreError::Open(cause) if is_of_tls(&cause) => {
                let remedy = host::tls_remedy("sslrootcert", "sslmode=disable");
                StoreError::Open(sqlx::Error::Configuration(format!("{cause}; {remedy}").into()))
            }
            other => other,
        })
    }

    async fn connect(options: AnyPoolOptions, url: &str, is_sqlite: bool) -> Result<Self, StoreError> {
        sqlx::any::install_default_drivers();
        // A pool would hide the cause of a refused connection behind its own time-out.
        <AnyConnection as sqlx::Connection>::connect(url).await.map_err(StoreError::Open)?;
        Ok(Self { pool: options.connect(url).await.map_err(StoreError::Open)?, is_sqlite, write_lock: Arc::default() })
    }

    pub fn pool(&self) -> &AnyPool {
        &self.pool
    }

    /// For reads that need not see one moment, and the odd short statement that need not wait its turn to write.
    /// It is one of a few, so it must not be held across other work.
    pub async fn reader(&self) -> sqlx::Result<PoolConnection<Any>> {
        self.pool.acquire().await
    }

    /// SQLite's log keeps old copies of pages. It waits for no reader, so it may have to be asked again.
    pub async fn drop_old_pages(&self) -> sqlx::Result<()> {
        if self.is_sqlite {
            let pragmas = "PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 30000";
            sqlx::raw_sql(pragmas).execute(&mut *self.writer().await?).await?;
        }
        Ok(())
    }

    /// Nothing if no value has been settled.
    pub async fn settled(&self, name: &str) -> sqlx::Result<Option<String>> {
        sqlx::query_scalar("SELECT value FROM installation WHERE name = $1").bind(name).fetch_optional(&self.pool).await
    }

    /// A value that holds for the life of the installation: `proposed`, unless one has been settled before.
    pub async fn settle(&self, name: &str, proposed: &str) -> sqlx::Result<String> {
        let insert = sqlx::query("INSERT INTO installation (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(name).bind(proposed).execute(&self.pool).await?;
        sqlx::query_scalar("SELECT value FROM installation WHERE name = $1").bind(name).fetch_one(&self.pool).await
    }
}

/// As [`Store::settle`], in place of any value that was settled before.
pub async fn resettle(connection: &mut AnyConnection, name: &str, value: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO installation (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
    sqlx::query(sql).bind(name).bind(value).execute(connection).await.map(drop)
}

/// sqlx reports a certificate that it will not take as invalid data.
fn is_of_tls(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Tls(_))
        || matches!(error, sqlx::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData)
}

fn pool_options() -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(16).acquire_timeout(Duration::from_secs(10))
}

impl Counter {
    fn name(self) -> &'static str {
        match self {
            Self::Registry => "registry",
            Self::Alerts => "alerts",
            Self::Audit => "audit",
            Self::Incidents => "incidents",
            Self::Placement => "placement",
            Self::Takeovers => "takeovers",
            Self::Restrictions => "restrictions",
            Self::Edits => "edits",
            Self::City => "city",
        }
    }

    pub async fn current(self, connection: &mut AnyConnection) -> sqlx::Result<i64> {
        sqlx::query_scalar("SELECT value FROM counters WHERE name = $1").bind(self.name()).fetch_one(connection).await
    }

    /// Gives the new value, and holds off other writers of this counter until the transaction ends.
    pub async fn raise(self, connection: &mut AnyConnection, by: i64) -> sqlx::Result<i64> {
        let sql = "UPDATE counters SET value = value + $2 WHERE name = $1 RETURNING value";
        sqlx::query_scalar(sql).bind(self.name()).bind(by).fetch_one(connection).await
    }
}
