//! What a feed knows of its loads. It is saved as the source's positions, and so with the rows that it speaks of.
//!
//! A file that begins with the whole of an earlier one adds only its later lines, and has that load as its *base*. A
//! withdrawn load's lines therefore stay for as long as a standing load is built on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use citypro_model::api::{FileLoad, LoadState};
use citypro_model::time::instant;
use serde::{Deserialize, Serialize};

use super::Listing;
use crate::delivery::{Delivery, row_id};
use crate::feed::Feed;

const READINGS: &str = "file/";
const LOADS: &str = "load/";
const COUNTERS: &str = "loads";
/// Of a file that keeps growing. Its earliest lines then count as having come together.
const MOST_ARRIVALS: usize = 32;
/// Of files that have been replaced or removed.
const MOST_LOADS_WITHOUT_A_FILE: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub bytes: u64,
    pub modified: SystemTime,
}

/// The position in one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reading {
    /// Its key in the catalog, which is the id that it was first read under.
    pub load: u64,
    pub version: Version,
    pub hash: String,
    /// Lines that earlier loads delivered, when the file began as another that had been read.
    pub lines_before: u64,
    pub lines_delivered: u64,
    pub is_done: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Content {
    pub path: String,
    pub hash: String,
    pub bytes: u64,
}

/// When some of a load's lines first came. Reading them again does not change it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Arrival {
    pub after_line: u64,
    pub scan: i64,
    /// Among the files of that scan.
    pub order: u64,
    /// How far the feed had come, by which an erasure is known to be earlier or later.
    pub generation: u64,
    pub sequence: u64,
    pub at: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Load {
    pub number: u64,
    pub version: u64,
    pub content: Content,
    pub base: Option<u64>,
    pub lines_before: u64,
    pub last_line: u64,
    /// In order of line.
    pub arrivals: Vec<Arrival>,
    pub read_at: i64,
    pub rows: u64,
    pub refused: u64,
    pub is_read: bool,
    pub is_withdrawn: bool,
    /// It came while the feed's rows stayed at the agency.
    pub was_withheld: bool,
    /// The order that last had it reloaded, which is begun again if a crash takes its outcome.
    pub reloaded_by: Option<String>,
    /// What its rows and its copy go by.
    pub id: u64,
    /// The city is to have the rows of `id`.
    pub is_stored: bool,
    /// It has been read again, and its rows are so far only in its copy.
    pub is_unsent: bool,
    pub is_unsettled: bool,
    /// Earlier ids, whose rows the city has yet to be told to remove.
    pub retiring: Vec<u64>,
}

/// The lines of a file that belong to one load.
#[derive(Debug, Clone, Copy)]
pub struct Part {
    pub key: u64,
    pub id: u64,
    pub after_line: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Counters {
    pub loads: u64,
    pub arrivals: u64,
    pub last_scan: i64,
    /// The latest scan of a standing load that is no longer in the catalog.
    pub forgotten_scan: Option<i64>,
    /// The id that a standing load's rows pass to when others take their place. It is retired with the rest.
    pub displaced: Option<u64>,
    pub awaits_erasures: bool,
}

/// How a file's entries were before a scan began on it.
pub struct Before {
    path: String,
    reading: Option<Reading>,
    loads: Vec<(u64, Option<Load>)>,
}

#[derive(Default)]
pub struct Catalog {
    readings: BTreeMap<String, Reading>,
    loads: BTreeMap<u64, Load>,
    pub counters: Counters,
    unsaved_readings: BTreeSet<String>,
    unsaved_loads: BTreeSet<u64>,
    is_listed: bool,
}

/// Never 0, which stands for no load, nor any other even number.
pub fn load_id(parts: &[&[u8]]) -> u64 {
    u128::from_le_bytes(row_id(parts)) as u64 | 1
}

impl Load {
    pub fn name(&self) -> &str {
        self.content.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn arrival_of(&self, line: u64) -> Arrival {
        let found = self.arrivals.iter().rfind(|arrival| arrival.after_line < line);
        found.or(self.arrivals.first()).copied().unwrap_or_default()
    }

    /// The id for its next reading. It is the same if a crash has that reading made again.
    pub fn next_id(&self) -> u64 {
        load_id(&[&self.id.to_le_bytes(), &self.version.to_le_bytes()])
    }

    pub fn retire(&mut self) {
        self.retiring.extend(self.is_stored.then_some(self.id));
        (self.is_stored, self.is_unsent) = (false, false);
    }

    fn listed(&self) -> FileLoad {
        let state = match (self.is_withdrawn, self.is_unsettled) {
            (true, true) => LoadState::Withdrawing,
            (true, false) => LoadState::Withdrawn,
            (false, true) => LoadState::Reloading,
            (false, false) if self.is_read => LoadState::Loaded,
            (false, false) => LoadState::Unfinished,
        };
        let Self { number, version, rows, refused, .. } = *self;
        let (file, read_at) = (self.content.path.clone(), instant(self.read_at));
        FileLoad { number, version, file, read_at, rows, refused, state }
    }
}

impl Catalog {
    pub async fn read(feed: &Arc<Feed>) -> anyhow::Result<Self> {
        let loads = feed.positions::<Load>(LOADS).await?.into_iter().map(|(key, load)| Ok((key.parse()?, load)));
        let mut catalog = Self {
            loads: loads.collect::<anyhow::Result<_>>()?,
            readings: feed.positions(READINGS).await?,
            counters: feed.position(COUNTERS).await?.unwrap_or_default(),
            ..Self::default()
        };
        catalog.adopt_bare_readings(feed);
        Ok(catalog)
    }

    /// Version 0.1.0 kept only readings. They are taken to have come before all else, in the order of their files' times.
    fn adopt_bare_readings(&mut self, feed: &Feed) {
        let bare = self.readings.iter().filter(|(_, reading)| !self.loads.contains_key(&reading.load));
        let (mut bare, state) = (Vec::from_iter(bare.map(|(path, own)| (path.clone(), own.clone()))), feed.state());
        bare.sort_by_key(|(_, reading)| reading.version.modified);
        for (scan, (path, reading)) in (-(bare.len() as i64)..).zip(&bare) {
            let Reading { load: id, version, lines_before, .. } = *reading;
            if self.loads.contains_key(&id) {
                continue;
            }
            let is_base =
                |other: &&Reading| other.lines_delivered == lines_before && other.version.bytes < version.bytes;
            let since_epoch = version.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            self.counters.loads += 1;
            let load = Load {
                number: self.counters.loads,
                content: Content { path: path.clone(), hash: reading.hash.clone(), bytes: version.bytes },
                base: bare
                    .iter()
                    .map(|(_, other)| other)
                    .find(is_base)
                    .filter(|_| lines_before > 0)
                    .map(|base| base.load),
                lines_before,
                last_line: reading.lines_delivered,
                arrivals: vec![Arrival { scan, ..Arrival::default() }],
                read_at: feed.now().min(since_epoch.as_micros().try_into().unwrap_or(i64::MAX)),
                rows: reading.lines_delivered.saturating_sub(lines_before.max(1)),
                is_read: reading.is_done,
                is_withdrawn: state.retracted_loads.contains(&id),
                is_stored: !state.retracted_loads.contains(&id),
                was_withheld: state.withheld_until > 0,
                id,
                ..Load::default()
            };
            self.set_load(id, Some(load));
        }
    }

    pub fn readings(&self) -> &BTreeMap<String, Reading> {
        &self.readings
    }

    pub fn loads(&self) -> &BTreeMap<u64, Load> {
        &self.loads
    }

    pub fn set_reading(&mut self, path: &str, reading: Option<Reading>) {
        match reading {
            Some(reading) => self.readings.insert(path.into(), reading),
            None => self.readings.remove(path),
        };
        self.unsaved_readings.insert(path.into());
    }

    fn set_load(&mut self, key: u64, load: Option<Load>) {
        match load {
            Some(load) => self.loads.insert(key, load),
            None => self.loads.remove(&key),
        };
        self.unsaved_loads.insert(key);
        self.is_listed = false;
    }

    pub fn edit(&mut self, key: u64, change: impl FnOnce(&mut Load)) {
        if let Some(mut load) = self.loads.get(&key).cloned() {
            change(&mut load);
            self.set_load(key, Some(load));
        }
    }

    /// The load, and then its base, and so on.
    pub fn chain(&self, key: u64) -> impl Iterator<Item = (u64, &Load)> {
        let entry = |key| Some((key, self.loads.get(&key)?));
        std::iter::successors(entry(key), move |(_, load)| entry(load.base?))
    }

    /// The load, and the withdrawn ones beneath it that it keeps alive.
    pub fn with_withdrawn_bases(&self, key: u64) -> impl Iterator<Item = (u64, &Load)> {
        self.chain(key).take_while(move |(own, load)| *own == key || load.is_withdrawn)
    }

    pub fn is_a_base(&self, key: u64) -> bool {
        self.loads.values().any(|load| load.base == Some(key))
    }

    /// For each withdrawn load whose lines stay, when they would have come without it.
    pub fn inherited_arrivals(&self) -> BTreeMap<u64, Arrival> {
        let mut standing = Vec::from_iter(self.loads.iter().filter(|(_, load)| !load.is_withdrawn));
        standing.sort_by_key(|(_, load)| load.number);
        let mut inherited = BTreeMap::new();
        for (key, load) in standing {
            for (base, _) in self.with_withdrawn_bases(*key).skip(1) {
                inherited.entry(base).or_insert(load.arrival_of(0));
            }
        }
        inherited
    }

    pub fn is_unsettled(&self) -> bool {
        self.counters.displaced.is_some()
            || self.loads.values().any(|load| load.is_unsettled || !load.retiring.is_empty())
    }

    /// A key that no load has. It is the same if a scan is cut short and made again.
    pub fn new_key(&self, Content { path, hash, .. }: &Content, retractions: usize) -> u64 {
        let mut key = load_id(&[path.as_bytes(), hash.as_bytes(), &retractions.to_le_bytes()]);
        while self.loads.contains_key(&key) {
            key = load_id(&[&key.to_le_bytes()]);
        }
        key
    }

    /// Above that of every earlier scan, unless these files are those of one that was cut short.
    pub fn scan_number<'a>(&self, paths: impl Iterator<Item = &'a String>) -> i64 {
        let begun =
            paths.filter_map(|path| self.loads.get(&self.readings.get(path)?.load)).filter(|load| !load.is_read);
        let cut_short = begun.map(|load| load.arrival_of(u64::MAX)).find(|last| last.scan >= self.counters.last_scan);
        cut_short.map_or(self.counters.last_scan + 1, |arrival| arrival.scan)
    }

    /// Notes that a scan is about to deliver a file's lines. Gives the delivery that says so, and what `undo` needs.
    pub fn begin(
        &mut self,
        feed: &Feed,
        scan: i64,
        path: &str,
        mut reading: Reading,
        base: Option<u64>,
    ) -> anyhow::Result<(Delivery, Before)> {
        let (key, state, now) = (reading.load, feed.state(), feed.now());
        let known = self.loads.get(&key).cloned();
        let mut before =
            Before { path: path.into(), reading: self.readings.get(path).cloned(), loads: vec![(key, known.clone())] };
        let is_resumed = known.as_ref().is_some_and(|load| !load.is_read);
        let mut load = known.unwrap_or_else(|| {
            self.counters.loads += 1;
            let (number, lines_before) = (self.counters.loads, reading.lines_before);
            Load { number, base, lines_before, id: key, is_stored: true, ..Load::default() }
        });
        if !is_resumed {
            (load.is_read, self.counters.last_scan) = (false, scan);
            self.counters.arrivals += 1;
            let (generation, sequence, order) = (state.generation, state.next_sequence, self.counters.arrivals);
            load.arrivals.push(Arrival {
                after_line: reading.lines_delivered,
                scan,
                order,
                generation,
                sequence,
                at: now,
            });
            if load.arrivals.len() > MOST_ARRIVALS {
                load.arrivals.remove(1);
            }
        }
        load.content = Content { path: path.into(), hash: reading.hash.clone(), bytes: reading.version.bytes };
        (load.read_at, load.was_withheld) = (now, load.was_withheld || feed.is_withheld());
        self.set_load(key, Some(load));

        // The file holds the lines of any withdrawn load that it begins with, so they come again.
        let absent = self.chain(key).skip(1).take_while(|(_, base)| !base.is_stored);
        for (key, base) in Vec::from_iter(absent.map(|(key, base)| (key, base.clone()))) {
            reading.lines_delivered = base.lines_before;
            let (id, was_withheld) = (base.next_id(), feed.is_withheld());
            self.set_load(key, Some(Load { id, is_stored: true, read_at: now, was_withheld, ..base.clone() }));
            before.loads.push((key, Some(base)));
        }
        self.set_reading(path, Some(reading));
        // No other change may go with it, since the rows of this scan's earlier files are still to be delivered.
        let opening = self.delivery(feed, [path], before.loads.iter().map(|(key, _)| *key))?;
        Ok((opening, before))
    }

    /// For a file that gave no rows after all.
    pub fn undo(&mut self, Before { path, reading, loads }: Before) {
        self.set_reading(&path, reading);
        loads.into_iter().for_each(|(key, load)| self.set_load(key, load));
    }

    /// Forgets the loads that no file is known by, once they were read before `horizon` or are too many.
    pub fn forget_old(&mut self, horizon: i64) {
        let bases = self.loads.values().filter_map(|load| load.base);
        let in_use = BTreeSet::from_iter(self.readings.values().map(|reading| reading.load).chain(bases));
        let is_idle = |load: &Load| !load.is_unsettled && load.retiring.is_empty();
        let unused = self.loads.iter().filter(|(key, load)| !in_use.contains(key) && is_idle(load));
        let mut unused = Vec::from_iter(unused.map(|(key, load)| (load.read_at, load.number, *key)));
        unused.sort_unstable();
        let too_many = unused.len().saturating_sub(MOST_LOADS_WITHOUT_A_FILE);
        for (place, (read_at, _, key)) in unused.into_iter().enumerate() {
            // With a withdrawn base, it is all that keeps that one's lines.
            if (place < too_many || read_at < horizon) && !self.holds_withdrawn_lines(key) {
                let stored = self.loads.get(&key).filter(|load| load.is_stored);
                let scan = stored.map(|load| load.arrival_of(u64::MAX).scan);
                self.counters.forgotten_scan = self.counters.forgotten_scan.max(scan);
                self.set_load(key, None);
            }
        }
    }

    fn holds_withdrawn_lines(&self, key: u64) -> bool {
        self.with_withdrawn_bases(key).skip(1).any(|(_, base)| base.is_stored)
    }

    /// Every change so far, which counts as saved from now on.
    pub fn changes(&mut self, feed: &Feed) -> anyhow::Result<Delivery> {
        let (paths, keys) = (std::mem::take(&mut self.unsaved_readings), std::mem::take(&mut self.unsaved_loads));
        if paths.is_empty() && keys.is_empty() {
            return Ok(Delivery::empty(feed.contract()));
        }
        self.delivery(feed, paths.iter().map(String::as_str), keys)
    }

    /// As `changes`, when it may be that only the counters have changed.
    pub fn changes_and_counters(&mut self, feed: &Feed) -> anyhow::Result<Delivery> {
        self.is_listed = false;
        self.changes(feed)?.at(COUNTERS, &self.counters)
    }

    fn delivery<'a>(
        &self,
        feed: &Feed,
        paths: impl IntoIterator<Item = &'a str>,
        keys: impl IntoIterator<Item = u64>,
    ) -> anyhow::Result<Delivery> {
        let mut delivery = Delivery::empty(feed.contract());
        for path in paths {
            let json = self.readings.get(path).map(serde_json::to_string).transpose()?;
            delivery.positions.insert(format!("{READINGS}{path}"), json);
        }
        for key in keys {
            let json = self.loads.get(&key).map(serde_json::to_string).transpose()?;
            delivery.positions.insert(format!("{LOADS}{key}"), json);
        }
        delivery.at(COUNTERS, &self.counters)
    }

    pub(super) fn listing_if_changed(&mut self) -> Option<Listing> {
        if std::mem::replace(&mut self.is_listed, true) {
            return None;
        }
        let mut loads = Vec::from_iter(self.loads.values().map(Load::listed));
        loads.sort_by_key(|load| load.number);
        Some(Listing { loads, is_unsettled: self.is_unsettled(), awaits_erasures: self.counters.awaits_erasures })
    }
}
