//! The version of the tables, and bringing them up to date.

use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use crate::{Store, StoreError};

const MIGRATIONS: &[(&str, &str)] = &[
    ("initial", include_str!("../../../migrations/0001_initial.sql")),
    ("alerts heard", include_str!("../../../migrations/0002_alerts_heard.sql")),
    ("corrections", include_str!("../../../migrations/0003_corrections.sql")),
    ("city file", include_str!("../../../migrations/0004_city_file.sql")),
    ("mail recipients", include_str!("../../../migrations/0005_mail_recipients.sql")),
    ("acknowledgements", include_str!("../../../migrations/0006_acknowledgements.sql")),
    ("damaged files", include_str!("../../../migrations/0007_damaged_files.sql")),
    ("accountability", include_str!("../../../migrations/0008_accountability.sql")),
    ("history", include_str!("../../../migrations/0009_history.sql")),
    ("life cycle", include_str!("../../../migrations/0010_life_cycle.sql")),
    ("loads", include_str!("../../../migrations/0011_loads.sql")),
    ("trends", include_str!("../../../migrations/0012_trends.sql")),
];
pub const SCHEMA_VERSION: i64 = MIGRATIONS.len() as i64;

impl Store {
    pub async fn migrated(self) -> Result<Self, StoreError> {
        self.migrate_to(SCHEMA_VERSION).await.map(|()| self)
    }

    pub async fn migrate_to(&self, version: i64) -> Result<(), StoreError> {
        let migrations = (1..=version).zip(MIGRATIONS).map(|(version, &(name, sql))| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        Migrator::with_migrations(migrations.collect()).run(&self.pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => StoreError::NewerSchema(version),
            other => StoreError::Migration(other),
        })
    }

    /// Nothing if it has none of CityPro's tables.
    pub async fn schema_version(&self) -> sqlx::Result<Option<i64>> {
        if !self.tables().await?.iter().any(|table| table.name == "installation") {
            return Ok(None);
        }
        sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(&self.pool).await
    }

    /// Whether a core has ever started on it.
    pub async fn is_in_use(&self) -> sqlx::Result<bool> {
        let settled = sqlx::query("SELECT 1 FROM installation");
        Ok(self.schema_version().await?.is_some() && settled.fetch_optional(&self.pool).await?.is_some())
    }
}
