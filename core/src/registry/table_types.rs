//! A table's types are fixed when it is made. A replacement is read under them, so that no row resets a rule.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::Bytes;
use citypro_model::api::TableEdit;
use citypro_model::table::{ColumnTypes, parse_types};
use citypro_runner::catalog::decode_table;
use citypro_runtime::blocking;
use citypro_store::Store;
use sqlx::AnyConnection;

use super::change::RegistryChange;
use crate::db;
use crate::error::{Error, Result};

pub async fn current_rows(connection: &mut AnyConnection, name: &str) -> Result<Option<RecordBatch>> {
    Ok(db::reference_tables::latest(connection, name).await?.as_ref().map(decode_table).transpose()?)
}

/// Reads the file that is to replace `current`, or to make a new table.
pub async fn read_file(file: PathBuf, current: Option<&RecordBatch>, stated: ColumnTypes) -> Result<RecordBatch> {
    let columns = current.map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema);
    blocking(move || citypro_formats::read_table_as(&file, &columns, &stated)).await.map_err(Error::invalid)
}

pub async fn read_body(store: &Store, name: &str, body: Bytes, edit: &TableEdit) -> Result<RecordBatch> {
    let stated = parse_types(edit.types.as_deref().unwrap_or_default());
    let stated = stated.map_err(|cause| Error::invalid(format!("`types`: {cause}")))?;
    let current = current_rows(&mut *store.reader().await?, name).await?;
    let file = blocking(move || {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&body).map(|()| file)
    })
    .await?;
    read_file(file.path().into(), current.as_ref(), stated).await.map_err(|error| match error {
        Error::Invalid(cause) => Error::Invalid(cause.replace(&file.path().display().to_string(), "the body")),
        other => other,
    })
}

/// Other columns or types may give a rule another plan, and not every rule can carry its state over to one.
pub async fn check_keeps_state(change: &mut RegistryChange<'_>, edit: &TableEdit) -> Result<()> {
    let resets = change.plan().await?.resets;
    if resets.is_empty() || edit.reset_state {
        return Ok(());
    }
    let losses = Vec::from_iter(resets.iter().map(|(rule, kept)| format!("`{rule}` would lose {kept}"))).join(", and ");
    Err(Error::Conflict(format!(
        "this change of columns resets state: {losses}. To go ahead, ask again with `?reset_state=true`"
    )))
}
