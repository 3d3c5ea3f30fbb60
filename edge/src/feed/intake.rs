//! Writes a feed's cache. A delivery's rows, its source's position and the watermark are one record.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use citypro_broker::Envelope;
use citypro_broker::embedded::Log;
use citypro_broker::envelope::{Change, Retraction};
use citypro_crypto::cipher::Cipher;
use citypro_crypto::random::random_bytes;
use citypro_model::contract::OnRepeat;
use citypro_model::link::SentUntil;
use citypro_model::position::{FIRST_GENERATION, Stamp};
use citypro_model::tally::Tally;
use citypro_model::time::{MICROS_PER_SECOND, Watermark};
use citypro_model::{Contract, RawJson};
use serde::{Deserialize, Serialize};

use super::earlier_fields::EarlierFields;
use super::index::{ERASED, Entry, FeedIndex, IntakeState, KnownKey};
use super::judge::{Judge, event_times, revision_hashes, version_seen};
use super::refused::RefusedRows;
use super::timing::{Arrival, BACKLOG_GRACE, Timing};
use crate::clock::{Clock, Reading};
use crate::delivery::{Delivery, NotSaved, Receipt, RowId, SenderProgress};
use crate::shape::Shaper;

const INDEX_FILE: &str = "ledger.v1.redb";
/// How many rows have been taken. A kill undoes the index's last second, and a cache that is then cut would not show it.
const ROW_COUNT_FILE: &str = "row-count.v1.txt";
/// Even a quiet feed's segment is closed after this long, so that rows which have been sent do not linger.
const SEGMENT_LIFE: Duration = Duration::from_secs(86_400);
/// Rows leave this much of the disk to alerts and rule state, or half of it if there is less.
pub const RESERVE_BYTES: u64 = 64 << 20;
/// Each move of an idle feed's time costs a synced record and a message, so it is made about once a second.
const LEAST_CLOCK_MOVE: i64 = MICROS_PER_SECOND * 9 / 10;

/// What a cache record holds for the index, beside its rows.
#[derive(Serialize, Deserialize)]
struct Note {
    /// Of all rows so far, so that one damaged record does not falsify the rest.
    tally: Tally,
    /// The record counts as sent from the start, so it stays behind even if the feed is later changed to send its rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_withheld: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    positions: BTreeMap<String, Option<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ids: Vec<Option<u128>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    versions_seen: Vec<(u128, u64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    transferred_keys: Vec<u128>,
}

pub struct Intake {
    pub edge: String,
    pub contract: Contract,
    pub shaper: Arc<Shaper>,
    pub earlier_fields: Arc<EarlierFields>,
    pub log: Arc<Log>,
    pub folder: PathBuf,
    pub cache_bytes: u64,
    pub is_withheld: bool,
    /// The edge fetches its rows, where other sources are pushed to.
    pub is_fetched: bool,
    /// Its changes bear the times of their commits, so their clock must not pass any that are still to be read.
    pub is_timed_by_commits: bool,
    pub clock: Arc<Clock>,
    /// In monotonic time.
    pub opened_at: i64,
    /// When the source last had nothing more, if no new rows have come since.
    pub drained_at: Option<i64>,
    pub cipher: Cipher,
    pub refused: RefusedRows,
    pub refusals_expired_at: i64,
    /// Dropped after any failure, and then recovered as at a start.
    pub store: Option<IntakeStore>,
}

pub struct IntakeStore {
    index: FeedIndex,
    pub state: IntakeState,
}

impl Intake {
    pub fn take(&mut self, delivery: &Delivery) -> Result<Receipt, NotSaved> {
        let is_read = delivery.restores.is_none();
        let latest_time = if is_read { arrow::compute::max(&self.shaper.event_times(&delivery.rows)?) } else { None };
        latest_time.inspect(|time| self.clock.witness(*time));
        let receipt = self.with_store(|intake, store| {
            let reading = intake.read_clock(&mut store.state);
            let now = reading.now;
            let entry = store.index.begin()?;
            let judge = Judge {
                contract: &intake.contract,
                shaper: &intake.shaper,
                earlier_fields: &intake.earlier_fields,
                state: &store.state,
                now,
                latest_clock: reading.latest,
            };
            let judgement = judge.judge(delivery, &mut entry.keys()?)?;

            let mut tally = store.state.tally;
            tally += judgement.tally;
            let ids = judgement.ids.iter().map(|id| id.map(u128::from_le_bytes)).collect();
            let versions_seen =
                judgement.versions_seen.iter().map(|(id, load)| (u128::from_le_bytes(*id), *load)).collect();
            let note = Note {
                tally,
                is_withheld: intake.is_withheld,
                positions: delivery.positions.clone(),
                ids,
                versions_seen,
                transferred_keys: delivery.transferred_keys.iter().copied().map(u128::from_le_bytes).collect(),
            };
            let watermark = if delivery.is_last { Watermark::END } else { judgement.watermark };
            let read_to = judgement.marks.last().map_or(Watermark::NONE, |mark| Watermark::at(mark.received_at));
            let envelope = Envelope {
                rows: judgement.rows,
                marks: judgement.marks,
                retraction: delivery.retracts.clone(),
                ..intake.envelope(&store.state, watermark, read_to, reading, &note)?
            };
            let record = envelope.encode()?;
            if let Err(full) = intake.check_room(record.len() as u64) {
                return Ok(Err(full));
            }
            intake.refused.keep(&judgement.refused, now, &delivery.loads, intake.is_withheld)?;
            let offset = intake.log.append(&record)?;
            if delivery.received() > 0 {
                store.state.last_received = Some(now);
            }
            store.state.previous_time = judgement.inserted_times.last().copied().or(store.state.previous_time);
            let sender = intake.learn_timing(&mut store.state, &judgement.inserted_times, latest_time, now);
            let new_rows = judgement.tally.accepted + judgement.tally.filtered;
            if is_read {
                store.state.missing_fields.observe(&intake.contract, delivery, new_rows, now);
            }
            store.enter(entry, offset, &envelope, &note)?;
            intake.note_row_count(store.state.next_sequence).ok();

            let refused = judgement.refused.into_iter().map(|(_, refusal)| refusal).collect();
            Ok(Ok(Receipt {
                tally: judgement.tally,
                refused,
                sender,
                missing_fields: store.state.missing_fields.list(),
            }))
        })??;
        self.drained_at.take_if(|_| receipt.tally.accepted > 0);
        Ok(receipt)
    }

    /// It only adds to what the cache and the index say, so it is not synced, and rows are taken without it.
    fn note_row_count(&self, count: u64) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(self.folder.join(ROW_COUNT_FILE))?;
        file.write_all_at(format!("{count:020}").as_bytes(), 0)
    }

    /// The clock as it stamps this feed. What it stamped while it was ahead is brought back to the present.
    fn read_clock(&self, state: &mut IntakeState) -> Reading {
        let reading = self.clock.read();
        let now = state.receipt_time(reading.now);
        state.timing.hold_to(now);
        state.last_received = state.last_received.map(|at| at.min(now));
        Reading { now, latest: reading.latest.max(now), ..reading }
    }

    /// `times` are those of a delivery's new rows, and `latest_time` is the greatest of all its rows'.
    fn learn_timing(
        &self,
        state: &mut IntakeState,
        times: &[i64],
        latest_time: Option<i64>,
        now: i64,
    ) -> SenderProgress {
        let IntakeState { timing, watermark, .. } = state;
        let newest = timing.newest();
        let arrival = Arrival {
            times,
            received_at: now,
            watermark: *watermark,
            drained_at: self.drained_at,
            is_fetched: self.is_fetched,
        };
        timing.learn(&self.contract, &arrival);
        match times.iter().max().filter(|time| **time >= newest) {
            Some(time) if timing.is_backlog(&self.contract, *time, now) => SenderProgress::Backlog,
            Some(_) => SenderProgress::Present,
            None if times.is_empty() && latest_time.is_some_and(|time| time < newest) => SenderProgress::Resending,
            None => SenderProgress::Unknown,
        }
    }

    /// Moves time for a source that has given all that it had at `as_of`.
    pub fn follow_clock(&mut self, as_of: i64, is_awaited: bool) -> anyhow::Result<()> {
        self.drained_at = Some(as_of.min(self.clock.now()));
        self.with_store(|intake, store| {
            let reading = intake.read_clock(&mut store.state);
            // The clock may have been ahead when the source read it.
            let as_of = as_of.min(reading.now);
            let IntakeState { timing, watermark, clock, .. } = &store.state;
            let open_for = intake.clock.machine().monotonic() - intake.opened_at;
            // Once the clock has moved it, history is late whatever it does.
            let is_needed = (is_awaited || watermark.has_begun()) && open_for >= BACKLOG_GRACE;
            let reached =
                timing.watermark_at(&intake.contract, as_of, is_needed).unwrap_or(Watermark::NONE).max(*watermark);
            let has_revisions_to_time = intake.contract.on_repeat == OnRepeat::Update
                && as_of >= clock.micros().saturating_add(LEAST_CLOCK_MOVE);
            let has_moved =
                reached.micros().saturating_sub(watermark.micros()) >= LEAST_CLOCK_MOVE || has_revisions_to_time;
            if reading.is_trusted && has_moved && intake.check_room(0).is_ok() {
                intake.mark_time(store, reached, Watermark::at(as_of))
            } else {
                Ok(())
            }
        })
    }

    /// Looks without reading rows, so it may be asked under a contract that could not read them.
    pub fn has_accepted_rows(&self) -> anyhow::Result<bool> {
        let (_, state) = FeedIndex::open(&self.folder.join(INDEX_FILE), self.cipher)?;
        Ok(state.map_or(self.log.end() > 0, |state| state.next_sequence > 0 || state.applied < self.log.end()))
    }

    pub fn positions(&mut self) -> anyhow::Result<BTreeMap<String, String>> {
        self.with_store(|_, store| store.index.positions())
    }

    /// Nothing for a key that is unknown, or whose row the city lacks.
    pub fn known_keys(&mut self, wanted: &[RowId]) -> anyhow::Result<Vec<Option<KnownKey>>> {
        self.with_store(|_, IntakeStore { index, state }| {
            let entry = index.begin()?;
            let keys = entry.keys()?;
            wanted.iter().map(|key| Ok(keys.get(*key)?.filter(|known| !state.has_voided(known)))).collect()
        })
    }

    /// Each is a key, and the hash of the values that were erased.
    pub fn note_erased(&mut self, versions: &[(RowId, u64)]) -> anyhow::Result<()> {
        self.with_store(|_, IntakeStore { index, state }| {
            let entry = index.begin()?;
            let mut keys = entry.keys()?;
            for &(key, values) in versions {
                if let Some(known) = keys.get(key)?.filter(|known| known.values == values && !state.has_voided(known)) {
                    keys.insert(key, KnownKey { load: ERASED, ..known })?;
                }
            }
            drop(keys);
            index.commit(entry, state)?;
            index.sync()
        })
    }

    /// Has each row that is known by the first id of a pair be known by the second too.
    pub fn rename_ids(&mut self, pairs: &[(RowId, RowId)]) -> anyhow::Result<()> {
        self.with_store(|_, IntakeStore { index, state }| {
            let entry = index.begin()?;
            let mut keys = entry.keys()?;
            for &(earlier, id) in pairs {
                if let (Some(known), None) = (keys.get(earlier)?, keys.get(id)?) {
                    keys.insert(id, known)?;
                }
            }
            drop(keys);
            index.commit(entry, state)
        })
    }

    pub fn sync(&mut self) -> anyhow::Result<()> {
        self.with_store(|_, store| store.index.sync())
    }

    pub fn note_sent(&mut self, offset: u64, sent: SentUntil, lost: Vec<Range<u64>>) -> anyhow::Result<()> {
        self.amend(|state| {
            let passed = sent.sequence.saturating_sub(state.sent_sequence.unwrap_or(0));
            state.rows_sent += passed.saturating_sub(lost.iter().map(|rows| rows.end - rows.start).sum());
            (state.sent_offset, state.sent_sequence) = (offset, Some(sent.sequence));
            state.sent_generation = Some(sent.generation);
            state.lost.extend(lost);
        })
    }

    pub fn amend(&mut self, change: impl FnOnce(&mut IntakeState)) -> anyhow::Result<()> {
        self.with_store(|_, IntakeStore { index, state }| {
            change(state);
            index.commit(index.begin()?, state)
        })
    }

    pub fn supersede(&mut self, generation: u64) -> anyhow::Result<()> {
        self.with_store(|intake, store| intake.begin_generation(store, generation))
    }

    fn begin_generation(&self, store: &mut IntakeStore, after: u64) -> anyhow::Result<()> {
        // Two copies of one folder must not choose the same, whatever their clocks say.
        let step = 1 + u64::from(u16::from_le_bytes(random_bytes()?));
        let by_the_clock = FIRST_GENERATION + self.clock.now().max(0).cast_unsigned();
        store.state.generation = by_the_clock.max(after).max(store.state.generation).saturating_add(step);
        if (store.state.applied > 0 || store.state.next_sequence > 0) && self.check_room(0).is_ok() {
            // If the last rows were lost, this record's sequence number is what shows it.
            let watermark = store.state.watermark;
            self.mark_time(store, watermark, Watermark::NONE)?;
        }
        Ok(())
    }

    /// Forgets old keys, and removes what the core has stored and lies before `needed_from`.
    pub fn tidy(&mut self, needed_from: u64) -> anyhow::Result<()> {
        self.with_store(|intake, IntakeStore { index, state }| {
            index.expire_keys(&intake.contract, intake.trusted_time(state))?;
            index.sync()?;
            let free = intake.clock.machine().free_bytes(&intake.folder);
            // Short of room, the broker's word must do. Holding senders back would stop their alerts too.
            let has_room = intake.log.bytes() < intake.cache_bytes / 2 && free > 2 * RESERVE_BYTES;
            let spent = needed_from.min(state.sent_offset).min(if has_room { state.stored_offset } else { u64::MAX });
            if spent == intake.log.end() && free < RESERVE_BYTES {
                intake.log.seal()?;
            }
            intake.log.seal_if_open_for(SEGMENT_LIFE)?;
            Ok(intake.log.release(spent)?)
        })?;
        let Some(retention) = self.contract.retention else { return Ok(()) };
        let Reading { now, latest, .. } = self.clock.read();
        // Segments expire by the system's clock, which must not take rows early while it is ahead.
        if latest == now {
            self.log.expire(retention.0)?;
        }
        if now.saturating_sub(self.refusals_expired_at) >= retention.micros() / 10 {
            self.refused.retain(|kept| now.saturating_sub(kept.received_at.timestamp_micros()) < retention.micros())?;
            self.refusals_expired_at = now;
        }
        Ok(())
    }

    fn check_room(&self, record_bytes: u64) -> Result<(), NotSaved> {
        let (held, free) = (self.log.bytes(), self.clock.machine().free_bytes(&self.folder));
        // A delivery larger than the whole cache passes alone, or it never would.
        if held + record_bytes > self.cache_bytes && held > self.cache_bytes / 8 {
            return Err(NotSaved::CacheFull);
        }
        let reserve = RESERVE_BYTES.min(free.saturating_add(held) / 2);
        if free < record_bytes + reserve { Err(NotSaved::DiskFull) } else { Ok(()) }
    }

    fn trusted_time(&self, state: &IntakeState) -> i64 {
        let reading = self.clock.read();
        if reading.is_trusted { reading.now } else { state.clock.micros() }
    }

    /// `read_to` is the time up to which the source's changes have all been taken.
    fn envelope(
        &self,
        state: &IntakeState,
        watermark: Watermark,
        read_to: Watermark,
        reading: Reading,
        note: &Note,
    ) -> anyhow::Result<Envelope> {
        let clock = match watermark {
            Watermark::END => Watermark::END,
            _ if !reading.is_trusted => state.clock,
            _ if self.is_timed_by_commits => read_to.max(state.clock).min(Watermark::at(reading.now)),
            _ => Watermark::at(reading.now),
        };
        let (edge, generation, first_sequence) = (self.edge.clone(), state.generation, state.next_sequence);
        let note = Some(RawJson(serde_json::value::to_raw_value(note)?));
        Ok(Envelope { note, ..Envelope::empty(Stamp { edge, generation, first_sequence, watermark, clock }) })
    }

    fn mark_time(&self, store: &mut IntakeStore, watermark: Watermark, read_to: Watermark) -> anyhow::Result<()> {
        let note = Note {
            tally: store.state.tally,
            is_withheld: self.is_withheld,
            positions: BTreeMap::new(),
            ids: Vec::new(),
            versions_seen: Vec::new(),
            transferred_keys: Vec::new(),
        };
        let reading = self.read_clock(&mut store.state);
        let envelope = self.envelope(&store.state, watermark, read_to, reading, &note)?;
        let offset = self.log.append(&envelope.encode()?)?;
        store.enter(store.index.begin()?, offset, &envelope, &note)
    }

    pub fn with_store<T>(
        &mut self,
        work: impl FnOnce(&Self, &mut IntakeStore) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut store = self.store.take().map_or_else(|| self.recover(), Ok)?;
        let outcome = work(self, &mut store)?;
        self.store = Some(store);
        Ok(outcome)
    }

    fn recover(&self) -> anyhow::Result<IntakeStore> {
        let (index, state) = FeedIndex::open(&self.folder.join(INDEX_FILE), self.cipher)?;
        let sent_sequence = (self.log.end() == 0).then_some(0);
        let mut store =
            IntakeStore { index, state: state.unwrap_or(IntakeState { sent_sequence, ..IntakeState::new() }) };
        let IntakeState { timing, previous_time, watermark, last_received, .. } = &mut store.state;
        if !timing.has_seen_rows() {
            *timing = Timing::assumed(*previous_time, *watermark, *last_received);
        }
        let mut reader = self.log.reader(store.state.applied);
        loop {
            let messages = reader.read()?;
            if messages.is_empty() {
                break;
            }
            for message in messages {
                self.replay(&mut store, message.offset, &Envelope::decode(&message.payload)?)?;
            }
        }
        let row_count = fs::read_to_string(self.folder.join(ROW_COUNT_FILE)).ok().and_then(|text| text.parse().ok());
        store.state.next_sequence = store.state.next_sequence.max(row_count.unwrap_or(0));
        self.log.skip_to(store.state.applied)?;
        self.clock.resume_from(store.state.clock.micros());
        if store.state.has_withheld_rows && !self.is_withheld {
            // Rules that the agency never approved are about to be let in, and must not find them.
            store.index.sync()?;
            self.log.seal()?;
            self.log.release(self.log.end())?;
            store.state.has_withheld_rows = false;
            store.state.withheld_until = store.state.next_sequence;
        }
        self.begin_generation(&mut store, 0)?;
        Ok(store)
    }

    fn replay(&self, store: &mut IntakeStore, offset: u64, envelope: &Envelope) -> anyhow::Result<()> {
        let note: Note = serde_json::from_str(envelope.note.as_ref().context("a cache record lacks its note")?.text())?;
        let rows = citypro_broker::rows::conform(&envelope.rows, &self.contract.schema())?;
        let hashed = self.earlier_fields.as_first_typed(&rows)?;
        let keys: Vec<_> = match citypro_formats::row_keys(&hashed, &self.contract) {
            Some(keys) => keys.into_iter().map(Some).collect(),
            None => note.ids.iter().map(|id| id.map(u128::to_le_bytes)).collect(),
        };
        let (values, times) = (revision_hashes(&hashed, &self.contract), event_times(&rows, &self.contract).values());
        let entry = store.index.begin()?;
        let mut table = entry.keys()?;
        for (row, (key, mark)) in keys.into_iter().zip(&envelope.marks).enumerate() {
            let Some(key) = key else { continue };
            let values = if mark.change == Change::Delete { 0 } else { values[row] };
            let sequence = envelope.stamp.first_sequence + row as u64;
            table.insert(
                key,
                KnownKey { received_at: mark.received_at, values, sequence, time: times[row], load: mark.load },
            )?;
        }
        let received_at = envelope.marks.first().map_or_else(|| self.clock.now(), |mark| mark.received_at);
        for &(id, load) in &note.versions_seen {
            table.insert(id.to_le_bytes(), version_seen(received_at, envelope.stamp.first_sequence, load))?;
        }
        drop(table);
        let inserts = times.iter().zip(&envelope.marks).filter(|(_, mark)| mark.change == Change::Insert);
        self.learn_timing(&mut store.state, &Vec::from_iter(inserts.map(|(time, _)| *time)), None, received_at);
        store.state.previous_time = times.last().copied().or(store.state.previous_time);
        store.enter(entry, offset, envelope, &note)
    }
}

impl IntakeStore {
    /// Brings the index level with a record that the cache holds.
    fn enter(&mut self, entry: Entry, offset: u64, envelope: &Envelope, note: &Note) -> anyhow::Result<()> {
        entry.move_positions(&note.positions)?;
        let (state, stamp) = (&mut self.state, &envelope.stamp);
        (state.applied, state.next_sequence) = (offset + 1, envelope.end_sequence());
        (state.watermark, state.tally) = (stamp.watermark, note.tally);
        if !stamp.clock.has_ended() {
            state.clock = stamp.clock;
        }
        state.last_marked = envelope.marks.last().map(|mark| mark.received_at).or(state.last_marked);
        state.note_generation(stamp.generation, stamp.first_sequence);
        if note.is_withheld {
            state.has_withheld_rows = true;
            (state.sent_offset, state.sent_sequence) = (state.applied, Some(state.next_sequence));
            (state.stored_offset, state.withheld_until) = (state.applied, state.next_sequence);
        }
        match &envelope.retraction {
            Some(Retraction { load, transfer: None }) => state.retracted_loads.push(*load),
            Some(Retraction { load, transfer: Some(transfer) }) => {
                let mut keys = entry.keys()?;
                for key in note.transferred_keys.iter().map(|key| key.to_le_bytes()) {
                    if let Some(known) = keys.get(key)?.filter(|known| known.load == *load) {
                        keys.insert(key, KnownKey { load: transfer.to, ..known })?;
                    }
                }
            }
            None => {}
        }
        self.index.commit(entry, state)
    }
}
