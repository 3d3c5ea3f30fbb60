//! The city file's reference tables.

use arrow::array::RecordBatch;
use citypro_formats::{OutputFormat, RowWriter};
use citypro_runtime::blocking;
use citypro_store::json;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::conflicts::Conflict;
use super::{ACTOR, entries};
use crate::CityTable;
use crate::error::{ApiError, ApiResult};
use crate::registry::{Change, table_types, tables};

const KIND: &str = "table";

/// Hashes of what the file gave.
#[derive(PartialEq, Serialize, Deserialize)]
struct Applied {
    /// Of its bytes and stated types. While that is the same, the file need not fit types that have changed since.
    file: String,
    /// Of its rows, which stay the same when the file is only saved in another way.
    rows: String,
}

pub async fn apply(change: &mut Change<'_>, table: &CityTable) -> ApiResult<()> {
    let name = &table.name;
    let file = hash_of_file(table).await?;
    let last: Option<Applied> = json::from_nullable(entries::last(change.connection(), KIND, name).await?)?;
    if last.as_ref().is_some_and(|last| last.file == file) {
        return Ok(());
    }
    let current = table_types::current_rows(change.connection(), name).await?;
    let in_file = table_types::read_file(table.file.clone(), current.as_ref(), table.types.clone()).await?;
    let applied = Applied { file, rows: hash_of_rows(&in_file)? };
    if last.as_ref().is_none_or(|last| last.rows != applied.rows) {
        match current.filter(|current| *current != in_file) {
            Some(current) => replace(change, name, &current, &in_file, last).await?,
            None => tables::put(change, name, &in_file).await?,
        }
    }
    Ok(entries::record(change.connection(), KIND, name, &json::to_text(&applied)?).await?)
}

async fn replace(
    change: &mut Change<'_>,
    name: &str,
    current: &RecordBatch,
    in_file: &RecordBatch,
    last: Option<Applied>,
) -> ApiResult<()> {
    let conflict = |title, overridden| Conflict { kind: KIND, name: name.into(), title, feeds: Vec::new(), overridden };
    let setters = match last {
        Some(_) => Vec::new(),
        None => setters(change.connection(), name).await?,
    };
    let is_untouched = match last {
        Some(last) => last.rows == hash_of_rows(current)?,
        None => setters.last().is_some_and(|actor| actor == ACTOR),
    };
    if !is_untouched {
        if setters.iter().any(|actor| actor == ACTOR) {
            // Nothing says whether the file has changed. Its rows are safe in it, and the upload's are only here.
            let title = format!("The table {name} was kept as it was uploaded, and differs from the city file");
            return conflict(title, None).record(change).await;
        }
        let title = format!("The city file replaced an upload of the table {name}");
        conflict(title, Some(as_csv(current)?)).record(change).await?;
    }
    tables::put(change, name, in_file).await
}

/// Who has set the table, earliest first. A database from before there were entries has no other record.
async fn setters(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Vec<String>> {
    let query =
        sqlx::query_scalar("SELECT actor FROM audit WHERE action = 'set table' AND subject = $1 ORDER BY sequence");
    query.bind(name).fetch_all(connection).await
}

async fn hash_of_file(table: &CityTable) -> ApiResult<String> {
    let file = table.file.clone();
    let parts = move || [citypro_formats::sidecars_of(&file), vec![file]].concat();
    let bytes = blocking(move || parts().iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()).await;
    let bytes = bytes.map_err(|cause| ApiError::invalid(format!("{}: {cause}", table.file.display())))?;
    let mut hasher = blake3::Hasher::new();
    for (column, kind) in &table.types {
        hasher.update(format!("{column}:{}\n", kind.name()).as_bytes());
    }
    Ok(hasher.update(&bytes.concat()).finalize().to_string())
}

fn hash_of_rows(rows: &RecordBatch) -> ApiResult<String> {
    let mut hasher = blake3::Hasher::new();
    for kind in citypro_formats::column_types(rows.schema_ref()).into_values() {
        hasher.update(kind.name().as_bytes());
    }
    Ok(hasher.update(as_csv(rows)?.as_bytes()).finalize().to_string())
}

fn as_csv(rows: &RecordBatch) -> ApiResult<String> {
    let mut csv = Vec::new();
    let mut writer = RowWriter::new(&mut csv, OutputFormat::Csv);
    writer.write(rows)?;
    writer.finish()?;
    Ok(String::from_utf8(csv)?)
}
