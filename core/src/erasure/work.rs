//! Carries an erasure out. Each step can be done again, so one that is cut short is simply begun anew.

use std::collections::HashSet;

use anyhow::Context;
use citypro_model::time::{self, Span};
use citypro_store::json;
use sqlx::AnyConnection;

use super::renewal;
use super::sieve::Caught;
use super::tombstone::{Scope, Tombstone};
use crate::alerts::scrubbing;
use crate::audit::Redaction;
use crate::error::ApiError;
use crate::registry::{Change, feeds};
use crate::repository::{self, DamagedFile, Rewritten};
use crate::{Core, audit};

const REWRITE_ATTEMPTS: usize = 5;

pub struct Erased {
    pub rows: u64,
    pub results: u64,
    /// Unless there are none, the erasure is not done.
    pub skipped: Vec<DamagedFile>,
}

/// Takes up those that a crash or an outage cut short, those of which more rows have come, and those that a damaged
/// file no longer holds up.
pub async fn finish_pending(core: &Core) -> anyhow::Result<()> {
    let mut connection = core.store.pool().acquire().await?;
    let query = sqlx::query_as("SELECT id, erased_at, round, skipped_files FROM erasures WHERE is_done = 0");
    let pending: Vec<(String, i64, i64, Option<String>)> = query.fetch_all(&mut *connection).await?;
    if pending.is_empty() {
        return Ok(());
    }
    let damaged: HashSet<String> =
        repository::damaged_files(&mut connection).await?.into_iter().map(|file| file.path).collect();
    let tombstones = core.tombstones(&mut connection, None).await?;
    drop(connection);
    let abandoned_before = core.started_at.max(time::now() - Span::seconds(3600).micros());
    let mut outcome = Ok(());
    for (id, erased_at, round, skipped) in pending {
        let skipped: Option<HashSet<String>> = json::from_nullable(skipped)?;
        let is_due = skipped.map_or(round > 0 || erased_at < abandoned_before, |skipped| !skipped.is_subset(&damaged));
        if let Some(tombstone) = tombstones.iter().find(|tombstone| is_due && tombstone.id == id) {
            outcome = outcome.and(carry_out(core, tombstone.clone()).await.map(drop));
        }
    }
    outcome
}

pub async fn carry_out(core: &Core, mut tombstone: Tombstone) -> anyhow::Result<Erased> {
    let query = sqlx::query_as("SELECT actor, round FROM erasures WHERE id = $1").bind(&tombstone.id);
    let (actor, round): (String, i64) = query.fetch_one(core.store.pool()).await?;
    let (rows, skipped) = remove_rows(core, &actor, &mut tombstone).await?;
    let results = scrubbing::erase(core, &tombstone).await?;
    let was_stored = results > 0 || round > 0 || tombstone.scope.as_ref().map_or(rows > 0, |scope| scope.was_stored);
    if was_stored {
        scrubbing::redact_notes(core, &tombstone).await?;
    }
    let mut transaction = core.store.write().await?;
    log(&mut transaction, &actor, &mut tombstone, &skipped).await?;
    transaction.commit().await?;
    let Tombstone { id, feed, field, spellings, .. } = &tombstone;
    core.redact_audit(&Redaction { feed, field, spellings, was_stored }).await?;

    let mut transaction = core.store.write().await?;
    let query = sqlx::query_scalar("SELECT purpose FROM erasures WHERE id = $1").bind(id);
    let purpose: String = query.fetch_one(&mut *transaction).await?;
    let sql =
        "UPDATE erasures SET purpose = $2, is_done = CASE WHEN round = $3 AND skipped_files IS NULL THEN 1 ELSE 0 END
               WHERE id = $1";
    let purpose = citypro_crypto::spellings::redact(&purpose, &spellings.in_prose(&purpose));
    sqlx::query(sql).bind(id).bind(purpose).bind(round).execute(&mut *transaction).await?;
    transaction.commit().await?;
    core.store.drop_old_pages().await?;
    Ok(Erased { rows, results, skipped })
}

/// The files and the rules' versions change together, so that no rule is filled from the files as they were.
async fn remove_rows(core: &Core, actor: &str, tombstone: &mut Tombstone) -> anyhow::Result<(u64, Vec<DamagedFile>)> {
    let (feed, field, caught) = (tombstone.feed.clone(), tombstone.field.clone(), Caught::default());
    let contract =
        feeds::contract(&mut *core.store.pool().acquire().await?, &feed).await?.context("its feed is gone")?;
    let edit = repository::removing(vec![caught.removal(tombstone, &contract)]);
    for attempt in 1.. {
        let Rewritten { added, replaced, skipped } =
            repository::rewrite(core, &contract, i64::MAX, edit.clone()).await?;
        let mut change = Change::begin(core, actor).await.map_err(ApiError::into_anyhow)?;
        if let Err(error) = repository::commit_files(change.connection(), &feed, &added, &replaced).await {
            drop(change);
            repository::discard_files(core, &added).await;
            // A merge got to one of the files first.
            anyhow::ensure!(attempt < REWRITE_ATTEMPTS, error);
            continue;
        }
        caught.save(change.connection(), &feed).await?;
        let latest = renewal::latest_versions(&mut change, &feed).await?;
        let versions = latest.into_iter().map(|(id, version)| (id, version.rule.version)).collect();
        let rows = caught.len();
        let note = |scope: &mut Scope| (scope.versions, scope.was_stored) = (versions, scope.was_stored || rows > 0);
        tombstone.amend(change.connection(), note).await?;
        let count = sqlx::query("UPDATE erasures SET erased_rows = COALESCE(erased_rows, 0) + $2 WHERE id = $1");
        count.bind(&tombstone.id).bind(rows.cast_signed()).execute(change.connection()).await?;
        let cuts = tombstone.scope.as_ref().map(|scope| scope.cuts.clone()).unwrap_or_default();
        let erased = renewal::Erased::Rows(rows);
        renewal::renew(&mut change, [&feed, &field], erased, &cuts).await.map_err(ApiError::into_anyhow)?;
        change.commit().await.map_err(ApiError::into_anyhow)?;
        return Ok((rows, skipped));
    }
    unreachable!("the last attempt returns")
}

async fn log(
    connection: &mut AnyConnection,
    actor: &str,
    tombstone: &mut Tombstone,
    skipped: &[DamagedFile],
) -> sqlx::Result<()> {
    let is_whole = skipped.is_empty();
    let paths = json::to_text(&Vec::from_iter(skipped.iter().map(|file| &file.path)))?;
    let query = sqlx::query_as("SELECT purpose, COALESCE(erased_rows, 0) FROM erasures WHERE id = $1");
    let (purpose, rows): (String, i64) = query.bind(&tombstone.id).fetch_one(&mut *connection).await?;
    let update =
        sqlx::query("UPDATE erasures SET skipped_files = $2, erased_rows = $3 WHERE id = $1").bind(&tombstone.id);
    update.bind((!is_whole).then_some(paths)).bind((!is_whole).then_some(rows)).execute(&mut *connection).await?;
    if rows == 0 && tombstone.scope.as_ref().is_some_and(|scope| scope.is_logged) {
        return Ok(());
    }
    tombstone.amend(connection, |scope| scope.is_logged |= is_whole).await?;
    let (action, subject) =
        (if is_whole { "erase" } else { "erase in part" }, format!("{rows} rows of {}", tombstone.feed));
    audit::record(connection, actor, action, &subject, Some(&purpose)).await
}
