//! The flags that name the core's database.

use std::path::{Path, PathBuf};

use citypro_store::{SCHEMA_VERSION, Store};
use clap::Args;

use super::DEFAULT_DATA;
use super::lost_database::{has_had_a_core, open_unless_lost};
use crate::failure::Failure;

pub const SQLITE_FILE: &str = "citypro.sqlite";
/// Who the audit log says it was. Whoever can reach the database is not signed in.
pub const OPERATOR: &str = "the command line";

#[derive(Args)]
pub struct DatabaseOptions {
    /// The core's PostgreSQL [default: SQLite in the data folder]
    #[arg(long, value_name = "postgres://...", env = "CITYPRO_DATABASE", hide_env_values = true)]
    database: Option<String>,
}

impl DatabaseOptions {
    pub fn is_postgres(&self) -> bool {
        self.database.is_some()
    }

    /// Whether there is one, or ought to be. Without this, connecting would make an empty one.
    pub fn is_expected(&self, data: &Path) -> bool {
        self.is_postgres() || data.join("core").join(SQLITE_FILE).exists() || has_had_a_core(data)
    }

    /// It leaves the tables as they are.
    pub async fn connect(&self, core_folder: &Path) -> Result<Store, Failure> {
        match &self.database {
            Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                Ok(Store::connect_postgres(url).await?)
            }
            Some(_) => Err(Failure::wrong("write --database as postgres://USER:PASSWORD@HOST:PORT/NAME")),
            None => Ok(Store::connect_sqlite(&core_folder.join(SQLITE_FILE)).await?),
        }
    }
}

/// Where a command that starts no server finds the core's folder and database.
#[derive(Args)]
pub struct Location {
    /// The data folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
    #[command(flatten)]
    pub database: DatabaseOptions,
}

impl Location {
    pub fn core_folder(&self) -> PathBuf {
        self.data.join("core")
    }

    pub fn has_database(&self) -> bool {
        self.database.is_expected(&self.data)
    }

    pub async fn connect(&self) -> Result<Store, Failure> {
        self.database.connect(&self.core_folder()).await
    }

    /// For a command that must not upgrade a database under the cores that use it.
    pub async fn store_of_this_version(&self) -> Result<Store, Failure> {
        if self.has_database() && self.connect().await?.schema_version().await?.is_some_and(|own| own < SCHEMA_VERSION)
        {
            return Err(Failure::wrong("the city runs an earlier CityPro; upgrade its cores first"));
        }
        self.store().await
    }

    /// A core's own, with its tables up to date.
    pub async fn store(&self) -> Result<Store, Failure> {
        if !self.has_database() {
            let data = self.data.display();
            return Err(Failure::wrong(format!("{data} holds no core's database; give --data or --database")));
        }
        Ok(open_unless_lost(&self.data, &self.database, None).await?.migrated().await?)
    }
}
