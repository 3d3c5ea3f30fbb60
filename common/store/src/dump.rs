//! Every table's rows as JSON, in a form that either database can load.
//!
//! A row is an object of its columns. Bytes are hexadecimal text.

use futures::{Stream, StreamExt};
use serde_json::{Map, Value};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row as _};

use crate::{Store, bulk};

pub type Row = Map<String, Value>;

pub struct Table {
    pub name: String,
    columns: Vec<(String, Kind)>,
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Integer,
    Bytes,
}

impl Store {
    /// In the order in which they were made, so that each comes after those that it refers to.
    pub async fn tables(&self) -> sqlx::Result<Vec<Table>> {
        let sql = if self.is_sqlite {
            "SELECT t.name, c.name, LOWER(c.type) FROM sqlite_master t JOIN pragma_table_info(t.name) c
             WHERE t.type = 'table' ORDER BY t.rowid, c.cid"
        } else {
            "SELECT t.relname::text, c.attname::text, format_type(c.atttypid, NULL)
             FROM pg_class t JOIN pg_attribute c ON c.attrelid = t.oid JOIN pg_namespace n ON n.oid = t.relnamespace
             WHERE t.relkind = 'r' AND n.nspname = current_schema() AND c.attnum > 0 AND NOT c.attisdropped
             ORDER BY t.oid, c.attnum"
        };
        let columns: Vec<(String, String, String)> = sqlx::query_as(sql).fetch_all(&self.pool).await?;
        let column = |(_, name, kind): &(String, String, String)| match kind.as_str() {
            "bigint" => (name.clone(), Kind::Integer),
            "bytea" => (name.clone(), Kind::Bytes),
            _ => (name.clone(), Kind::Text),
        };
        let tables = columns.chunk_by(|a, b| a.0 == b.0).filter(|columns| columns[0].0 != "_sqlx_migrations");
        Ok(tables.map(|of| Table { name: of[0].0.clone(), columns: of.iter().map(column).collect() }).collect())
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Table {
    pub fn rows<'a>(&'a self, connection: &'a mut AnyConnection) -> impl Stream<Item = sqlx::Result<Row>> + Unpin + 'a {
        let sql = format!("SELECT {} FROM {}", self.column_list(), quoted(&self.name));
        sqlx::query(AssertSqlSafe(sql)).fetch(connection).map(|row| self.to_json(&row?))
    }

    pub async fn clear(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {}", quoted(&self.name)))).execute(connection).await.map(drop)
    }

    /// A row whose key is there already is left out.
    pub async fn insert(&self, connection: &mut AnyConnection, rows: &[Row]) -> sqlx::Result<()> {
        let (table, columns) = (quoted(&self.name), self.column_list());
        let sql = format!("INSERT INTO {table} ({columns}) VALUES {{rows}} ON CONFLICT DO NOTHING");
        bulk::execute(connection, &sql, self.columns.len(), rows, |statement, row| {
            self.columns.iter().fold(statement, |statement, (name, kind)| {
                let value = row.get(name).unwrap_or(&Value::Null);
                match kind {
                    Kind::Text => statement.bind(value.as_str()),
                    Kind::Integer => statement.bind(value.as_i64()),
                    Kind::Bytes => statement.bind(value.as_str().and_then(|digits| hex::decode(digits).ok())),
                }
            })
        })
        .await
    }

    fn column_list(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|(name, _)| quoted(name))).join(", ")
    }

    fn to_json(&self, row: &AnyRow) -> sqlx::Result<Row> {
        let cells = self.columns.iter().enumerate().map(|(index, (name, kind))| {
            let value = match kind {
                Kind::Text => row.try_get::<Option<String>, _>(index)?.into(),
                Kind::Integer => row.try_get::<Option<i64>, _>(index)?.into(),
                Kind::Bytes => row.try_get::<Option<Vec<u8>>, _>(index)?.map(hex::encode).into(),
            };
            Ok((name.clone(), value))
        });
        cells.collect()
    }
}
