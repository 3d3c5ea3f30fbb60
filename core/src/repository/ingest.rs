//! From a feed's topic to its files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::repeat_n;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array, UInt64Array};
use arrow::compute::{max, min, take_record_batch};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_broker::envelope::Change;
use citypro_broker::verification::Rejection;
use citypro_broker::{Envelope, Message, Subscriber, Topic, WireError, rows};
use citypro_model::lateness::Timeliness;
use citypro_model::{Contract, ranges, time};
use citypro_runtime::blocking;
use futures::StreamExt;
use tokio::time::timeout;

use super::disorder::Disorder;
use super::files::{self, DAY, FileWriter, stored_schema};
use super::merging::Merger;
use super::retracting::{self, RetractedLoad};
use super::rewriting::{self, Edit, Removal};
use super::sequences::Sequences;
use super::{storage, writability};
use crate::Core;
use crate::erasure::Sieve;
use crate::registry::feeds;
use crate::topics::{self, Progress};

const LINGER: Duration = Duration::from_millis(100);
const RUN_BYTES: usize = 8 << 20;
/// How often a position is committed that only watermarks have moved.
const IDLE_COMMIT: Duration = Duration::from_secs(30);
/// And how soon, when a correction is waiting for them.
const AWAITED_COMMIT: Duration = Duration::from_secs(1);

pub async fn store(core: &Core, feed: &str, merger: &Merger) -> anyhow::Result<()> {
    let topic = Topic::Feed(feed.to_owned());
    let mut committed = topics::load(&mut *core.store.pool().acquire().await?, &topic).await?;
    let mut sequences = Sequences::load(&mut *core.store.pool().acquire().await?, feed).await?;
    crate::topic_retention::prepare(core, &topic).await?;
    let mut messages = core.gate.subscribe(&topic, committed.position.offset).await?.peekable();
    let (mut progress, mut committed_at) = (committed.clone(), Instant::now());
    loop {
        // The last watermark of a feed that has gone quiet must be committed too.
        let is_quiet = progress != committed && timeout(AWAITED_COMMIT, Pin::new(&mut messages).peek()).await.is_err();
        let run = if is_quiet { Vec::new() } else { topics::next_run(&mut messages, LINGER, RUN_BYTES).await? };
        // Read after the messages, since the core takes a contract before an edge sends under it.
        let contract =
            feeds::contract(&mut *core.store.pool().acquire().await?, feed).await?.context("it is not registered")?;
        let sieve = Sieve::load(core, &mut *core.store.pool().acquire().await?, &contract).await?;
        let expired = contract
            .retention
            .map(|retention| rewriting::received_before(time::now().saturating_sub(retention.micros())));
        let (expired, sifting) = (Vec::from_iter(expired), sieve.edit());
        let (taken, contract) =
            blocking(move || (Taken::from_run(&run, &contract, progress, sequences, &expired, &sifting), contract))
                .await;
        let Taken { days, retracted, rejections, progress: moved, sequences: numbered, disorder } = taken?;
        rejections.into_iter().for_each(|rejection| core.gate.count(&topic, rejection));
        (progress, sequences) = (moved, numbered);
        let has_news = !days.is_empty()
            || sieve.has_caught_rows()
            || !retracted.is_empty()
            || !sequences.is_saved()
            || disorder.needs_corrections();
        let patience = if core.corrector.awaits(feed) { AWAITED_COMMIT } else { IDLE_COMMIT };
        if !has_news && committed_at.elapsed() < patience {
            continue;
        }

        let touched_days: Vec<i64> = days.keys().copied().collect();
        let writing = async {
            storage::require_writable(core).await?;
            let (mut added, replaced) = retracting::retract(core, &contract, &retracted).await?;
            for writer in days.into_values() {
                added.extend(writer.save(core).await?);
            }
            anyhow::Ok((added, replaced))
        };
        let written = writing.await;
        if written.is_err() {
            writability::note_failure(core, feed).await?;
        }
        let (added, replaced) = written?;
        let mut transaction = core.store.write().await?;
        if !sieve.commit(core, &mut transaction).await? {
            drop(transaction);
            files::discard(core, &added).await;
            bail!("an erasure came meanwhile");
        }
        topics::advance(&mut transaction, &topic, &committed, &progress).await?;
        files::commit(&mut transaction, feed, &added, &replaced).await?;
        sequences.save(&mut transaction, feed).await?;
        disorder.save(&mut transaction, feed).await?;
        writability::note_success(core, &mut transaction, feed).await?;
        transaction.commit().await?;
        (committed, committed_at) = (progress.clone(), Instant::now());
        if sieve.has_caught_rows() {
            core.registry_changed.send_replace(());
        }
        merger.look_at(touched_days);
    }
}

/// What a run of messages comes to.
struct Taken {
    days: BTreeMap<i64, FileWriter>,
    retracted: Vec<RetractedLoad>,
    rejections: Vec<Rejection>,
    progress: Progress,
    sequences: Sequences,
    disorder: Disorder,
}

impl Taken {
    fn from_run(
        run: &[Message],
        contract: &Contract,
        mut progress: Progress,
        mut sequences: Sequences,
        expired: &[Removal],
        sifting: &Edit,
    ) -> anyhow::Result<Self> {
        let (mut batches, mut retracted, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
        let mut disorder = Disorder::default();
        for message in run {
            progress.position.offset = message.offset + 1;
            let read = Envelope::decode(&message.payload).and_then(|envelope| {
                Ok((
                    stored_rows(&envelope, contract).map_err(|cause| WireError::Malformed(cause.to_string()))?,
                    envelope,
                ))
            });
            let (rows, envelope) = match read {
                Err(WireError::Malformed(cause)) => {
                    // The next envelope shows the gap, so its rows are counted as missing.
                    tracing::warn!("passed over message {} of `{}`: {cause}", message.offset, contract.feed);
                    rejections.push(Rejection::Malformed);
                    continue;
                }
                other => other?,
            };
            let clock = progress.position.edges.get(&envelope.stamp.edge).map_or(i64::MIN, |edge| edge.clock.micros());
            let admitted = sequences.admit(&mut progress, &envelope);
            disorder.note(&envelope, &admitted, clock);
            let new_rows: u64 = admitted.sequences.iter().map(ranges::length).sum();
            rejections.extend((new_rows < envelope.len() as u64).then_some(Rejection::Replayed));
            for new in &admitted.sequences {
                let (first, count) =
                    ((new.start - envelope.stamp.first_sequence) as usize, ranges::length(new) as usize);
                batches.push(rows.slice(first, count));
            }
            if let Some(retraction) = envelope.retraction {
                retracted.push(RetractedLoad { edge: envelope.stamp.edge.clone(), load: retraction.load });
            }
        }
        let removals = Vec::from_iter(retracted.iter().map(RetractedLoad::removal));
        let mut taken = Self { days: BTreeMap::new(), retracted, rejections, progress, sequences, disorder };
        for rows in batches {
            let kept =
                removals.iter().chain(expired).try_fold(rows, |rows, removal| rewriting::remove(&rows, removal))?;
            taken.write(&sifting(kept)?, contract)?;
        }
        Ok(taken)
    }

    fn write(&mut self, rows: &RecordBatch, contract: &Contract) -> anyhow::Result<()> {
        let times = rows.column(contract.time_index().unwrap_or(0)).as_primitive::<TimestampMicrosecondType>();
        let [first, last] = [min(times), max(times)].map(|time| time.map(|time| time.div_euclid(DAY)));
        if let Some(day) = first.filter(|_| first == last && times.null_count() == 0) {
            return self.writer(day, contract)?.write(rows);
        }
        let mut by_day = BTreeMap::<i64, Vec<u32>>::new();
        for (time, row) in times.iter().zip(0..).filter_map(|(time, row)| Some((time?, row))) {
            by_day.entry(time.div_euclid(DAY)).or_default().push(row);
        }
        for (day, indices) in by_day {
            self.writer(day, contract)?.write(&take_record_batch(rows, &UInt32Array::from(indices))?)?;
        }
        Ok(())
    }

    fn writer(&mut self, day: i64, contract: &Contract) -> anyhow::Result<&mut FileWriter> {
        Ok(match self.days.entry(day) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(FileWriter::new(contract, day, 0)?),
        })
    }
}

fn stored_rows(envelope: &Envelope, contract: &Contract) -> Result<RecordBatch, arrow::error::ArrowError> {
    let marks = || envelope.marks.iter();
    let added: [ArrayRef; 8] = [
        Arc::new(StringArray::from_iter_values(repeat_n(envelope.stamp.origin(), envelope.len()))),
        Arc::new(UInt64Array::from_iter_values(envelope.stamp.first_sequence..envelope.end_sequence())),
        Arc::new(BooleanArray::from_iter(marks().map(|mark| Some(mark.timeliness != Timeliness::OnTime)))),
        Arc::new(StringArray::from_iter_values(marks().map(|mark| mark.change.name()))),
        envelope.received_at(),
        envelope.loads(),
        Arc::new(BooleanArray::from_iter(marks().map(|mark| Some(mark.change == Change::Move)))),
        Arc::new(BooleanArray::from_iter(marks().map(|mark| Some(mark.timeliness == Timeliness::Late)))),
    ];
    RecordBatch::try_new(
        stored_schema(contract),
        [rows::conform(&envelope.rows, &contract.schema())?.columns(), &added].concat(),
    )
}
