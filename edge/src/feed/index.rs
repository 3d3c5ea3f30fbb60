//! A feed's index: its state, its source's positions, and the keys that it has seen.
//!
//! The cache is the truth, and the index follows it. Each cache record holds all that the index takes from it, so a
//! index that is behind, as after a crash, catches up by reading the cache from `IntakeState::applied`. It is synced
//! before a segment is released and before rows are sent, and not for each delivery.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::path::Path;

use citypro_crypto::cipher::Cipher;
use citypro_formats::NO_DIGEST;
use citypro_model::link::{MissingRows, SentUntil};
use citypro_model::tally::Tally;
use citypro_model::time::{MICROS_PER_SECOND, Watermark};
use citypro_model::{Contract, ranges};
use redb::{Database, Durability, ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::judge::keeps_revisions;
use super::missing_fields::MissingFields;
use super::timing::Timing;
use crate::database;
use crate::delivery::RowId;

type KeyFields = (i64, u64, u64, i64, u64);

const STATE: TableDefinition<(), &str> = TableDefinition::new("account");
const POSITIONS: TableDefinition<&str, &str> = TableDefinition::new("positions");
const KEYS: TableDefinition<RowId, KeyFields> = TableDefinition::new("keys");

/// Bounds how long expiry keeps deliveries waiting.
const KEYS_PER_EXPIRY: usize = 2000;
const GENERATIONS_REMEMBERED: usize = 32;
const LONGEST_CLOCK_HOLD: i64 = 600 * MICROS_PER_SECOND;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IntakeState {
    pub generation: u64,
    /// The first cache offset that the index does not reflect.
    pub applied: u64,
    pub next_sequence: u64,
    pub watermark: Watermark,
    pub clock: Watermark,
    pub tally: Tally,
    pub last_received: Option<i64>,
    /// The time in the last accepted row's mark.
    #[serde(default)]
    pub last_marked: Option<i64>,
    /// The event time of the last accepted row.
    pub previous_time: Option<i64>,
    /// The first cache offset that the broker has not acknowledged.
    pub sent_offset: u64,
    /// The sequence number that belongs there. Unknown in an index that was made anew from the cache.
    pub sent_sequence: Option<u64>,
    /// Of the last record that was sent.
    #[serde(default)]
    pub sent_generation: Option<u64>,
    /// The first cache offset whose rows the core may not have stored.
    #[serde(default)]
    pub stored_offset: u64,
    /// This cache's latest generations, each with its first sequence number.
    #[serde(default)]
    pub generations: Vec<(u64, u64)>,
    /// Rows that the city lost once the cache had let them go.
    #[serde(default)]
    pub lost_by_city: Vec<Range<u64>>,
    /// The sequence number after the last row that was withheld.
    #[serde(default)]
    pub withheld_until: u64,
    /// Earlier rows were cached under a contract that hid less.
    #[serde(default)]
    pub concealed_from: u64,
    /// Where in the cache that row is.
    #[serde(default)]
    pub concealed_from_offset: u64,
    /// Accepted rows that damage took from the cache before they were sent.
    pub lost: Vec<Range<u64>>,
    pub retracted_loads: Vec<u64>,
    pub rows_sent: u64,
    /// The cache holds rows from a time when the feed sent none.
    pub has_withheld_rows: bool,
    #[serde(default)]
    pub timing: Timing,
    /// It is not in the cache, so a crash forgets the last moments of it.
    #[serde(default)]
    pub missing_fields: MissingFields,
    /// By id, in a feed that has loads.
    #[serde(default)]
    pub erasures: BTreeMap<String, DoneErasure>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DoneErasure {
    pub at: i64,
    pub field: String,
}

impl IntakeState {
    pub fn new() -> Self {
        Self {
            generation: 0,
            applied: 0,
            next_sequence: 0,
            watermark: Watermark::NONE,
            clock: Watermark::NONE,
            tally: Tally::default(),
            last_received: None,
            last_marked: None,
            previous_time: None,
            sent_offset: 0,
            sent_sequence: Some(0),
            sent_generation: None,
            stored_offset: 0,
            generations: Vec::new(),
            lost_by_city: Vec::new(),
            withheld_until: 0,
            concealed_from: 0,
            concealed_from_offset: 0,
            lost: Vec::new(),
            retracted_loads: Vec::new(),
            rows_sent: 0,
            has_withheld_rows: false,
            timing: Timing::default(),
            missing_fields: MissingFields::default(),
            erasures: BTreeMap::new(),
        }
    }

    /// `now`, held from going back, unless the clock was so far ahead that every row would be misdated for long.
    pub fn receipt_time(&self, now: i64) -> i64 {
        let clock = self.clock.micros();
        if clock.saturating_sub(now) > LONGEST_CLOCK_HOLD { now } else { now.max(clock) }
    }

    /// Whether the city lacks the row, so that its sender may give it again.
    pub fn has_voided(&self, known: &KnownKey) -> bool {
        self.retracted_loads.contains(&known.load) || self.gone().any(|lost| lost.contains(&known.sequence))
    }

    fn gone(&self) -> impl Iterator<Item = &Range<u64>> {
        self.lost.iter().chain(&self.lost_by_city)
    }

    pub fn sent_until(&self) -> Option<SentUntil> {
        Some(SentUntil { generation: self.sent_generation?, sequence: self.sent_sequence? })
    }

    pub fn note_generation(&mut self, generation: u64, first_sequence: u64) {
        self.generation = self.generation.max(generation);
        if self.generations.last().is_none_or(|(latest, _)| *latest < generation) {
            self.generations.drain(..self.generations.len().saturating_sub(GENERATIONS_REMEMBERED - 1));
            self.generations.push((generation, first_sequence));
        }
    }

    /// Those of the rows that this cache may still hold. Another machine under its name has the same numbers for others.
    pub fn own_among(&self, missing: &MissingRows) -> Vec<Range<u64>> {
        let Some(place) = self.generations.iter().position(|(own, _)| *own == missing.generation) else {
            return Vec::new();
        };
        let end = self.generations.get(place + 1).map_or(self.next_sequence, |(_, first)| *first);
        ranges::subtract(missing.sequences.start.max(self.withheld_until)..missing.sequences.end.min(end), self.gone())
    }
}

/// The load of a row that was erased. It is never withdrawn, so the row stays a repeat in any file that holds it.
pub const ERASED: u64 = 2;

/// The latest version of a row.
#[derive(Debug, Clone, Copy)]
pub struct KnownKey {
    pub received_at: i64,
    /// A hash of its values, or 0 once it is deleted.
    pub values: u64,
    pub sequence: u64,
    pub time: i64,
    pub load: u64,
}

impl From<KeyFields> for KnownKey {
    fn from((received_at, values, sequence, time, load): KeyFields) -> Self {
        Self { received_at, values, sequence, time, load }
    }
}

impl KnownKey {
    /// A row that may yet be revised or deleted keeps its key for as long as the city keeps the row.
    pub fn has_expired(&self, contract: &Contract, now: i64) -> bool {
        let age = now.saturating_sub(self.received_at);
        let is_standing = keeps_revisions(contract) && ![0, NO_DIGEST].contains(&self.values);
        age > contract.key_horizon().micros()
            && (!is_standing || contract.retention.is_some_and(|retention| age > retention.micros()))
    }
}

pub struct Keys<'a>(Table<'a, RowId, KeyFields>, Cipher);

impl Keys<'_> {
    pub fn get(&self, key: RowId) -> redb::Result<Option<KnownKey>> {
        Ok(self.0.get(self.1.blind(key))?.map(|entry| entry.value().into()))
    }

    pub fn insert(&mut self, key: RowId, known: KnownKey) -> redb::Result<()> {
        self.0
            .insert(self.1.blind(key), (known.received_at, known.values, known.sequence, known.time, known.load))
            .map(drop)
    }
}

pub struct FeedIndex {
    database: Database,
    cipher: Cipher,
    is_synced: bool,
    expired_to: Bound<RowId>,
}

/// Changes that take effect together, or not at all if it is dropped.
pub struct Entry(WriteTransaction, Cipher);

impl FeedIndex {
    pub fn open(path: &Path, cipher: Cipher) -> anyhow::Result<(Self, Option<IntakeState>)> {
        let index = Self { database: database::open(path)?, cipher, is_synced: false, expired_to: Bound::Unbounded };
        let Entry(transaction, _) = index.begin()?;
        transaction.open_table(POSITIONS)?;
        let state =
            transaction.open_table(STATE)?.get(())?.map(|json| serde_json::from_str(json.value())).transpose()?;
        transaction.commit()?;
        Ok((index, state))
    }

    pub fn begin(&self) -> anyhow::Result<Entry> {
        let mut transaction = self.database.begin_write()?;
        transaction.set_durability(Durability::None)?;
        Ok(Entry(transaction, self.cipher))
    }

    pub fn commit(&mut self, Entry(transaction, _): Entry, state: &IntakeState) -> anyhow::Result<()> {
        transaction.open_table(STATE)?.insert((), &*serde_json::to_string(state)?)?;
        self.is_synced = false;
        Ok(transaction.commit()?)
    }

    pub fn sync(&mut self) -> anyhow::Result<()> {
        if !self.is_synced {
            self.database.begin_write()?.commit()?;
            self.is_synced = true;
        }
        Ok(())
    }

    pub fn positions(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let table = self.database.begin_read()?.open_table(POSITIONS)?;
        let entries = table.iter()?.map(|entry| entry.map(|(name, json)| (name.value().into(), json.value().into())));
        Ok(entries.collect::<Result<_, _>>()?)
    }

    /// Looks at the next few keys, and forgets those that have expired.
    pub fn expire_keys(&mut self, contract: &Contract, now: i64) -> anyhow::Result<()> {
        let entry = self.begin()?;
        let mut keys = entry.keys()?;
        let (mut expired, mut last) = (Vec::new(), None);
        for found in keys.0.range((self.expired_to, Bound::Unbounded))?.take(KEYS_PER_EXPIRY) {
            let (key, fields) = found?;
            last = Some(key.value());
            expired.extend(last.filter(|_| KnownKey::from(fields.value()).has_expired(contract, now)));
        }
        self.expired_to = last.map_or(Bound::Unbounded, Bound::Excluded);
        if expired.is_empty() {
            return Ok(());
        }
        expired.into_iter().try_for_each(|key| keys.0.remove(key).map(drop))?;
        drop(keys);
        self.is_synced = false;
        Ok(entry.0.commit()?)
    }
}

impl Entry {
    pub fn keys(&self) -> anyhow::Result<Keys<'_>> {
        Ok(Keys(self.0.open_table(KEYS)?, self.1))
    }

    pub fn move_positions(&self, changes: &BTreeMap<String, Option<String>>) -> anyhow::Result<()> {
        let mut positions = self.0.open_table(POSITIONS)?;
        for (name, position) in changes {
            match position {
                Some(json) => positions.insert(&**name, &**json)?,
                None => positions.remove(&**name)?,
            };
        }
        Ok(())
    }
}
