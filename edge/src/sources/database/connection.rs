//! Read-only connections to an agency's database, which give every value as text.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, bail};
use citypro_model::host;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlRow, MySqlSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{
    AssertSqlSafe, Column, ColumnIndex, ConnectOptions, Decode, Executor, Row as _, SqlSafeStr, Statement, TypeInfo,
    ValueRef, raw_sql,
};
use tokio_util::sync::CancellationToken;

use super::postgres::Postgres;
use super::row::{Cell, Row};
use super::silence::PROMPTLY;
use super::sql_server::SqlServer;
use crate::sources::web::with_certificate_remedy;

/// Begins the name of a column that holds another's `FLOAT` as a `DOUBLE`.
const WIDENED: &str = "citypro widened ";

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

    /// What follows `FROM`.
    pub fn relation(self, table: Option<&str>, query: Option<&str>) -> anyhow::Result<String> {
        match (table, query) {
            (Some(table), None) => Ok(self.quote_table(table)),
            (None, Some(query)) => Ok(format!("({}\n) own", query.trim().trim_end_matches(';'))),
            _ => bail!("give either `table` or `query`"),
        }
    }
}

pub enum Connection {
    Postgres(Postgres),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
    SqlServer(Box<SqlServer>),
}

impl Connection {
    pub async fn open(url: &str, folder: &Path) -> anyhow::Result<Self> {
        let connecting = tokio::time::timeout(PROMPTLY, Self::connect(url, folder));
        connecting
            .await
            .context("the database does not answer")?
            .map_err(|error| anyhow::anyhow!("cannot connect: {error}"))
    }

    async fn connect(url: &str, folder: &Path) -> anyhow::Result<Self> {
        Ok(match Dialect::of(url)? {
            Dialect::Postgres => Self::Postgres(Postgres::connect(url).await?),
            Dialect::MySql => {
                let mut options = MySqlConnectOptions::from_str(url)?;
                let must_verify = options.get_socket().is_none() && host::must_verify(options.get_host(), url);
                if must_verify {
                    options = options.ssl_mode(MySqlSslMode::VerifyIdentity);
                }
                let remedy = must_verify.then(|| host::tls_remedy("ssl-ca", "ssl-mode=disabled"));
                let mut connection = options.connect().await.map_err(|error| with_tls_remedy(error, remedy))?;
                // On a server with autocommit off, every poll would see the table as the first one did.
                let settings = "SET autocommit = 1, time_zone = '+00:00'; SET SESSION TRANSACTION READ ONLY";
                raw_sql(settings).execute(&mut connection).await?;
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

    /// Each column's name, and the database's name for its type.
    pub async fn columns(&mut self, relation: &str) -> anyhow::Result<Vec<(String, String)>> {
        fn named<C: Column>(columns: &[C]) -> Vec<(String, String)> {
            columns.iter().map(|column| (column.name().to_owned(), column.type_info().name().to_owned())).collect()
        }
        let sql = format!("SELECT * FROM {relation} WHERE 1 = 0");
        let statement = AssertSqlSafe(sql.clone()).into_sql_str();
        Ok(match self {
            Self::Postgres(own) => named(own.connection.prepare(statement).await.map_err(plainly)?.columns()),
            Self::MySql(connection) => named(connection.prepare(statement).await.map_err(plainly)?.columns()),
            Self::Sqlite(connection) => named(connection.prepare(statement).await.map_err(plainly)?.columns()),
            Self::SqlServer(connection) => connection.columns(sql).await?,
        })
    }

    /// What to select for the whole of each row.
    pub async fn all_columns(&mut self, relation: &str) -> anyhow::Result<String> {
        let columns = if matches!(self, Self::MySql(_)) { self.columns(relation).await? } else { Vec::new() };
        let floats = columns.iter().filter(|(_, kind)| kind.starts_with("FLOAT"));
        Ok(floats.fold("*".into(), |list, (name, _)| list + ", " + &widened(&Dialect::MySql.quote(name), name)))
    }

    pub async fn interrupter(&mut self) -> anyhow::Result<Interrupter> {
        const STEPS_BETWEEN_LOOKS: i32 = 10_000;
        let asking = match self {
            Self::Postgres(connection) => return Ok(Interrupter::Statement(connection.cancelling_statement())),
            Self::MySql(_) => "SELECT CONCAT('KILL QUERY ', CONNECTION_ID())",
            Self::SqlServer(_) => return Ok(Interrupter::Closing),
            Self::Sqlite(connection) => {
                let stop = CancellationToken::new();
                let watched = stop.clone();
                connection
                    .lock_handle()
                    .await?
                    .set_progress_handler(STEPS_BETWEEN_LOOKS, move || !watched.is_cancelled());
                return Ok(Interrupter::InProcess(stop));
            }
        };
        let rows: Vec<Row> = self.rows(asking.into()).await?.try_collect().await?;
        let statement = rows.first().and_then(|row| row.0.first()?.1.text()).context("the connection has no id")?;
        Ok(Interrupter::Statement(statement.to_owned()))
    }

    /// The statement is sent unprepared, since that is what makes a server answer in text.
    pub async fn rows(&mut self, sql: String) -> anyhow::Result<BoxStream<'_, anyhow::Result<Row>>> {
        let statement = raw_sql(AssertSqlSafe(sql.clone()));
        Ok(match self {
            Self::Postgres(connection) => connection.read(&sql).map_ok(|row| as_text(&row)).boxed(),
            Self::MySql(connection) => {
                statement.fetch(connection).map_ok(|row| mysql_as_text(&row)).map_err(plainly).boxed()
            }
            Self::Sqlite(connection) => {
                statement.fetch(connection).map_ok(|row| as_text(&row)).map_err(plainly).boxed()
            }
            Self::SqlServer(connection) => connection.rows(sql).await?,
        })
    }
}

/// How to stop what one connection is running.
pub enum Interrupter {
    /// By this, on another connection.
    Statement(String),
    InProcess(CancellationToken),
    /// The server stops when the connection closes.
    Closing,
}

impl Interrupter {
    pub async fn interrupt(self, url: &str, folder: &Path) -> anyhow::Result<()> {
        match self {
            Self::Statement(sql) => drop(Connection::open(url, folder).await?.rows(sql).await?.try_next().await?),
            Self::InProcess(stop) => stop.cancel(),
            Self::Closing => {}
        }
        Ok(())
    }
}

/// sqlx repeats an error's cause in its own message, so the chain would say it twice.
pub fn plainly(error: sqlx::Error) -> anyhow::Error {
    let text = error.as_database_error().map_or_else(|| error.to_string(), |cause| cause.message().to_owned());
    with_certificate_remedy(anyhow::anyhow!(text))
}

pub fn with_tls_remedy(error: sqlx::Error, remedy: Option<String>) -> anyhow::Error {
    // sqlx reports a certificate that it will not take as invalid data.
    let is_invalid = matches!(&error, sqlx::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData);
    match remedy.filter(|_| is_invalid || matches!(error, sqlx::Error::Tls(_))) {
        Some(remedy) => anyhow::anyhow!("{}; {remedy}", plainly(error)),
        None => plainly(error),
    }
}

/// Selects a MySQL `FLOAT` in full. As text the server gives only six digits, which for a longitude is ten metres.
pub fn widened(value: &str, name: &str) -> String {
    format!("{value} + 0e0 AS {}", Dialect::MySql.quote(&format!("{WIDENED}{name}")))
}

fn mysql_as_text(row: &MySqlRow) -> Row {
    let mut cells: Vec<(String, Cell)> = Vec::new();
    for (column, (name, mut cell)) in row.columns().iter().zip(as_text(row).0) {
        match (column.type_info().name(), &mut cell) {
            ("DATE" | "DATETIME" | "TIMESTAMP", Cell::Text(time)) if time.starts_with("0000-00-00") => {
                cell = Cell::Null
            }
            // It comes in the connection's zone, and does not say so.
            ("TIMESTAMP", Cell::Text(time)) => time.push('Z'),
            ("BIT", _) => {
                let bytes = row.try_get_unchecked::<&[u8], _>(column.ordinal()).ok();
                let bits = bytes.map(|bytes| bytes.iter().fold(0, |bits, byte| (bits << 8) | u64::from(*byte)));
                cell = Cell::new("INT", bits.map(|bits| bits.to_string()));
            }
            _ => {}
        }
        if let Some(original) = name.strip_prefix(WIDENED) {
            let number = cell.text().and_then(|text| text.parse::<f32>().ok());
            cell = Cell::new("FLOAT", number.map(|number| number.to_string()));
            if let Some((_, rounded)) = cells.iter_mut().find(|(name, _)| name == original) {
                *rounded = cell;
                continue;
            }
        }
        cells.push((name, cell));
    }
    Row(cells)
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
