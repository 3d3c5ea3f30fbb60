//! Whole files, in any format, from a folder that is watched.
//!
//! A file is known by its content. One that is renamed or copied is not read again, one that begins with the whole of a
//! file that has been read gives only its new rows, and one that is replaced is read afresh.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use citypro_formats::is_sidecar;
use citypro_model::source;
use citypro_runtime::blocking;

use super::Source;
use crate::delivery::Delivery;
use crate::external_sort::ExternalSort;
use crate::feed::loads::{Catalog, Content, Declined, LoadReader, Reading, Start, Version, starts_of, version_of};
use crate::feed::{Feed, Problem};

const SCAN_INTERVAL: Duration = Duration::from_millis(500);
const DEFAULT_SETTLE: Duration = Duration::from_secs(2);
/// A file that stops in the middle of a line is likelier to be unfinished, so it waits this many times as long.
const UNENDED_LINE_FACTOR: u32 = 5;
const WILDCARDS: [char; 3] = ['*', '?', '['];
const UNFINISHED_SUFFIXES: [&str; 5] = [".tmp", ".part", ".partial", ".filepart", ".crdownload"];

pub struct Files {
    path: String,
    folder: PathBuf,
    /// Known once something is at `path`, since only then is a folder told from a file.
    pattern: OnceLock<String>,
    is_complete: bool,
    settle: Duration,
}

/// Tried again when they change, or when the edge next starts.
type Unreadable = HashMap<String, Version>;

impl Files {
    pub fn open(settings: &source::Files, folder: &Path) -> anyhow::Result<Self> {
        file_pattern(&settings.path, folder)?;
        Ok(Self {
            path: settings.path.clone(),
            folder: folder.into(),
            pattern: OnceLock::new(),
            is_complete: settings.complete,
            settle: settings.settle.map_or(DEFAULT_SETTLE, |span| span.0),
        })
    }

    /// With whether its folder, or its one file, has ever been there.
    fn pattern(&self) -> anyhow::Result<(String, bool)> {
        if let Some(pattern) = self.pattern.get() {
            return Ok((pattern.clone(), true));
        }
        let is_there = self.folder.join(self.path.replace('\\', "/")).exists();
        let pattern = file_pattern(&self.path, &self.folder)?;
        if is_there {
            self.pattern.set(pattern.clone()).ok();
        }
        let has_its_folder = self.path.contains(WILDCARDS) && fixed_folder(&pattern).is_none_or(Path::exists);
        Ok((pattern, is_there || has_its_folder))
    }

    /// Gives whether every file that is there has been dealt with.
    async fn scan(
        &self,
        feed: &Arc<Feed>,
        pattern: &str,
        catalog: &mut Catalog,
        unreadable: &mut Unreadable,
    ) -> anyhow::Result<bool> {
        if let Some(folder) = fixed_folder(pattern).filter(|_| !catalog.readings().is_empty()) {
            // A share that is no longer mounted would pass for one with nothing new.
            fs::read_dir(folder).with_context(|| folder.display().to_string())?;
        }
        let owned = pattern.to_owned();
        let listing = blocking(move || list(&owned)).await?;
        ensure!(!(listing.is_empty() && (self.is_complete || feed.is_trial())), "no file matches {pattern}");
        unreadable.retain(|path, version| listing.get(path) == Some(version));
        let (mut due, mut is_waiting) = (Vec::new(), false);
        for (path, &version) in &listing {
            let is_read = catalog.readings().get(path).is_some_and(|own| own.is_done && own.version == version);
            match is_read || unreadable.contains_key(path) {
                true => {}
                false if self.is_complete || self.has_settled(path, version) => due.push((path.clone(), version)),
                false => is_waiting = true,
            }
        }

        let number = catalog.scan_number(due.iter().map(|(path, _)| path));
        let mut scan = Scan { feed, number, catalog, sort: ExternalSort::new(feed) };
        for (path, version) in due {
            match scan.read(&path, version).await? {
                Ok(()) => continue,
                Err(_) if version_of(&path).ok() != Some(version) => is_waiting = true,
                Err(error) => {
                    tracing::error!("`{}` skipped a whole file: {error:#}", feed.name());
                    unreadable.insert(path.clone(), version);
                }
            }
            scan.sort.abandon(&path);
        }
        let Scan { sort, .. } = scan;
        // An empty listing may be a share that is not mounted.
        if !listing.is_empty() {
            let horizon = feed.contract().key_horizon();
            let gone = catalog
                .readings()
                .iter()
                .filter(|(path, own)| !listing.contains_key(*path) && age(own.version) > horizon.0);
            for path in Vec::from_iter(gone.map(|(path, _)| path.clone())) {
                catalog.set_reading(&path, None);
            }
            catalog.forget_old(feed.now().saturating_sub(horizon.micros()));
        }
        sort.finish(catalog.changes(feed)?).await?;

        let skipped = unreadable.len();
        let problem = (skipped > 0).then(|| format!("Files that cannot be read: {skipped}. The edge's log says why."));
        feed.set_problem(Problem::InputSkipped, problem);
        Ok(!is_waiting)
    }

    fn has_settled(&self, path: &str, version: Version) -> bool {
        let mut last = [0];
        let read_last =
            File::open(path).and_then(|file| file.read_exact_at(&mut last, version.bytes.saturating_sub(1)));
        let has_ended_line = read_last.is_ok() && matches!(last, [b'\n' | b'\r']);
        age(version) >= self.settle.saturating_mul(if has_ended_line { 1 } else { UNENDED_LINE_FACTOR })
    }
}

#[async_trait]
impl Source for Files {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let (mut unreadable, mut was_there) = (Unreadable::new(), true);
        loop {
            let (started, (pattern, is_there)) = (feed.now(), self.pattern()?);
            if std::mem::replace(&mut was_there, is_there) && !is_there {
                tracing::warn!(
                    "`{}` waits for {}, which does not exist yet",
                    feed.name(),
                    self.folder.join(&self.path).display()
                );
            }
            let problem = "The folder or the file that it reads does not exist yet. The edge's log names it.";
            feed.set_problem(Problem::NothingToRead, (!is_there).then(|| problem.into()));
            let mut catalog = feed.lock_catalog().await?;
            let has_read_all = self.scan(feed, &pattern, &mut catalog, &mut unreadable).await?;
            // The rest of a half line is about to be sent, and must not find that time has gone on without it.
            let is_drained = has_read_all && (catalog.counters.awaits_erasures || !catalog.is_unsettled());
            catalog.release();
            if is_drained {
                // Ending is for good, so a wrong contract must not bring it about.
                if self.is_complete && unreadable.is_empty() && feed.state().tally.accepted > 0 {
                    feed.deliver(Delivery { is_last: true, ..Delivery::empty(feed.contract()) }).await;
                    return feed.caught_up(started).await;
                }
                feed.caught_up(started).await?;
            }
            tokio::time::sleep(SCAN_INTERVAL).await;
        }
    }
}

struct Scan<'a> {
    feed: &'a Arc<Feed>,
    number: i64,
    catalog: &'a mut Catalog,
    sort: ExternalSort,
}

/// What is to be done with a version of a file.
enum Plan {
    /// Nothing, as it has been read, or withdrawn.
    Known(Reading),
    /// With the base of its load, if that is new.
    Read(Reading, Option<u64>),
    /// Its load ended on half a line, and is to be read again.
    Finish(Reading),
}

impl Scan<'_> {
    /// Adds a file's new rows to the sort. The inner error is the file's own, and stops no other.
    async fn read(&mut self, path: &str, version: Version) -> anyhow::Result<anyhow::Result<()>> {
        let lengths = self.catalog.readings().values().map(|known| known.version.bytes).collect();
        let owned = path.to_owned();
        let starts = match blocking(move || starts_of(&owned, lengths, version.bytes)).await {
            Ok(starts) => starts,
            Err(cause) => return Ok(Err(anyhow::Error::from(cause).context(path.to_owned()))),
        };
        match self.plan(path, version, &starts) {
            Plan::Known(reading) => {
                Ok(require_unchanged(path, version).map(|()| self.catalog.set_reading(path, Some(reading))))
            }
            Plan::Finish(reading) => {
                tracing::warn!("{path}: its last line was read before it was finished, so it is read again");
                match self.feed.reload_finished(self.catalog, path, reading).await {
                    Err(error) if !error.is::<Declined>() => Err(error),
                    outcome => Ok(outcome),
                }
            }
            Plan::Read(reading, base) => {
                // Rows are known by their load, so it must be the same if this scan is cut short and made again.
                let (opening, before) = self.catalog.begin(self.feed, self.number, path, reading, base)?;
                self.feed.deliver(opening).await;
                Ok(self.deliver_lines(path).await?.inspect_err(|_| self.catalog.undo(before)))
            }
        }
    }

    async fn deliver_lines(&mut self, path: &str) -> anyhow::Result<anyhow::Result<()>> {
        let reading = self.catalog.readings().get(path).context("a file's reading has not begun")?.clone();
        let parts = self.catalog.parts_of(reading.load, reading.lines_delivered);
        let mut reader = match LoadReader::open(self.feed, path, parts, u64::MAX, self.feed.keeps_copies()).await {
            Ok(reader) => reader,
            Err(error) => return Ok(Err(error)),
        };
        while !self.sort.has_enough() {
            let next;
            (next, reader) = match reader.next().await {
                Ok(both) => both,
                Err(error) => return Ok(Err(error)),
            };
            let Some((part, _)) = next else { break };
            self.sort.add(part.after_line(reading.lines_delivered)).await?;
        }
        if let Err(changed) = require_unchanged(path, reading.version) {
            return Ok(Err(changed));
        }
        let lines_delivered = reader.lines_read.max(reading.lines_delivered).max(reading.lines_before);
        self.catalog.note_counts(reader.counts());
        self.catalog.edit(reading.load, |load| (load.is_read, load.last_line) = (true, lines_delivered));
        self.catalog.set_reading(path, Some(Reading { lines_delivered, is_done: true, ..reading }));
        if let Err(error) = reader.keep_copies(self.feed.now()).await {
            tracing::warn!("{path}: no copy of it can be kept, so a withdrawal will need the file itself: {error:#}");
        }
        Ok(Ok(()))
    }

    fn plan(&self, path: &str, version: Version, starts: &BTreeMap<u64, Start>) -> Plan {
        let (loads, hash) = (self.catalog.loads(), &starts[&version.bytes].hash);
        let reading = |load, lines_before, lines_delivered, is_done| Reading {
            load,
            version,
            hash: hash.clone(),
            lines_before,
            lines_delivered,
            is_done,
        };
        let mut same = loads.iter().filter(|(_, load)| load.content.hash == *hash);
        if let Some((key, load)) = same.find(|(_, own)| own.is_withdrawn || (own.is_read && own.content.path == path)) {
            return Plan::Known(reading(*key, load.lines_before, load.last_line, true));
        }
        let content = Content { path: path.into(), hash: hash.clone(), bytes: version.bytes };
        let new_key = self.catalog.new_key(&content, self.feed.state().retracted_loads.len());
        let new_load = |base, lines| Plan::Read(reading(new_key, lines, lines, false), base);
        let beginnings = self.catalog.readings().iter().filter(|(other, known)| {
            (known.is_done || *other == path)
                && starts.get(&known.version.bytes).is_some_and(|start| start.hash == known.hash)
        });
        let longest = beginnings.max_by_key(|(other, known)| (known.version.bytes, *other == path));
        let Some((other, known, load)) =
            longest.and_then(|(other, known)| Some((other, known, loads.get(&known.load)?)))
        else {
            return new_load(None, 0);
        };
        let going_on = |is_done| reading(known.load, known.lines_before, known.lines_delivered, is_done);
        let is_current = !load.is_withdrawn && load.content.hash == known.hash;
        match (starts[&known.version.bytes].splits_a_line, known.is_done) {
            (true, _) if is_current => Plan::Finish(going_on(false)),
            (false, false) if is_current => Plan::Read(going_on(false), None),
            (true, _) | (_, false) => new_load(load.base, load.lines_before),
            _ if known.version.bytes == version.bytes => Plan::Known(going_on(true)),
            // Lines that another load is built on must stay as they are.
            _ if other == path && is_current && !self.catalog.is_a_base(known.load) => {
                Plan::Read(going_on(false), None)
            }
            _ => new_load(Some(known.load), known.lines_delivered),
        }
    }
}

fn require_unchanged(path: &str, version: Version) -> anyhow::Result<()> {
    ensure!(version_of(path).is_ok_and(|now| now == version), "{path} changed while it was being read");
    Ok(())
}

/// `written` is a file, a folder or a pattern.
pub fn file_pattern(written: &str, folder: &Path) -> anyhow::Result<String> {
    let literal = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
    let written = written.replace('\\', "/");
    let path = std::path::absolute(folder.join(&written))?;
    let pattern = match fs::metadata(&path) {
        Ok(found) if found.is_dir() => literal(&path).join("*"),
        Ok(_) => literal(&path),
        Err(_) => literal(&std::path::absolute(folder.join("."))?).join(&written),
    };
    let pattern = pattern.to_string_lossy().into_owned();
    glob::Pattern::new(&pattern).with_context(|| format!("`path` is {written:?}, which is not a pattern"))?;
    Ok(pattern)
}

/// The deepest folder that is the same for every file of the pattern.
fn fixed_folder(pattern: &str) -> Option<&Path> {
    Path::new(pattern).ancestors().skip(1).find(|folder| !folder.to_string_lossy().contains(WILDCARDS))
}

pub fn finished_files(pattern: &str) -> anyhow::Result<Vec<String>> {
    Ok(list(pattern)?.into_keys().collect())
}

fn list(pattern: &str) -> anyhow::Result<BTreeMap<String, Version>> {
    let mut listing = BTreeMap::new();
    for path in glob::glob(pattern)? {
        let path = path?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_unfinished =
            name.starts_with(['.', '~']) || UNFINISHED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        if is_sidecar(&path) {
            continue;
        }
        // A file may go between being listed and being looked at.
        let Some(path) = fs::canonicalize(&path).ok().filter(|path| !is_unfinished && path.is_file()) else { continue };
        let path = path.to_string_lossy().into_owned();
        listing.extend(version_of(&path).ok().filter(|version| version.bytes > 0).map(|version| (path, version)));
    }
    Ok(listing)
}

/// A time in the future counts by its distance too, or such a file would wait until then.
fn age(version: Version) -> Duration {
    version.modified.elapsed().unwrap_or_else(|ahead| ahead.duration())
}
