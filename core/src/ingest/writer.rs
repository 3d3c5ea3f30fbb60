//! From a feed's topic to its files.

use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use citypro_broker::{Subscriber, Topic};
use citypro_model::time;
use citypro_runtime::blocking;
use citypro_telemetry::Stage;
use futures::StreamExt;
use tokio::time::timeout;

use super::run::{DayFiles, DecodedRun};
use super::sequences::Sequences;
use super::service::Ingest;
use crate::erasure::ErasureFilter;
use crate::repository::{Compactor, files, retracting, rewriting, writability};
use crate::{db, topics};

const LINGER: Duration = Duration::from_millis(100);
const RUN_BYTES: usize = 8 << 20;
/// How often a position is committed that only watermarks have moved.
const IDLE_COMMIT: Duration = Duration::from_secs(30);
/// And how soon, when a correction is waiting for them.
const AWAITED_COMMIT: Duration = Duration::from_secs(1);

pub async fn store_feed(ingest: &Ingest, feed: &str, compactor: &Compactor) -> anyhow::Result<()> {
    let Ingest { topics, repository, tombstones, corrector, registry_changed } = ingest;
    let store = &repository.store;
    let topic = Topic::Feed(feed.to_owned());
    let mut committed = db::topics::progress(&mut *store.reader().await?, &topic).await?;
    let mut sequences = Sequences::load(&mut *store.reader().await?, feed).await?;
    topics::prepare(topics, &topic).await?;
    let mut messages = topics.verifier.subscribe(&topic, committed.position.offset).await?.peekable();
    let (mut progress, mut committed_at) = (committed.clone(), Instant::now());
    loop {
        // The last watermark of a feed that has gone quiet must be committed too.
        let is_quiet = progress != committed && timeout(AWAITED_COMMIT, Pin::new(&mut messages).peek()).await.is_err();
        let run = if is_quiet { Vec::new() } else { topics::next_run(&mut messages, LINGER, RUN_BYTES).await? };
        // Read after the messages, since the core takes a contract before an edge sends under it.
        let contract = db::feeds::contract(&mut *store.reader().await?, feed).await?.context("it is not registered")?;
        let filter = ErasureFilter::load(tombstones, &mut *store.reader().await?, &contract).await?;
        let expired = contract
            .retention
            .map(|retention| rewriting::received_before(time::now().saturating_sub(retention.micros())));
        let (expired, erasing) = (Vec::from_iter(expired), filter.edit());
        let (taken, contract) = blocking(move || {
            (DecodedRun::from_run(&run, &contract, progress, sequences, &expired, &erasing), contract)
        })
        .await;
        let DecodedRun { rows, retracted, rejections, progress: moved, sequences: numbered, disorder } = taken?;
        rejections.into_iter().for_each(|rejection| topics.verifier.count(&topic, rejection));
        (progress, sequences) = (moved, numbered);
        let has_news = !rows.is_empty()
            || filter.has_removed_rows()
            || !retracted.is_empty()
            || !sequences.is_saved()
            || disorder.needs_corrections();
        let interval = if corrector.awaits(feed) { AWAITED_COMMIT } else { IDLE_COMMIT };
        if !has_news && committed_at.elapsed() < interval {
            continue;
        }

        let began = Instant::now();
        let writing = async {
            repository.require_writable().await?;
            let (mut added, mut replaced, mut retracting) = (Vec::new(), Vec::new(), None);
            if !retracted.is_empty() {
                let planned = retracting.insert(retracting::plan(repository, &contract, &retracted, &rows).await?);
                (added, replaced) = retracting::retract(repository, &contract, &retracted, planned.clone()).await?;
            }
            let DayFiles(days) = blocking(move || DayFiles::of(rows, &contract, retracting)).await?;
            let touched_days: Vec<i64> = days.keys().copied().collect();
            for writer in days.into_values() {
                added.extend(writer.save(repository).await?);
            }
            anyhow::Ok((added, replaced, touched_days))
        };
        let written = writing.await;
        if written.is_err() {
            writability::note_failure(repository, feed).await?;
        }
        let (added, replaced, touched_days) = written?;
        let mut transaction = store.write().await?;
        if !filter.commit(tombstones, &mut transaction).await? {
            drop(transaction);
            files::discard_files(repository, &added).await;
            bail!("an erasure came meanwhile");
        }
        db::topics::advance(&mut transaction, &topic, &committed, &progress).await?;
        db::event_files::commit(&mut transaction, feed, &added, &replaced).await?;
        sequences.save(&mut transaction, feed).await?;
        disorder.save(&mut transaction, feed).await?;
        writability::note_success(repository, &mut transaction, feed).await?;
        transaction.commit().await?;
        Stage::StoreRows.observe(began.elapsed());
        (committed, committed_at) = (progress.clone(), Instant::now());
        if filter.has_removed_rows() {
            registry_changed.send_replace(());
        }
        compactor.note_new_files(touched_days);
    }
}
