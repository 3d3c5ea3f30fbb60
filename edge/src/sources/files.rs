//! Whole files, in any format, from a folder that is watched.
//!
//! A file is known by its content. One that is renamed or copied is not read again, one that begins with the whole of a
//! file that has been read gives only its new rows, and one that is replaced is read afresh.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use citypro_formats::{FileReader, is_sidecar, sidecars_of};
use citypro_model::source;
use citypro_runtime::blocking;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::delivery::{Delivery, row_id};
use crate::external_sort::ExternalSort;
use crate::feed::{Feed, Problem};

const POSITION: &str = "file/";
const SCAN_INTERVAL: Duration = Duration::from_millis(500);
const DEFAULT_SETTLE: Duration = Duration::from_secs(2);
/// A file that stops in the middle of a line is likelier to be unfinished, so it waits this many times as long.
const UNENDED_LINE_FACTOR: u32 = 5;
const UNFINISHED_SUFFIXES: [&str; 5] = [".tmp", ".part", ".partial", ".filepart", ".crdownload"];

pub struct Files {
    pattern: String,
    is_complete: bool,
    settle: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Version {
    bytes: u64,
    modified: SystemTime,
}

/// The position in one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Reading {
    load: u64,
    version: Version,
    hash: String,
    /// Lines that earlier loads delivered, when the file began as another that had been read.
    lines_before: u64,
    lines_delivered: u64,
    is_done: bool,
}

#[derive(Default)]
struct Watch {
    readings: BTreeMap<String, Reading>,
    /// Tried again when they change, or when the edge next starts.
    unreadable: HashMap<String, Version>,
}

impl Files {
    pub fn open(settings: &source::Files, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            pattern: file_pattern(&settings.path, folder)?,
            is_complete: settings.complete,
            settle: settings.settle.map_or(DEFAULT_SETTLE, |span| span.0),
        })
    }

    /// Gives whether every file that is there has been dealt with.
    async fn scan(&self, feed: &Arc<Feed>, watch: &mut Watch) -> anyhow::Result<bool> {
        let pattern = self.pattern.clone();
        let listing = blocking(move || list(&pattern)).await?;
        ensure!(!(listing.is_empty() && (self.is_complete || feed.is_trial())), "no file matches {}", self.pattern);
        watch.unreadable.retain(|path, version| listing.get(path) == Some(version));
        let (mut due, mut is_waiting) = (Vec::new(), false);
        for (path, &version) in &listing {
            let is_read = watch.readings.get(path).is_some_and(|reading| reading.is_done && reading.version == version);
            match is_read || watch.unreadable.contains_key(path) {
                true => {}
                false if self.is_complete || self.has_settled(path, version) => due.push((path.clone(), version)),
                false => is_waiting = true,
            }
        }

        let (mut sort, mut closing) = (ExternalSort::new(feed), Delivery::empty(feed.contract()));
        for (path, version) in due {
            match read(feed, &path, version, watch, &mut sort).await? {
                Ok(reading) if version_of(&path).is_ok_and(|now| now == version) => {
                    closing = closing.at(&format!("{POSITION}{path}"), &reading)?;
                    watch.readings.insert(path, reading);
                    continue;
                }
                Ok(_) => is_waiting = true,
                Err(error) => {
                    tracing::error!("`{}` skipped a whole file: {error:#}", feed.name());
                    watch.unreadable.insert(path.clone(), version);
                }
            }
            sort.abandon(&path);
        }
        // An empty listing may be a share that is not mounted.
        let horizon = if listing.is_empty() { Duration::MAX } else { feed.contract().key_horizon().0 };
        let is_long_gone =
            |path: &String, reading: &mut Reading| !listing.contains_key(path) && age(reading.version) > horizon;
        closing
            .positions
            .extend(watch.readings.extract_if(.., is_long_gone).map(|(path, _)| (format!("{POSITION}{path}"), None)));
        sort.finish(closing).await?;

        let skipped = watch.unreadable.len();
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
        let mut watch = Watch { readings: feed.positions(POSITION).await?, ..Watch::default() };
        loop {
            let started = feed.now();
            if let Some(folder) = fixed_folder(&self.pattern).filter(|_| !watch.readings.is_empty()) {
                // A share that is no longer mounted would pass for one with nothing new.
                fs::read_dir(folder).with_context(|| folder.display().to_string())?;
            }
            if self.scan(feed, &mut watch).await? {
                // Ending is for good, so a wrong contract must not bring it about.
                if self.is_complete && watch.unreadable.is_empty() && feed.state().tally.accepted > 0 {
                    feed.deliver(Delivery { is_last: true, ..Delivery::empty(feed.contract()) }).await;
                    return feed.caught_up(started).await;
                }
                feed.caught_up(started).await?;
            }
            tokio::time::sleep(SCAN_INTERVAL).await;
        }
    }
}

/// Adds a file's new rows to the sort. The inner error is the file's own, and stops no other.
async fn read(
    feed: &Arc<Feed>,
    path: &str,
    version: Version,
    watch: &Watch,
    sort: &mut ExternalSort,
) -> anyhow::Result<anyhow::Result<Reading>> {
    let (owned, lengths) = (path.to_owned(), watch.readings.values().map(|known| known.version.bytes).collect());
    let starts = match blocking(move || starts_of(&owned, lengths, version.bytes)).await {
        Ok(starts) => starts,
        Err(cause) => return Ok(Err(anyhow::Error::from(cause).context(path.to_owned()))),
    };
    let (mut reading, cut_load) = watch.plan(path, version, &starts, feed.state().retracted_loads.len());
    if reading.is_done {
        return Ok(Ok(reading));
    }
    if cut_load.is_some() {
        tracing::warn!(
            "{path}: its last line was read before it was finished, so those rows are taken back and read again"
        );
    }
    let Reading { load, lines_delivered, .. } = reading;
    // Rows are known by their load, so it must be the same if this scan is cut short and made again.
    let opening = Delivery { retracts: cut_load, ..Delivery::empty(feed.contract()) };
    feed.deliver(opening.at(&format!("{POSITION}{path}"), &reading)?).await;

    let (owned, opening) = (path.to_owned(), feed.clone());
    let mut reader = match blocking(move || FileReader::open(Path::new(&owned), opening.contract())).await {
        Ok(reader) => reader,
        Err(error) => return Ok(Err(error.into())),
    };
    let (mut line, mut place_on_line) = (0, 0_u64);
    while !sort.has_enough() {
        let next;
        (next, reader) = blocking(move || (reader.next(), reader)).await;
        let chunk = match next {
            Some(Ok(chunk)) => chunk,
            Some(Err(error)) => return Ok(Err(error.into())),
            None => break,
        };
        chunk.warnings.iter().for_each(|warning| tracing::warn!("{path}: {warning}"));
        let mut part = Delivery::from_chunk(feed.contract(), path, chunk).after_line(lines_delivered);
        for tag in &mut part.tags {
            (line, place_on_line) = (tag.line, if tag.line == line { place_on_line + 1 } else { 0 });
            (tag.load, tag.id) = (load, Some(row_id(&[&[load, line, place_on_line].map(u64::to_le_bytes).concat()])));
        }
        reading.lines_delivered = reading.lines_delivered.max(part.last_line());
        sort.add(part).await?;
    }
    Ok(Ok(Reading { is_done: true, ..reading }))
}

/// Takes back the rows that were last read from `file`, and forgets that it was read.
pub async fn forget_file(feed: &Arc<Feed>, file: &Path) -> anyhow::Result<()> {
    let path = fs::canonicalize(file).with_context(|| file.display().to_string())?.to_string_lossy().into_owned();
    let readings: BTreeMap<String, Reading> = feed.positions(POSITION).await?;
    let load = readings.get(&path).with_context(|| format!("`{}` has not read {path}", feed.name()))?.load;
    let mut retraction = Delivery { retracts: Some(load), ..Delivery::empty(feed.contract()) };
    for (twin, _) in readings.iter().filter(|(_, reading)| reading.load == load) {
        feed.forget_refusals_of(twin)?;
        retraction.positions.insert(format!("{POSITION}{twin}"), None);
    }
    feed.offer(Arc::new(retraction)).await?;
    feed.sync().await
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
    Path::new(pattern).ancestors().skip(1).find(|folder| !folder.to_string_lossy().contains(['*', '?', '[']))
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

/// A Shapefile changes when any of its files does.
fn version_of(path: &str) -> io::Result<Version> {
    let mut version = Version { bytes: 0, modified: SystemTime::UNIX_EPOCH };
    for part in sidecars_of(Path::new(path)).into_iter().chain([path.into()]) {
        let file = fs::metadata(part)?;
        version = Version { bytes: version.bytes + file.len(), modified: version.modified.max(file.modified()?) };
    }
    Ok(version)
}

/// A time in the future counts by its distance too, or such a file would wait until then.
fn age(version: Version) -> Duration {
    version.modified.elapsed().unwrap_or_else(|ahead| ahead.duration())
}

/// The first so many bytes of a file.
struct Start {
    hash: String,
    /// The file goes on from here in the middle of a line.
    splits_a_line: bool,
}

/// The starts of each of `lengths`, and of `whole`, in one pass.
fn starts_of(path: &str, mut lengths: BTreeSet<u64>, whole: u64) -> io::Result<BTreeMap<u64, Start>> {
    let (file, mut hasher, mut starts) = (File::open(path)?, blake3::Hasher::new(), BTreeMap::new());
    let sidecars = sidecars_of(Path::new(path));
    if !sidecars.is_empty() {
        for sidecar in sidecars {
            hasher.update_reader(File::open(sidecar)?)?;
        }
        let hash = hasher.update_reader(file)?.finalize().to_string();
        return Ok([(whole, Start { hash, splits_a_line: false })].into());
    }
    lengths.insert(whole);
    for &length in lengths.range(1..=whole) {
        let unread = length - hasher.count();
        let hash = hasher.update_reader((&file).take(unread))?.finalize().to_string();
        let mut around = [0; 2];
        let is_text = |byte: &u8| !matches!(byte, b'\n' | b'\r' | 0);
        let splits_a_line = file.read_exact_at(&mut around, length - 1).is_ok() && around.iter().all(is_text);
        starts.insert(length, Start { hash, splits_a_line });
    }
    Ok(starts)
}

impl Watch {
    /// Where reading this version begins, and any earlier load that ended on half a line and must be taken back.
    fn plan(
        &self,
        path: &str,
        version: Version,
        starts: &BTreeMap<u64, Start>,
        retractions: usize,
    ) -> (Reading, Option<u64>) {
        let hash = starts[&version.bytes].hash.clone();
        let load =
            u128::from_le_bytes(row_id(&[path.as_bytes(), hash.as_bytes(), &retractions.to_le_bytes()])) as u64 | 1;
        let fresh = Reading { load, version, hash, lines_before: 0, lines_delivered: 0, is_done: false };
        let beginnings = self.readings.iter().filter(|(other, known)| {
            (known.is_done || *other == path)
                && starts.get(&known.version.bytes).is_some_and(|start| start.hash == known.hash)
        });
        let Some((other, known)) = beginnings.max_by_key(|(other, known)| (known.version.bytes, *other == path)) else {
            return (fresh, None);
        };
        let after = |lines| Reading { lines_before: lines, lines_delivered: lines, ..fresh.clone() };
        if starts[&known.version.bytes].splits_a_line {
            (after(known.lines_before), Some(known.load))
        } else if known.version.bytes == version.bytes {
            (Reading { version, ..known.clone() }, None)
        } else if other == path {
            (Reading { version, hash: fresh.hash.clone(), is_done: false, ..known.clone() }, None)
        } else {
            (after(known.lines_delivered), None)
        }
    }
}
