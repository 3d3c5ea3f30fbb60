//! SQL Server, through tiberius.

use anyhow::{Context, ensure};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tiberius::error::Error;
use tiberius::{Client, ColumnData, Config, FromSql};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::row::{Cell, Row};

pub struct SqlServer(Client<Compat<TcpStream>>);

impl SqlServer {
    /// `url` is a JDBC one without its prefix: `sqlserver://HOST:PORT;databaseName=NAME;user=USER;password=PASSWORD`.
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let mut config = Config::from_jdbc_string(&format!("jdbc:{url}"))?;
        let server = url.split(';').next().unwrap_or_default().trim_start_matches("sqlserver://");
        let port = property(url, "portNumber").or_else(|| property(url, "port"));
        // Finding an instance by its name takes the SQL Server Browser. Without that, another instance would answer.
        let names_instance = server.contains('\\') || property(url, "instanceName").is_some();
        let names_port = server.contains(':') || port.is_some();
        ensure!(names_port || !names_instance, "name the instance by its port, as in HOST:1433");
        if let Some(port) = port {
            config.port(port.parse().context("`portNumber` is not a port")?);
        }
        if let Some(host) = property(url, "serverName") {
            ensure!(names_port || !host.contains('\\'), "name the instance by its port, as in HOST:1433");
            config.host(host.split('\\').next().unwrap_or_default());
        }
        // Its own 30 s would cut off the first poll of a large table. Callers have limits of their own.
        config.command_timeout(None);
        // The server stores half a surrogate pair as readily as a whole one, and one such row would stop every poll.
        config.lossy_utf16_decoding(true);
        match log_in(config.clone()).await {
            // Azure's gateway does this, and so does an availability group.
            Err(Error::Routing { host, port }) => {
                config.host(host.split('\\').next().unwrap_or_default());
                config.port(port);
                Ok(log_in(config).await?)
            }
            outcome => Ok(outcome?),
        }
    }

    pub async fn columns(&mut self, sql: String) -> anyhow::Result<Vec<(String, String)>> {
        let mut answer = self.0.simple_query(sql).await?;
        let columns = answer.columns().await?.unwrap_or_default().iter();
        Ok(columns.map(|column| (column.name().to_owned(), format!("{:?}", column.column_type()))).collect())
    }

    pub async fn rows(&mut self, sql: String) -> anyhow::Result<BoxStream<'_, anyhow::Result<Row>>> {
        let as_text = |row: tiberius::Row| {
            Row(row.cells().map(|(column, value)| (column.name().to_owned(), cell(value))).collect())
        };
        Ok(self.0.simple_query(sql).await?.into_row_stream().map_ok(as_text).err_into().boxed())
    }
}

/// For the properties that tiberius passes over. Between braces, a semicolon is part of a value.
fn property<'a>(url: &'a str, wanted: &str) -> Option<&'a str> {
    let mut is_in_braces = false;
    let properties = url.split(move |character| {
        is_in_braces = character == '{' || is_in_braces && character != '}';
        character == ';' && !is_in_braces
    });
    let mut pairs = properties.skip(1).filter_map(|property| property.split_once('='));
    pairs
        .find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))
        .map(|(_, value)| value.trim_matches([' ', '{', '}']))
}

async fn log_in(config: Config) -> Result<SqlServer, Error> {
    let socket = TcpStream::connect(config.get_addr()).await?;
    socket.set_nodelay(true)?;
    Client::connect(config, socket.compat_write()).await.map(SqlServer)
}

fn cell(value: &ColumnData<'static>) -> Cell {
    fn number(value: &Option<impl ToString>) -> Cell {
        Cell::new("NUMERIC", value.as_ref().map(ToString::to_string))
    }
    fn converted<'a, T: FromSql<'a>>(value: &'a ColumnData<'static>, spell: impl Fn(T) -> String) -> Cell {
        Cell::new("TEXT", T::from_sql(value).ok().flatten().map(spell))
    }
    match value {
        ColumnData::U8(value) => number(value),
        ColumnData::I16(value) => number(value),
        ColumnData::I32(value) => number(value),
        ColumnData::I64(value) => number(value),
        ColumnData::F32(value) => number(value),
        ColumnData::F64(value) => number(value),
        ColumnData::Bit(value) => number(value),
        // An identity column is often one of these, and must read as an integer.
        ColumnData::Numeric(Some(whole)) if whole.scale() == 0 => number(&Some(whole.value())),
        ColumnData::Numeric(value) => number(value),
        ColumnData::String(text) => Cell::new("TEXT", text.as_ref().map(ToString::to_string)),
        ColumnData::Guid(id) => Cell::new("TEXT", id.map(|id| id.to_string())),
        ColumnData::Xml(xml) => Cell::new("TEXT", xml.as_ref().map(ToString::to_string)),
        ColumnData::Binary(_) => {
            converted(value, |bytes: &[u8]| bytes.iter().fold("0x".into(), |hex, byte| hex + &format!("{byte:02X}")))
        }
        ColumnData::Date(_) => converted(value, |date: NaiveDate| date.to_string()),
        ColumnData::Time(_) => converted(value, |time: NaiveTime| time.to_string()),
        // A `datetime` takes no more than three digits back.
        ColumnData::DateTime(_) | ColumnData::SmallDateTime(_) => {
            converted(value, |time: NaiveDateTime| time.format("%FT%T%.3f").to_string())
        }
        ColumnData::DateTime2(_) => converted(value, |time: NaiveDateTime| time.format("%FT%T%.6f").to_string()),
        ColumnData::DateTimeOffset(_) => {
            converted(value, |time: DateTime<FixedOffset>| time.format("%FT%T%.6f%:z").to_string())
        }
    }
}
