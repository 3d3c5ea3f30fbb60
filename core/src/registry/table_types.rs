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
use sqlx::AnyConnection;

use super::{Change, tables};
use crate::Core;
use crate::error::{ApiError, ApiResult};

pub async fn current_rows(connection: &mut AnyConnection, name: &str) -> ApiResult<Option<RecordBatch>> {
    Ok(tables::latest(connection, name).await?.as_ref().map(decode_table).transpose()?)
}

/// Reads the file that is to replace `current`, or to make a new table.
pub async fn read_file(file: PathBuf, current: Option<&RecordBatch>, stated: ColumnTypes) -> ApiResult<RecordBatch> {
    let columns = current.map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema);
    blocking(move || citypro_formats::read_table_as(&file, &columns, &stated)).await.map_err(ApiError::invalid)
}

pub(super) async fn read_body(core: &Core, name: &str, body: Bytes, edit: &TableEdit) -> ApiResult<RecordBatch> {
    let stated = parse_types(edit.types.as_deref().unwrap_or_default());
    let stated = stated.map_err(|cause| ApiError::invalid(format!("`types`: {cause}")))?;
    let current = current_rows(&mut *core.store.pool().acquire().await?, name).await?;
    let file = blocking(move || {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&body).map(|()| file)
    })
    .await?;
    read_file(file.path().into(), current.as_ref(), stated).await.map_err(|error| match error {
        ApiError::Invalid(cause) => ApiError::Invalid(cause.replace(&file.path().display().to_string(), "the body")),
        other => other,
    })
}

/// Other columns or types may give a rule another plan, and not every rule can carry its state over to one.
pub(super) async fn check_keeps_state(change: &mut Change<'_>, edit: &TableEdit) -> ApiResult<()> {
    let resets = change.plan().await?.resets;
    if resets.is_empty() || edit.reset_state {
        return Ok(());
    }
    let losses = Vec::from_iter(resets.iter().map(|(rule, kept)| format!("`{rule}` would lose {kept}"))).join(", and ");
    Err(ApiError::Conflict(format!(
        "this change of columns resets state: {losses}. To go ahead, ask again with `?reset_state=true`"
    )))
}
