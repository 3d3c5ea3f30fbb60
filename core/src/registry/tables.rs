//! Reference tables. A replacement applies to the rows that arrive from a recorded time, so a rule that reads again gets
//! the same answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use citypro_broker::rows;
use citypro_model::api::TableEdit;
use citypro_model::link::{FeedProgress, HEARTBEAT_SECONDS, TableVersion};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_runner::catalog::{decode_table, encode_table};
use citypro_store::{definitions, json};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::authority::require_feeds_reached;
use super::{Change, table_owners, table_types};
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, RawBody, Routes, storable};
use crate::identity::User;

const MAX_TABLE_BYTES: usize = 64 << 20;
/// As long as the broker keeps rows that a rule could read again.
const OLD_VERSIONS_KEPT: i64 = 7 * 86_400 * MICROS_PER_SECOND;
/// A replacement is given this long to reach its rules' hosts before it applies. One that hears later is corrected.
const LEAD: i64 = (HEARTBEAT_SECONDS as i64 + 1) * MICROS_PER_SECOND;
/// More than that lead, with the time that a heartbeat can take.
const FAR_OFF: i64 = 30 * MICROS_PER_SECOND;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(put_table)).layer(DefaultBodyLimit::max(MAX_TABLE_BYTES))
}

pub async fn latest(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<TableVersion>> {
    let sql = "SELECT applies_from, clock_offsets, content FROM reference_tables WHERE name = $1 ORDER BY applies_from DESC LIMIT 1";
    let found: Option<(_, String, _)> = sqlx::query_as(sql).bind(storable(name)).fetch_optional(connection).await?;
    let version = |(applies_from, offsets, rows): (_, String, _)| {
        Ok(TableVersion { applies_from, clock_offsets: json::from_text(&offsets)?, rows })
    };
    found.map(version).transpose()
}

pub async fn put(change: &mut Change<'_>, name: &str, rows: &RecordBatch) -> ApiResult<()> {
    put_from(change, name, rows, time::now()).await
}

async fn put_from(change: &mut Change<'_>, name: &str, rows: &RecordBatch, due: i64) -> ApiResult<()> {
    change.claim_name("a table", name).await?;
    if let Some(current) = latest(change.connection(), name).await? {
        let current_rows = decode_table(&current)?;
        if current_rows == *rows {
            return Ok(());
        }
        if current_rows.schema() != rows.schema() {
            give_columns_of(change.connection(), name, rows).await?;
        }
    }
    let sql = "DELETE FROM reference_tables WHERE name = $1 AND applies_from <
                   (SELECT MAX(applies_from) FROM reference_tables WHERE name = $1 AND applies_from < $2)";
    sqlx::query(sql).bind(name).bind(due.saturating_sub(OLD_VERSIONS_KEPT)).execute(change.connection()).await?;
    // Versions keep the order in which they were saved, even if the clock has gone back. Offsets make up the difference.
    let query = sqlx::query_scalar::<_, Option<i64>>("SELECT MAX(applies_from) FROM reference_tables");
    let applies_from = query.fetch_one(change.connection()).await?.map_or(due, |last| due.max(last.saturating_add(1)));
    let mut offsets = clock_offsets(change.connection()).await?;
    offsets.values_mut().for_each(|offset| *offset = offset.saturating_sub(applies_from - due));
    let offsets = json::to_text(&offsets)?;
    let insert = sqlx::query(
        "INSERT INTO reference_tables (name, applies_from, clock_offsets, content) VALUES ($1, $2, $3, $4)",
    );
    insert.bind(name).bind(applies_from).bind(offsets).bind(encode_table(rows)?).execute(change.connection()).await?;
    change.record("set table", name).await
}

/// Has any version that is still far off by this edge's clock apply now. One of the clocks was ahead when it was saved.
pub async fn follow_clock(core: &Core, edge: &str, clock: i64) -> ApiResult<()> {
    if far_off(&mut *core.store.pool().acquire().await?, edge, clock).await?.is_empty() {
        return Ok(());
    }
    let mut change = Change::begin(core, edge).await?;
    for (name, applies_from, mut offsets) in far_off(change.connection(), edge, clock).await? {
        // The clock may have gone back just after the last heartbeat.
        offsets.insert(edge.into(), clock.saturating_sub(LEAD).saturating_sub(applies_from));
        let update =
            sqlx::query("UPDATE reference_tables SET clock_offsets = $3 WHERE name = $1 AND applies_from = $2");
        update.bind(&name).bind(applies_from).bind(json::to_text(&offsets)?).execute(change.connection()).await?;
        change.record("retime table", &name).await?;
    }
    change.commit().await
}

async fn far_off(
    connection: &mut AnyConnection,
    edge: &str,
    clock: i64,
) -> sqlx::Result<Vec<(String, i64, BTreeMap<String, i64>)>> {
    let sql = "SELECT name, applies_from, clock_offsets FROM reference_tables t
               WHERE applies_from > (SELECT MIN(applies_from) FROM reference_tables WHERE name = t.name)";
    let mut found = Vec::new();
    for (name, applies_from, offsets) in sqlx::query_as::<_, (String, i64, String)>(sql).fetch_all(connection).await? {
        let offsets: BTreeMap<String, i64> = json::from_text(&offsets)?;
        if applies_from.saturating_add(offsets.get(edge).copied().unwrap_or(0)) > clock.saturating_add(FAR_OFF) {
            found.push((name, applies_from, offsets));
        }
    }
    Ok(found)
}

/// Whether a row may have seen a version of the table that is earlier than any of these.
pub fn may_have_lost_versions(versions: &[TableVersion]) -> bool {
    versions.first().is_some_and(|first| first.applies_from < time::now().saturating_sub(OLD_VERSIONS_KEPT))
}

/// A rule is planned for all of a table's versions at once. One whose types have changed on purpose is dropped.
async fn give_columns_of(connection: &mut AnyConnection, name: &str, newest: &RecordBatch) -> anyhow::Result<()> {
    let query = sqlx::query_as("SELECT applies_from, content FROM reference_tables WHERE name = $1").bind(name);
    for (applies_from, content) in query.fetch_all(&mut *connection).await? {
        let earlier = decode_table(&TableVersion { applies_from, clock_offsets: BTreeMap::new(), rows: content })?;
        let change = match rows::conform(&earlier, &newest.schema()) {
            Ok(conformed) => {
                sqlx::query("UPDATE reference_tables SET content = $1 WHERE name = $2 AND applies_from = $3")
                    .bind(encode_table(&conformed)?)
            }
            Err(_) => sqlx::query("DELETE FROM reference_tables WHERE name = $1 AND applies_from = $2"),
        };
        change.bind(name).bind(applies_from).execute(&mut *connection).await?;
    }
    Ok(())
}

/// How far each edge's clock was ahead of the core's at its last heartbeat.
async fn clock_offsets(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<String, i64>> {
    let sql = "SELECT edge, progress, reported_at FROM feed_edges WHERE progress IS NOT NULL";
    let mut offsets = BTreeMap::new();
    for (edge, progress, at) in sqlx::query_as::<_, (String, String, i64)>(sql).fetch_all(connection).await? {
        offsets.extend(json::from_text::<FeedProgress>(&progress)?.clock.map(|clock| (edge, clock.saturating_sub(at))));
    }
    Ok(offsets)
}

/// Add a reference table, or replace one of yours, from a CSV or GeoJSON file. You need the feeds of the rules that use it, which keep
/// their state
#[utoipa::path(put, path = "/tables/{name}", tag = "registry", security(("token" = ["analyst"])),
    params(("name" = String, Path), TableEdit),
    request_body(content = String, content_type = "text/csv"), responses((status = NO_CONTENT)))]
async fn put_table(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Parameters(edit): Parameters<TableEdit>,
    RawBody(body): RawBody,
) -> ApiResult<StatusCode> {
    // Before its body is read, since an error there would tell of the table's columns.
    match table_owners::require_owner(&mut *core.store.pool().acquire().await?, &user, &name).await {
        Err(ApiError::NotFound(_)) => {}
        other => other?,
    }
    let rows = table_types::read_body(&core, &name, body, &edit).await?;
    let mut change = Change::begin(&core, &user.name).await?;
    table_owners::claim(change.connection(), &user, &name).await?;
    require_feeds_reached(&mut change, &user, &name).await?;
    let is_in_use = !definitions::rules_reached(change.connection(), std::slice::from_ref(&name)).await?.is_empty();
    put_from(&mut change, &name, &rows, time::now() + if is_in_use { LEAD } else { 0 }).await?;
    let applies_from = latest(change.connection(), &name).await?.map_or(i64::MIN, |version| version.applies_from);
    table_types::check_keeps_state(&mut change, &edit).await?;
    change.commit().await?;
    // Whatever arrives after this answer must see these rows.
    let lead = applies_from.saturating_sub(time::now()).clamp(0, LEAD);
    tokio::time::sleep(Duration::from_micros(lead.cast_unsigned())).await;
    Ok(StatusCode::NO_CONTENT)
}
