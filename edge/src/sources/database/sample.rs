//! A table's first rows, with the types and the key that it declares.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use citypro_model::contract::FieldType;
use citypro_model::source;
use futures::TryStreamExt;
use tokio::time::timeout;

use super::connection::{Connection, Dialect};
use super::postgres::literal;
use super::row::{Cell, Row};
use super::silence::PROMPTLY;
use crate::sample::{DeclaredColumn, Sampled};
use crate::settings::reveal;

const SAMPLE_ROWS: usize = 10_000;
const SAMPLE_BYTES: usize = 64 << 20;
const LONGEST: Duration = Duration::from_secs(120);

pub async fn sample(settings: &source::PolledDatabase, folder: &Path) -> anyhow::Result<Sampled> {
    let url = reveal(&settings.url, folder).context("`url`")?;
    let relation = Dialect::of(&url)?.relation(settings.table.as_deref(), settings.query.as_deref())?;
    let has_revisions = settings.modified.is_some() || settings.rowversion.is_some() || settings.deleted.is_some();
    Ok(Sampled { has_revisions, ..sample_relation(&url, folder, &relation, settings.table.as_deref()).await? })
}

/// `relation` follows `FROM`, and has the rows of `table` if it has a name.
pub async fn sample_relation(url: &str, folder: &Path, relation: &str, table: Option<&str>) -> anyhow::Result<Sampled> {
    let mut connection = Connection::open(url, folder).await?;
    let interrupter = timeout(PROMPTLY, connection.interrupter()).await.context("the database does not answer")??;
    let Ok(outcome) = timeout(LONGEST, read(&mut connection, Dialect::of(url)?, relation, table)).await else {
        timeout(PROMPTLY, interrupter.interrupt(url, folder)).await.ok();
        bail!("the database gave no sample in {} s; narrow it with a query", LONGEST.as_secs());
    };
    outcome.with_context(|| table.map_or("the query".to_owned(), |table| format!("table {table}")))
}

async fn read(
    connection: &mut Connection,
    dialect: Dialect,
    relation: &str,
    table: Option<&str>,
) -> anyhow::Result<Sampled> {
    let types = connection.columns(relation).await?;
    let mut key = Vec::new();
    if let Some(table) = table {
        let rows: Vec<Row> = connection.rows(selecting_key(dialect, table)).await?.try_collect().await?;
        key.extend(rows.iter().filter_map(|row| Some(row.get("column_name")?.text()?.to_owned())));
    }
    let declared = |(name, kind): &(String, String)| {
        Some(DeclaredColumn { name: name.clone(), kind: field_type(kind)?, scale: None })
    };
    let mut columns = Vec::from_iter(types.iter().filter_map(declared));
    let all = connection.all_columns(relation).await?;
    let sql = match dialect {
        Dialect::SqlServer => format!("SELECT TOP {SAMPLE_ROWS} {all} FROM {relation}"),
        _ => format!("SELECT {all} FROM {relation} LIMIT {SAMPLE_ROWS}"),
    };
    let (mut rows, mut lines) = (connection.rows(sql).await?, String::new());
    while let Some(row) = rows.try_next().await?.filter(|_| lines.len() < SAMPLE_BYTES) {
        for column in &mut columns {
            let fraction = |text: &str| text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            column.scale = column.scale.max(row.get(&column.name).and_then(Cell::text).map(fraction));
        }
        lines += &row.to_json_line();
    }
    if lines.is_empty() {
        // An empty table still has its columns.
        lines = Row(types.into_iter().map(|(name, _)| (name, Cell::Null)).collect()).to_json_line();
    }
    let name = table.and_then(|table| table.rsplit('.').next()).unwrap_or_default().to_owned();
    // In a list, a lone row with a list in it cannot be taken for a wrapper around rows.
    let bytes = format!("[{}]", lines.trim_end().replace('\n', ",\n")).into_bytes();
    Ok(Sampled { name, bytes, columns, key, has_revisions: false })
}

/// Gives the primary key's columns in order, as `column_name`.
fn selecting_key(dialect: Dialect, table: &str) -> String {
    let (quoted, text) = (dialect.quote_table(table), |text: &str| format!("'{}'", text.replace('\'', "''")));
    match dialect {
        Dialect::Postgres => format!(
            "SELECT attname AS column_name FROM pg_index JOIN pg_attribute
             ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
             WHERE indrelid = to_regclass({}) AND indisprimary ORDER BY array_position(indkey::int2[], attnum)",
            literal(&quoted)
        ),
        Dialect::MySql => format!("SHOW KEYS FROM {quoted} WHERE Key_name = 'PRIMARY'"),
        Dialect::Sqlite => {
            let name = text(table.rsplit('.').next().unwrap_or(table));
            format!("SELECT name AS column_name FROM pragma_table_info({name}) WHERE pk > 0 ORDER BY pk")
        }
        Dialect::SqlServer => format!(
            "SELECT COL_NAME(c.object_id, c.column_id) AS column_name FROM sys.indexes i
             JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
             WHERE i.object_id = OBJECT_ID(N{}) AND i.is_primary_key = 1 AND c.key_ordinal > 0 ORDER BY c.key_ordinal",
            text(&quoted)
        ),
    }
}

/// By any of the four drivers' names. Nothing for a type whose values must show what they are.
fn field_type(declared: &str) -> Option<FieldType> {
    let name = declared.to_uppercase();
    let name =
        name.trim_matches('"').trim_end_matches(" UNSIGNED").trim_end_matches(|sign: char| sign.is_ascii_digit());
    Some(match name {
        "INT" | "INTN" | "INTEGER" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "BIGINT" => FieldType::Int,
        "FLOAT" | "FLOATN" | "DOUBLE" | "REAL" => FieldType::Float,
        "NUMERIC" | "NUMERICN" | "DECIMAL" | "DECIMALN" => FieldType::Decimal,
        "BOOL" | "BITN" => FieldType::Bool,
        _ if name.ends_with("[]") => return None,
        _ if name.starts_with("DATE") && name != "DATERANGE" || name.starts_with("TIMESTAMP") => FieldType::Timestamp,
        _ if name.ends_with("CHAR") || name.ends_with("TEXT") => FieldType::Text,
        _ => return None,
    })
}
