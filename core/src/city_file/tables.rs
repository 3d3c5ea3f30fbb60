//! The city file's reference tables.

use arrow::array::RecordBatch;
use citypro_formats::{OutputFormat, RowWriter};
use citypro_runtime::blocking;
use citypro_store::json;
use serde::{Deserialize, Serialize};

use super::conflicts::ACTOR;
use crate::city::CityTable;
use crate::db;
use crate::db::city_file::Conflict;
use crate::error::{Error, Result};
use crate::registry::{RegistryChange, table_owners, table_types, tables};

const KIND: &str = "table";

/// Hashes of what the file gave.
#[derive(PartialEq, Serialize, Deserialize)]
struct Applied {
    /// Of its bytes and stated types. While that is the same, the file need not fit types that have changed since.
    file: String,
    /// Of its rows, which stay the same when the file is only saved in another way.
    rows: String,
}

pub async fn apply(change: &mut RegistryChange<'_>, table: &CityTable) -> Result<()> {
    let name = &table.name;
    let file = hash_of_file(table).await?;
    let last: Option<Applied> = json::from_nullable(db::city_file::last(change.connection(), KIND, name).await?)?;
    let exists = db::reference_tables::latest_times(change.connection()).await?.contains_key(name);
    // A table that has been deleted comes back, since the file's rules may need it.
    let last = last.filter(|_| exists);
    if last.as_ref().is_some_and(|last| last.file == file) {
        return Ok(());
    }
    let current = table_types::current_rows(change.connection(), name).await?;
    if current.is_none() {
        table_owners::reclaim(change.connection(), ACTOR, name).await?;
    }
    let in_file = table_types::read_file(table.file.clone(), current.as_ref(), table.types.clone()).await?;
    let applied = Applied { file, rows: hash_of_rows(&in_file)? };
    if last.as_ref().is_none_or(|last| last.rows != applied.rows) {
        match current.filter(|current| *current != in_file) {
            Some(current) => replace(change, name, &current, &in_file, last).await?,
            None => tables::put(change, name, &in_file).await?,
        }
    }
    Ok(db::city_file::record(change.connection(), KIND, name, &json::to_text(&applied)?).await?)
}

async fn replace(
    change: &mut RegistryChange<'_>,
    name: &str,
    current: &RecordBatch,
    in_file: &RecordBatch,
    last: Option<Applied>,
) -> Result<()> {
    let conflict =
        |title, overridden| Conflict { kind: KIND.into(), name: name.into(), title, feeds: Vec::new(), overridden };
    let setters = match last {
        Some(_) => Vec::new(),
        // A database from before there were entries has no other record.
        None => db::audit::setters_of_table(change.connection(), name).await?,
    };
    let is_untouched = match last {
        Some(last) => last.rows == hash_of_rows(current)?,
        None => setters.last().is_some_and(|actor| actor == ACTOR),
    };
    if !is_untouched {
        if setters.iter().any(|actor| actor == ACTOR) {
            // Nothing says whether the file has changed. Its rows are safe in it, and the upload's are only here.
            let title = format!("The table {name} was kept as it was uploaded, and differs from the city file");
            return Ok(db::city_file::add_conflict(change.connection(), &conflict(title, None)).await?);
        }
        let title = format!("The city file replaced an upload of the table {name}");
        db::city_file::add_conflict(change.connection(), &conflict(title, Some(as_csv(current)?))).await?;
    }
    tables::put(change, name, in_file).await
}

async fn hash_of_file(table: &CityTable) -> Result<String> {
    let file = table.file.clone();
    let parts = move || [citypro_formats::sidecars_of(&file), vec![file]].concat();
    let bytes = blocking(move || parts().iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()).await;
    let bytes = bytes.map_err(|cause| Error::invalid(format!("{}: {cause}", table.file.display())))?;
    let mut hasher = blake3::Hasher::new();
    for (column, kind) in &table.types {
        hasher.update(format!("{column}:{}\n", kind.name()).as_bytes());
    }
    Ok(hasher.update(&bytes.concat()).finalize().to_string())
}

fn hash_of_rows(rows: &RecordBatch) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for kind in citypro_formats::column_types(rows.schema_ref()).into_values() {
        hasher.update(kind.name().as_bytes());
    }
    Ok(hasher.update(as_csv(rows)?.as_bytes()).finalize().to_string())
}

fn as_csv(rows: &RecordBatch) -> Result<String> {
    let mut csv = Vec::new();
    let mut writer = RowWriter::new(&mut csv, OutputFormat::Csv);
    writer.write(rows)?;
    writer.finish()?;
    String::from_utf8(csv).map_err(Error::internal)
}
