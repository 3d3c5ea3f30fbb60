//! Carries an erasure out. Each step can be done again, so one that is cut short is simply begun anew.

use std::collections::HashSet;

use anyhow::Context;
use citypro_model::time::{self, Span};
use sqlx::AnyConnection;

use super::concealment;
use super::filter::RemovedRows;
use super::renewal::{self, Removed};
use super::service::Eraser;
use crate::alerts::{self, scrubbing};
use crate::audit::{self, Redaction};
use crate::damage::{self, DamagedFile};
use crate::db;
use crate::db::erasures::{ErasureScope, StoredErasure};
use crate::repository::{self, Rewritten};
use crate::tombstones::Tombstone;

const REWRITE_ATTEMPTS: usize = 5;

pub struct ErasureOutcome {
    pub rows: u64,
    pub results: u64,
    /// Unless there are none, the erasure is not done.
    pub skipped: Vec<DamagedFile>,
}

pub async fn finish_pending(eraser: &Eraser) -> anyhow::Result<()> {
    finish_erasures(eraser).await.and(concealment::finish_pending(eraser).await)
}

/// Takes up those that a crash or an outage cut short, those of which more rows have come, and those that a damaged
/// file no longer holds up.
async fn finish_erasures(eraser: &Eraser) -> anyhow::Result<()> {
    let mut connection = eraser.store.reader().await?;
    let pending = db::erasures::unfinished(&mut connection).await?;
    if pending.is_empty() {
        return Ok(());
    }
    let damaged: HashSet<String> =
        damage::damaged_files(&mut connection).await?.into_iter().map(|file| file.path).collect();

    drop(connection);
    let abandoned_before = eraser.started_at.max(time::now() - Span::seconds(3600).micros());
    let mut outcome = Ok(());
    for erasure in pending {
        let is_due = match &erasure.skipped_files {
            Some(skipped) => !skipped.is_subset(&damaged),
            None => erasure.round > 0 || erasure.erased_at < abandoned_before,
        };
        if is_due {
            outcome = outcome.and(carry_out(eraser, eraser.tombstones.of(erasure)).await.map(drop));
        }
    }
    outcome
}

pub async fn carry_out(eraser: &Eraser, mut tombstone: Tombstone) -> anyhow::Result<ErasureOutcome> {
    let StoredErasure { actor, round, .. } =
        db::erasures::load(&mut *eraser.store.reader().await?, &tombstone.id).await?;
    let (rows, skipped) = remove_rows(eraser, &actor, &mut tombstone).await?;
    let results = scrubbing::erase(&eraser.alerts, &tombstone).await?;
    let was_stored = results > 0 || round > 0 || tombstone.scope.as_ref().map_or(rows > 0, |scope| scope.was_stored);
    if was_stored {
        alerts::redact_notes(&eraser.alerts, &tombstone).await?;
    }
    let mut transaction = eraser.store.write().await?;
    log(&mut transaction, &actor, &mut tombstone, &skipped).await?;
    transaction.commit().await?;
    let Tombstone { id, feed, field, spellings, .. } = &tombstone;
    eraser.audit_signer.redact(&Redaction { feed, field, spellings, was_stored }).await?;

    let mut transaction = eraser.store.write().await?;
    let purpose = db::erasures::load(&mut transaction, id).await?.purpose;
    let purpose = citypro_crypto::spellings::redact(&purpose, &spellings.in_prose(&purpose));
    db::erasures::end_round(&mut transaction, id, round, &purpose).await?;
    transaction.commit().await?;
    eraser.store.drop_old_pages().await?;
    Ok(ErasureOutcome { rows, results, skipped })
}

/// The files and the rules' versions change together, so that no rule is filled from the files as they were.
async fn remove_rows(
    eraser: &Eraser,
    actor: &str,
    tombstone: &mut Tombstone,
) -> anyhow::Result<(u64, Vec<DamagedFile>)> {
    let (feed, field, removed) = (tombstone.feed.clone(), tombstone.field.clone(), RemovedRows::default());
    let contract = db::feeds::stored_contract(&eraser.store, &feed).await?.context("its feed is gone")?;
    let edit = repository::removing(vec![removed.removal(tombstone, &contract)]);
    for attempt in 1.. {
        let Rewritten { added, replaced, skipped } =
            repository::rewrite(&eraser.repository, &contract, i64::MAX, edit.clone()).await?;
        let mut change = eraser.registry.begin(actor).await?;
        if let Err(error) = db::event_files::commit(change.connection(), &feed, &added, &replaced).await {
            drop(change);
            repository::discard_files(&eraser.repository, &added).await;
            // A merge got to one of the files first.
            anyhow::ensure!(attempt < REWRITE_ATTEMPTS, error);
            continue;
        }
        removed.save(change.connection(), &feed).await?;
        let latest = renewal::latest_versions(&mut change, &feed).await?;
        let versions = latest.into_iter().map(|(id, version)| (id, version.rule.version)).collect();
        let rows = removed.len();
        let note =
            |scope: &mut ErasureScope| (scope.versions, scope.was_stored) = (versions, scope.was_stored || rows > 0);
        tombstone.amend(change.connection(), note).await?;
        db::erasures::count_rows(change.connection(), &tombstone.id, rows).await?;
        let cuts = tombstone.scope.as_ref().map(|scope| scope.cuts.clone()).unwrap_or_default();
        let erased = Removed::Rows(rows);
        renewal::renew(&mut change, [&feed, &field], erased, &cuts).await?;
        change.commit().await?;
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
    let paths = Vec::from_iter(skipped.iter().map(|file| &file.path));
    let StoredErasure { purpose, erased_rows: rows, .. } = db::erasures::load(connection, &tombstone.id).await?;
    db::erasures::set_skipped(connection, &tombstone.id, &paths, rows).await?;
    if rows == 0 && tombstone.scope.as_ref().is_some_and(|scope| scope.is_logged) {
        return Ok(());
    }
    tombstone.amend(connection, |scope| scope.is_logged |= is_whole).await?;
    let (action, subject) =
        (if is_whole { "erase" } else { "erase in part" }, format!("{rows} rows of {}", tombstone.feed));
    audit::record(connection, actor, action, &subject, Some(&purpose)).await
}
