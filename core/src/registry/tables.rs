//! Reference tables. A replacement applies to the rows that arrive from a recorded time, so a rule that reads again gets
//! the same answers.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use citypro_broker::rows;
use citypro_model::link::{HEARTBEAT_SECONDS, TableVersion};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_runner::catalog::{decode_table, encode_table};
use sqlx::AnyConnection;

use super::change::RegistryChange;
use super::service::Registry;
use crate::db;
use crate::db::reference_tables::VersionTiming;
use crate::error::Result;

/// As long as the broker keeps rows that a rule could read again.
const OLD_VERSIONS_KEPT: i64 = 7 * 86_400 * MICROS_PER_SECOND;
/// A replacement is given this long to reach its rules' hosts before it applies. One that hears later is corrected.
pub(super) const LEAD: i64 = (HEARTBEAT_SECONDS as i64 + 1) * MICROS_PER_SECOND;
/// More than that lead, with the time that a heartbeat can take.
const FAR_OFF: i64 = 30 * MICROS_PER_SECOND;

pub async fn put(change: &mut RegistryChange<'_>, name: &str, rows: &RecordBatch) -> Result<()> {
    put_from(change, name, rows, time::now()).await
}

pub(super) async fn put_from(change: &mut RegistryChange<'_>, name: &str, rows: &RecordBatch, due: i64) -> Result<()> {
    change.claim_name("a table", name).await?;
    if let Some(current) = db::reference_tables::latest(change.connection(), name).await? {
        let current_rows = decode_table(&current)?;
        if current_rows == *rows {
            return Ok(());
        }
        let actor = change.actor;
        db::history::add_table(change.connection(), name, actor, current_rows.num_rows(), &current.rows).await?;
        if current_rows.schema() != rows.schema() {
            give_columns_of(change.connection(), name, rows).await?;
        }
    }
    db::reference_tables::delete_replaced_before(change.connection(), name, due.saturating_sub(OLD_VERSIONS_KEPT))
        .await?;
    // Versions keep the order in which they were saved, even if the clock has gone back. Offsets make up the difference.
    let last = db::reference_tables::last_applies_from(change.connection()).await?;
    let applies_from = last.map_or(due, |last| due.max(last.saturating_add(1)));
    let mut offsets = clock_offsets(change.connection()).await?;
    offsets.values_mut().for_each(|offset| *offset = offset.saturating_sub(applies_from - due));
    let version = TableVersion { applies_from, clock_offsets: offsets, rows: encode_table(rows)? };
    db::reference_tables::add_version(change.connection(), name, &version).await?;
    change.record("set table", name).await
}

/// Has any version that is still far off by this edge's clock apply now. One of the clocks was ahead when it was saved.
pub async fn follow_clock(registry: &Registry, edge: &str, clock: i64) -> Result<()> {
    if far_off(&mut *registry.store.reader().await?, edge, clock).await?.is_empty() {
        return Ok(());
    }
    let mut change = registry.begin(edge).await?;
    for mut timing in far_off(change.connection(), edge, clock).await? {
        // The clock may have gone back just after the last heartbeat.
        timing.clock_offsets.insert(edge.into(), clock.saturating_sub(LEAD).saturating_sub(timing.applies_from));
        db::reference_tables::set_clock_offsets(change.connection(), &timing).await?;
        change.record("retime table", &timing.table).await?;
    }
    change.commit().await
}

async fn far_off(connection: &mut AnyConnection, edge: &str, clock: i64) -> sqlx::Result<Vec<VersionTiming>> {
    let mut timings = db::reference_tables::timings(connection).await?;
    timings.retain(|timing| {
        let offset = timing.clock_offsets.get(edge).copied().unwrap_or(0);
        timing.applies_from.saturating_add(offset) > clock.saturating_add(FAR_OFF)
    });
    Ok(timings)
}

/// Whether a row may have seen a version of the table that is earlier than any of these.
pub fn may_have_lost_versions(versions: &[TableVersion]) -> bool {
    versions.first().is_some_and(|first| first.applies_from < time::now().saturating_sub(OLD_VERSIONS_KEPT))
}

/// A rule is planned for all of a table's versions at once. One whose types have changed on purpose is dropped.
async fn give_columns_of(connection: &mut AnyConnection, name: &str, newest: &RecordBatch) -> anyhow::Result<()> {
    for version in db::reference_tables::versions(connection, name).await? {
        match rows::conform(&decode_table(&version)?, &newest.schema()) {
            Ok(rows) => {
                db::reference_tables::set_rows(connection, name, version.applies_from, &encode_table(&rows)?).await?
            }
            Err(_) => db::reference_tables::delete_version(connection, name, version.applies_from).await?,
        }
    }
    Ok(())
}

/// How far each edge's clock was ahead of the core's at its last heartbeat.
async fn clock_offsets(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<String, i64>> {
    let reports = db::feed_edges::reports(connection).await?.into_iter();
    Ok(reports.filter_map(|report| Some((report.edge, report.progress.clock?.saturating_sub(report.at)))).collect())
}
