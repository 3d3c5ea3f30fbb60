//! Reference tables. A replacement applies from a recorded event time, so a rule that reads again gets the same rows.

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use citypro_broker::blocking;
use citypro_model::link::TableVersion;
use citypro_model::time::MICROS_PER_SECOND;
use citypro_runner::catalog::{decode_table, encode_table};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::Change;
use super::authority::require_feeds_reached;
use crate::error::{ApiError, ApiResult};
use crate::http::{RawBody, Routes, storable};
use crate::identity::User;
use crate::{Core, repository};

const MAX_TABLE_BYTES: usize = 64 << 20;
/// As long as the broker keeps rows that a rule could read again.
const OLD_VERSIONS_KEPT: i64 = 7 * 86_400 * MICROS_PER_SECOND;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(put_table)).layer(DefaultBodyLimit::max(MAX_TABLE_BYTES))
}

pub async fn latest(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<TableVersion>> {
    let sql = "SELECT applies_from, content FROM reference_tables WHERE name = $1 ORDER BY applies_from DESC LIMIT 1";
    let found = sqlx::query_as(sql).bind(storable(name)).fetch_optional(connection).await?;
    Ok(found.map(|(applies_from, rows)| TableVersion { applies_from, rows }))
}

pub async fn put(change: &mut Change<'_>, name: &str, rows: &RecordBatch) -> ApiResult<()> {
    change.claim_name("a table", name).await?;
    let mut applies_from = i64::MIN;
    if let Some(current) = latest(change.connection(), name).await? {
        let current_rows = decode_table(&current)?;
        if current_rows == *rows {
            return Ok(());
        }
        // With other columns it is another table, and the rules that read it are planned anew.
        if current_rows.schema() == rows.schema() {
            let after_stored = repository::latest_event(change.connection()).await?.map_or(i64::MIN, |time| time + 1);
            applies_from = after_stored.max(current.applies_from);
        }
    }
    let sql = "DELETE FROM reference_tables WHERE name = $1 AND (applies_from >= $2 OR applies_from <
                   (SELECT MAX(applies_from) FROM reference_tables WHERE name = $1 AND applies_from < $3))";
    let horizon = applies_from.saturating_sub(OLD_VERSIONS_KEPT);
    sqlx::query(sql).bind(name).bind(applies_from).bind(horizon).execute(change.connection()).await?;
    let insert = sqlx::query("INSERT INTO reference_tables (name, applies_from, content) VALUES ($1, $2, $3)");
    insert.bind(name).bind(applies_from).bind(encode_table(rows)?).execute(change.connection()).await?;
    change.record("set table", name).await
}

/// Add or replace a reference table, from a CSV or GeoJSON file. You need the feeds of the rules that use it, which keep
/// their state
#[utoipa::path(put, path = "/tables/{name}", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path)),
    request_body(content = String, content_type = "text/csv"), responses((status = NO_CONTENT)))]
async fn put_table(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    RawBody(body): RawBody,
) -> ApiResult<StatusCode> {
    let rows = blocking(move || {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&body)?;
        let path = file.path().display().to_string();
        citypro_formats::read_table(file.path())
            .map_err(|cause| ApiError::invalid(cause.to_string().replace(&path, "the body")))
    });
    let rows = rows.await?;
    let mut change = Change::begin(&core, &user.name).await?;
    require_feeds_reached(&mut change, &user, &name).await?;
    put(&mut change, &name, &rows).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}
