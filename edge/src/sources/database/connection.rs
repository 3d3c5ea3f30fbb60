//! Read-only connections to an agency's database, which give every value as text.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sqlx::mysql::MySqlConnection;
use sqlx::postgres::PgConnection;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{AssertSqlSafe, Column, ColumnIndex, ConnectOptions, Connection as _, Decode, TypeInfo, ValueRef, raw_sql};

use super::row::{Cell, Row};
use super::sql_server::SqlServer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
    SqlServer,
}

impl Dialect {
    pub fn of(url: &str) -> anyhow::Result<Self> {
        Ok(match url.split_once(':').map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => Self::Postgres,
            Some("mysql" | "mariadb") => Self::MySql,
            Some("sqlite") => Self::Sqlite,
            Some("sqlserver") => Self::SqlServer,
            _ => bail!("`url` must start with postgres://, mysql://, sqlite:// or sqlserver://"),
        })
    }

    pub fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            // In double quotes, SQLite would take a misspelt column for a string.
            Self::MySql | Self::Sqlite => format!("`{}`", name.replace('`', "``")),
            Self::SqlServer => format!("[{}]", name.replace(']', "]]")),
        }
    }

    /// A table's name, perhaps after its schema's.
    pub fn quote_table(self, name: &str) -> String {
        name.split('.').map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }
}

pub enum Connection {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
    SqlServer(Box<SqlServer>),
}

impl Connection {
    pub async fn open(url: &str, folder: &Path) -> anyhow::Result<Self> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, Self::connect(url, folder));
        connecting
            .await
            .context("the database does not answer")?
            .map_err(|error| anyhow::anyhow!("cannot connect: {error}"))
    }

    async fn connect(url: &str, folder: &Path) -> anyhow::Result<Self> {
        Ok(match Dialect::of(url)? {
            Dialect::Postgres => {
                let mut connection = PgConnection::connect(url).await?;
                raw_sql("SET default_transaction_read_only = on").execute(&mut connection).await?;
                Self::Postgres(connection)
            }
            Dialect::MySql => {
                let mut connection = MySqlConnection::connect(url).await?;
                raw_sql("SET SESSION TRANSACTION READ ONLY").execute(&mut connection).await?;
                Self::MySql(connection)
            }
            Dialect::Sqlite => {
                let options = SqliteConnectOptions::from_str(url)?;
                let file = folder.join(options.get_filename());
                Self::Sqlite(options.filename(file).read_only(true).connect().await?)
            }
            Dialect::SqlServer => Self::SqlServer(Box::new(SqlServer::connect(url).await?)),
        })
    }

    /// The statement is sent unprepared, since that is what makes a server answer in text.
    pub async fn rows(&mut self, sql: String) -> anyhow::Result<BoxStream<'_, anyhow::Result<Row>>> {
        let statement = raw_sql(AssertSqlSafe(sql.clone()));
        Ok(match self {
            Self::Postgres(connection) => {
                statement.fetch(connection).map_ok(|row| as_text(&row)).map_err(plainly).boxed()
            }
            Self::MySql(connection) => statement.fetch(connection).map_ok(|row| as_text(&row)).map_err(plainly).boxed(),
            Self::Sqlite(connection) => {
                statement.fetch(connection).map_ok(|row| as_text(&row)).map_err(plainly).boxed()
            }
            Self::SqlServer(connection) => connection.rows(sql).await?,
        })
    }
}

/// sqlx repeats an error's cause in its own message, so the chain would say it twice.
pub fn plainly(error: sqlx::Error) -> anyhow::Error {
    anyhow::anyhow!(
        "{}",
        error.as_database_error().map_or_else(|| error.to_string(), |cause| cause.message().to_owned())
    )
}

pub fn as_text<R: sqlx::Row>(row: &R) -> Row
where
    usize: ColumnIndex<R>,
    for<'r> String: Decode<'r, R::Database>,
{
    let cells = row.columns().iter().map(|column| {
        let value = row.try_get_raw(column.ordinal()).ok().filter(|value| !value.is_null());
        // Bytes that are not text are of no type that a contract has.
        let cell = value
            .map_or(Cell::Null, |value| Cell::new(value.type_info().into_owned().name(), String::decode(value).ok()));
        (column.name().to_owned(), cell)
    });
    Row(cells.collect())
}
