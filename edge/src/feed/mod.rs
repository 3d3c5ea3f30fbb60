//! One feed at the edge, as its source and its forwarder see it.

mod earlier_fields;
mod erasing;
mod histogram;
mod index;
mod intake;
mod judge;
pub mod loads;
mod missing_fields;
mod narrowing;
mod recent;
mod refused;
mod resending;
mod succession;
mod timing;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use arrow::array::{RecordBatch, TimestampMicrosecondArray};
use citypro_broker::EmbeddedBroker;
use citypro_broker::embedded::Log;
use citypro_crypto::cipher::Cipher;
use citypro_model::Contract;
use citypro_model::contract::Field;
use citypro_model::link::{FeedProgress, FeedReport, SentUntil};
use citypro_model::source::{Sending, Source};
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;
use citypro_telemetry::Stage;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use self::earlier_fields::EarlierFields;
pub use self::index::IntakeState;
use self::intake::Intake;
pub use self::judge::{event_times, keeps_revisions, text_bytes};
use self::loads::Loads;
pub use self::narrowing::{ConcealedCache, forget_adopted, running_contract};
use self::recent::Recent;
use self::refused::RefusedRows;
pub use self::refused::{Fingerprint, KeptRefusal, kept_refusals};
pub use self::succession::{check_succession, last_contract};
pub use self::timing::BACKLOG_GRACE;
use crate::clock::Clock;
use crate::delivery::{Delivery, NotSaved, Receipt};
use crate::pause::PauseLock;
use crate::settings::{FeedSettings, fingerprints};
use crate::shape::Shaper;

const SCRATCH: &str = "scratch";
const ROOM_POLL: Duration = Duration::from_millis(250);

pub struct Feed {
    settings: FeedSettings,
    /// That of `settings`, or an approved one that narrows it.
    running: watch::Sender<Arc<Contract>>,
    provided: Contract,
    shaper: Arc<Shaper>,
    folder: PathBuf,
    log: Arc<Log>,
    clock: Arc<Clock>,
    /// Held across a sync, so it is taken only away from the threads that serve sockets.
    intake: Mutex<Intake>,
    pause_lock: PauseLock,
    /// A copy of the intake's, for those who cannot wait on a disk.
    state: watch::Sender<IntakeState>,
    condition: watch::Sender<Condition>,
    recent: Mutex<Recent>,
    hurry: Notify,
    /// A rule has live rows of another feed, or another edge, that wait for this one's watermark.
    is_awaited: AtomicBool,
    is_trial: bool,
    cipher: Cipher,
    /// Outlives a sort that ran out of memory, so that the next takes fewer rows at a time.
    pub widest_row: AtomicUsize,
    pub loads: Loads,
    earlier_fields: Arc<EarlierFields>,
    /// Last, so that the edge's folder stays locked until the feed's files are closed.
    _cache: Option<Arc<EmbeddedBroker>>,
}

#[derive(Debug, Clone, Default)]
pub struct Condition {
    /// Each with when it began.
    pub problems: BTreeMap<Problem, (String, Instant)>,
    pub retained_bytes: Option<u64>,
    pub has_caught_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    SourceFailed,
    NothingToRead,
    InputSkipped,
    CursorWentBack,
    HeldBack,
    NotSent,
    NotAdopted,
    NotSettled,
}

pub fn folder(edge_folder: &Path, feed: &str) -> PathBuf {
    edge_folder.join("feeds").join(feed)
}

impl Feed {
    pub fn open(
        edge: &str,
        settings: &FeedSettings,
        edge_folder: &Path,
        cipher: Cipher,
        log: Arc<Log>,
        clock: Arc<Clock>,
    ) -> anyhow::Result<Self> {
        let folder = folder(edge_folder, &settings.contract.feed);
        citypro_runtime::file_formats::check(&folder)?;
        // Only a crash leaves anything there.
        fs::remove_dir_all(folder.join(SCRATCH)).ok();
        fs::create_dir_all(folder.join(SCRATCH)).with_context(|| folder.display().to_string())?;
        let running = running_contract(edge_folder, &settings.contract)?;
        let shaper = Arc::new(Shaper::new(&running, &settings.keys)?);
        let mut intake = Intake {
            edge: edge.to_owned(),
            contract: running.clone(),
            shaper: shaper.clone(),
            earlier_fields: Arc::default(),
            log: log.clone(),
            folder: folder.clone(),
            cache_bytes: settings.cache_bytes,
            is_withheld: settings.send != Sending::Rows,
            is_fetched: !matches!(settings.source, Source::Http(_) | Source::Tcp(_) | Source::Mqtt(_)),
            is_timed_by_commits: match settings.source {
                Source::Kafka(_) => keeps_revisions(&settings.contract),
                _ => matches!(settings.source, Source::PostgresChanges(_)),
            },
            clock: clock.clone(),
            opened_at: clock.machine().monotonic(),
            drained_at: None,
            cipher,
            refused: RefusedRows::new(folder.clone(), &running, &settings.keys, cipher),
            refusals_expired_at: i64::MIN,
            store: None,
        };
        let succession = check_succession(edge_folder, &running, &settings.keys);
        if succession.is_err() && intake.has_accepted_rows()? {
            succession?;
        }
        succession::note_changed_fields(&mut intake)?;
        narrowing::remember(&folder, &settings.contract, &running)?;
        succession::write_down(&mut intake, &settings.keys)?;
        let state = watch::Sender::new(intake.with_store(|_, store| Ok(store.state.clone()))?);
        let mut provided = settings.contract.provided();
        // A database's driver has decoded its text already.
        if matches!(settings.source, Source::Database(_) | Source::PostgresChanges(_)) {
            provided.encoding = None;
        }
        Ok(Self {
            cipher,
            widest_row: AtomicUsize::new(0),
            loads: Loads::default(),
            earlier_fields: intake.earlier_fields.clone(),
            _cache: None,
            running: watch::Sender::new(Arc::new(running)),
            provided,
            shaper,
            settings: settings.clone(),
            folder,
            log,
            clock,
            intake: Mutex::new(intake),
            pause_lock: PauseLock::open(edge_folder)?,
            state,
            condition: watch::Sender::default(),
            recent: Mutex::default(),
            hurry: Notify::new(),
            is_awaited: AtomicBool::new(false),
            is_trial: false,
        })
    }

    pub fn in_cache(self, cache: Arc<EmbeddedBroker>) -> Self {
        Self { _cache: Some(cache), ..self }
    }

    pub fn for_trial(self) -> Self {
        Self { is_trial: true, ..self }
    }

    /// What is delivered will be thrown away, so the source must leave no trace on its server.
    pub fn is_trial(&self) -> bool {
        self.is_trial
    }

    pub fn name(&self) -> &str {
        &self.provided.feed
    }

    pub fn settings(&self) -> &FeedSettings {
        &self.settings
    }

    /// The contract that a source reads its rows by.
    pub fn contract(&self) -> &Contract {
        &self.provided
    }

    /// Of rows that were read by [`Self::contract`], which lacks an event time that is computed.
    pub fn event_times(&self, rows: &RecordBatch) -> anyhow::Result<TimestampMicrosecondArray> {
        self.shaper.event_times(rows)
    }

    pub fn is_withheld(&self) -> bool {
        self.settings.send != Sending::Rows
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// Whether rows that have had nothing hidden yet must not touch the disk as they are.
    pub fn must_seal(&self) -> bool {
        self.cipher.is_on() || self.running().fields.iter().any(Field::is_private)
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.folder.join(SCRATCH)
    }

    pub fn now(&self) -> i64 {
        self.clock.now()
    }

    pub fn monotonic(&self) -> i64 {
        self.clock.machine().monotonic()
    }

    pub fn state(&self) -> IntakeState {
        self.state.borrow().clone()
    }

    pub fn previous_time(&self) -> Option<i64> {
        self.state.borrow().previous_time
    }

    pub fn watch(&self) -> (watch::Receiver<IntakeState>, watch::Receiver<Condition>) {
        (self.state.subscribe(), self.condition.subscribe())
    }

    /// Saves the delivery now or not at all.
    pub async fn offer(self: &Arc<Self>, delivery: Arc<Delivery>) -> Result<Receipt, NotSaved> {
        let is_last = delivery.is_last;
        let outcome = Stage::Intake.measure(self.with_intake(move |intake| intake.take(&delivery))).await;
        if let Ok(receipt) = &outcome {
            self.recent.lock().unwrap_or_else(PoisonError::into_inner).add(receipt, self.now());
        }
        self.set_problem(
            Problem::HeldBack,
            outcome.as_ref().err().map(|cause| format!("Its sender is held back: {cause}.")),
        );
        if is_last || outcome.is_err() || self.log.bytes() > self.settings.cache_bytes / 2 {
            self.hurry.notify_one();
        }
        outcome
    }

    /// Waits for as long as it takes to save the delivery, which is what slows a sender down.
    pub async fn deliver(self: &Arc<Self>, delivery: Delivery) -> Receipt {
        let delivery = Arc::new(delivery);
        let mut backoff = Backoff::new(format!("saving rows of `{}`", self.name()));
        loop {
            match self.offer(delivery.clone()).await {
                Ok(receipt) => return receipt,
                Err(NotSaved::Failed(cause)) => backoff.after(cause).await,
                Err(NotSaved::CacheFull | NotSaved::DiskFull) => tokio::time::sleep(ROOM_POLL).await,
            }
        }
    }

    /// Says that the source is connected, and has delivered all that it had at `as_of`.
    pub async fn caught_up(self: &Arc<Self>, as_of: i64) -> anyhow::Result<()> {
        let is_awaited = self.is_awaited.load(Ordering::Relaxed);
        self.with_intake(move |intake| intake.follow_clock(as_of, is_awaited)).await?;
        self.set_problem(Problem::SourceFailed, None);
        self.condition.send_if_modified(|condition| !std::mem::replace(&mut condition.has_caught_up, true));
        Ok(())
    }

    /// The source's positions whose names start with `prefix`, by the rest of their names.
    pub async fn positions<T: DeserializeOwned>(self: &Arc<Self>, prefix: &str) -> anyhow::Result<BTreeMap<String, T>> {
        let all = self.with_intake(Intake::positions).await?;
        let found = all.iter().filter_map(|(name, json)| Some((name.strip_prefix(prefix)?, json)));
        found.map(|(name, json)| Ok((name.to_owned(), serde_json::from_str(json)?))).collect()
    }

    pub async fn position<T: DeserializeOwned>(self: &Arc<Self>, name: &str) -> anyhow::Result<Option<T>> {
        let json = self.with_intake(Intake::positions).await?.remove(name);
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// The text reaches the core, so it must hold no row, path or credential.
    pub fn set_problem(&self, kind: Problem, text: Option<String>) {
        self.condition.send_if_modified(|condition| match text {
            Some(text) => {
                let since = condition.problems.get(&kind).map_or_else(Instant::now, |(_, since)| *since);
                condition.problems.insert(kind, (text, since)).is_none()
            }
            None => condition.problems.remove(&kind).is_some(),
        });
    }

    pub fn set_awaited(&self, is_awaited: bool) {
        self.is_awaited.store(is_awaited, Ordering::Relaxed);
    }

    pub fn set_retained_bytes(&self, bytes: u64) {
        self.condition.send_modify(|condition| condition.retained_bytes = Some(bytes));
    }

    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    /// Ends when the rows should not wait out their batch interval.
    pub async fn hurried(&self) {
        self.hurry.notified().await;
    }

    pub async fn sync(self: &Arc<Self>) -> anyhow::Result<()> {
        self.with_intake(Intake::sync).await
    }

    pub async fn note_sent(
        self: &Arc<Self>,
        offset: u64,
        sent: SentUntil,
        lost: Vec<Range<u64>>,
    ) -> anyhow::Result<()> {
        self.with_intake(move |intake| intake.note_sent(offset, sent, lost)).await
    }

    pub async fn note_stored(self: &Arc<Self>, offset: u64) -> anyhow::Result<()> {
        self.with_intake(move |intake| intake.amend(|state| state.stored_offset = offset)).await
    }

    /// Their sender may then give them again.
    pub async fn note_lost_by_city(self: &Arc<Self>, rows: Vec<Range<u64>>) -> anyhow::Result<()> {
        self.with_intake(move |intake| intake.amend(|state| state.lost_by_city.extend(rows))).await
    }

    /// Begins a generation after this one.
    pub async fn supersede(self: &Arc<Self>, generation: u64) -> anyhow::Result<()> {
        self.with_intake(move |intake| intake.supersede(generation)).await
    }

    pub async fn tidy(self: &Arc<Self>, needed_from: u64) -> anyhow::Result<()> {
        self.with_intake(move |intake| intake.tidy(needed_from)).await
    }

    pub fn refused_rows(&self) -> RefusedRows {
        RefusedRows::new(self.folder.clone(), &self.running(), &self.settings.keys, self.cipher)
    }

    pub fn report(&self, sent: Option<SentUntil>) -> FeedReport {
        let running = self.running();
        FeedReport {
            adopted: (*running != self.settings.contract).then(|| running.to_toml()),
            contract: self.settings.contract.to_toml(),
            is_withheld: self.is_withheld(),
            keys: fingerprints(&running, &self.settings.keys).collect(),
            progress: self.progress(),
            sent,
        }
    }

    pub fn progress(&self) -> FeedProgress {
        let (state, condition) = (self.state(), self.condition.borrow().clone());
        let cause = if self.running().retention.is_some() { "damage or expiry" } else { "damage" };
        let losses = state.lost.iter().map(|rows| match (rows.start, rows.end - 1) {
            (first, last) if first == last => format!("Row {first} was lost to {cause} in the edge's cache."),
            (first, last) => format!("Rows {first} to {last} were lost to {cause} in the edge's cache."),
        });
        let missing_fields = state.missing_fields.list();
        let warnings = missing_fields.iter().map(ToString::to_string).chain(state.tally.advice());
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        FeedProgress {
            rows_last_minute: recent.rows_last_minute(self.now()),
            refusals: recent.refusals.clone(),
            tally: state.tally,
            accepted: Some(SentUntil { generation: state.generation, sequence: state.next_sequence }),
            kept_for: None,
            backlog: state.next_sequence.saturating_sub(state.sent_sequence.unwrap_or(0)),
            watermark: Some(state.watermark).filter(|watermark| watermark.has_begun()),
            clock: Some(state.receipt_time(self.now())),
            lateness: Some(state.timing.lateness(&self.settings.contract)),
            last_received: state.last_received,
            latest_delay: state.timing.latest_delay,
            retained_bytes: condition.retained_bytes,
            source_failing_seconds: condition
                .problems
                .get(&Problem::SourceFailed)
                .map(|(_, since)| since.elapsed().as_secs()),
            problems: condition.problems.into_values().map(|(text, _)| text).chain(losses).chain(warnings).collect(),
            missing_fields,
        }
    }

    async fn with_intake<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Intake) -> T + Send + 'static,
    ) -> T {
        let feed = self.clone();
        blocking(move || {
            let mut intake: MutexGuard<Intake> = feed.intake.lock().unwrap_or_else(PoisonError::into_inner);
            let _guard = feed.pause_lock.begin_write();
            let outcome = work(&mut intake);
            if let Some(store) = &intake.store {
                feed.state.send_replace(store.state.clone());
            }
            outcome
        })
        .await
    }
}
