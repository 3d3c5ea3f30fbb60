//! Reads a file as the lines of its loads, and copies them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use citypro_formats::{FileReader, sidecars_of};
use citypro_runtime::blocking;

use super::catalog::{Catalog, Part, Version};
use super::copies::{CopiedRows, CopyReader, CopyWriter};
use crate::delivery::{Delivery, RowId, row_id};
use crate::feed::judge::{event_times, objection, text_bytes};
use crate::feed::{Feed, KeptRefusal};
use crate::shape::Shaper;

/// A Shapefile changes when any of its files does.
pub fn version_of(path: &str) -> io::Result<Version> {
    let mut version = Version { bytes: 0, modified: SystemTime::UNIX_EPOCH };
    for part in sidecars_of(Path::new(path)).into_iter().chain([path.into()]) {
        let file = fs::metadata(part)?;
        version = Version { bytes: version.bytes + file.len(), modified: version.modified.max(file.modified()?) };
    }
    Ok(version)
}

/// The first so many bytes of a file.
pub struct Start {
    pub hash: String,
    /// The file goes on from here in the middle of a line.
    pub splits_a_line: bool,
}

/// The starts of each of `lengths`, and of `whole`, in one pass.
pub fn starts_of(path: &str, mut lengths: BTreeSet<u64>, whole: u64) -> io::Result<BTreeMap<u64, Start>> {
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
    for &length in lengths.range(..=whole).filter(|length| **length > 0) {
        let unread = length - hasher.count();
        let hash = hasher.update_reader((&file).take(unread))?.finalize().to_string();
        let mut around = [0; 2];
        let is_text = |byte: &u8| !matches!(byte, b'\n' | b'\r' | 0);
        let splits_a_line = file.read_exact_at(&mut around, length - 1).is_ok() && around.iter().all(is_text);
        starts.insert(length, Start { hash, splits_a_line });
    }
    Ok(starts)
}

pub(super) fn id_of_row(load: u64, (line, place): (u64, u64)) -> RowId {
    row_id(&[&[load, line, place].map(u64::to_le_bytes).concat()])
}

/// A file that is a load's, or begins with it.
pub(super) struct FoundFile {
    pub path: String,
    pub version: Version,
    pub last_line: u64,
}

impl Catalog {
    /// Looks at `hint`, and wherever the load, or one that is built on it, was last seen.
    pub(super) async fn find_file(&self, key: u64, hint: Option<&str>) -> Option<FoundFile> {
        let load = self.loads().get(&key)?.clone();
        let holds_it = |own: u64| self.chain(own).any(|(base, _)| base == key);
        let seen = self.readings().iter().filter(|(_, reading)| holds_it(reading.load)).map(|(path, _)| path.as_str());
        let paths = Vec::from_iter(hint.into_iter().chain([load.content.path.as_str()]).chain(seen).map(String::from));
        let check = move |path: String| {
            let (version, bytes) = (version_of(&path).ok()?, load.content.bytes);
            let start = starts_of(&path, BTreeSet::new(), bytes.min(version.bytes)).ok()?.remove(&bytes)?;
            let last_line = if version.bytes == bytes { u64::MAX } else { load.last_line };
            let is_whole = !start.splits_a_line && (load.is_read || version.bytes == bytes);
            (start.hash == load.content.hash && is_whole).then_some(FoundFile { path, version, last_line })
        };
        blocking(move || paths.into_iter().find_map(check)).await
    }

    pub fn note_counts(&mut self, counts: Vec<(u64, (u64, u64))>) {
        for (key, counts) in counts {
            self.edit(key, |load| (load.rows, load.refused) = counts);
        }
    }

    /// The lines of a file that a scan delivers, with all those of its own load.
    pub fn parts_of(&self, key: u64, after_line: u64) -> Vec<Part> {
        let wanted = self.chain(key).take_while(|(own, load)| *own == key || load.lines_before >= after_line);
        wanted.map(|(key, load)| Part { key, id: load.id, after_line: load.lines_before }).collect()
    }
}

pub struct LoadReader {
    feed: Arc<Feed>,
    path: String,
    reader: FileReader,
    /// Last lines first.
    parts: Vec<Part>,
    last_line: u64,
    shaper: Arc<Shaper>,
    /// One for each part. A failure to copy stops no row.
    copies: anyhow::Result<Vec<CopyWriter>>,
    /// For each part, its rows and how many of those were refused.
    counts: Vec<(u64, u64)>,
    position: (u64, u64),
    pub lines_read: u64,
}

impl LoadReader {
    /// Its errors, and those of `next`, are the file's own.
    pub async fn open(
        feed: &Arc<Feed>,
        path: &str,
        parts: Vec<Part>,
        last_line: u64,
        is_copied: bool,
    ) -> anyhow::Result<Self> {
        let (feed, path, shaper) =
            (feed.clone(), path.to_owned(), feed.with_intake(|intake| intake.shaper.clone()).await);
        blocking(move || {
            Ok(Self {
                reader: FileReader::open(Path::new(&path), feed.contract())?,
                copies: parts.iter().filter(|_| is_copied).map(|_| CopyWriter::new(&feed)).collect(),
                counts: vec![(0, 0); parts.len()],
                position: (0, 0),
                lines_read: 0,
                feed,
                path,
                parts,
                last_line,
                shaper,
            })
        })
        .await
    }

    /// The next rows, with the places of those among them that were copied.
    pub async fn next(mut self) -> anyhow::Result<(Option<(Delivery, Vec<usize>)>, Self)> {
        blocking(move || Ok((self.read()?, self))).await
    }

    fn part_of(&self, line: u64) -> usize {
        self.parts.iter().position(|part| part.after_line < line).unwrap_or(0)
    }

    fn read(&mut self) -> anyhow::Result<Option<(Delivery, Vec<usize>)>> {
        let Some(chunk) = self.reader.next().transpose()? else { return Ok(None) };
        chunk.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", self.path));
        let (Some(&top), Some(&bottom)) = (self.parts.first(), self.parts.last()) else { return Ok(None) };
        let first_line = chunk.lines.iter().chain(chunk.refused.iter().map(|refusal| &refusal.line)).min();
        if first_line.is_some_and(|line| *line > self.last_line) {
            return Ok(None);
        }
        let mut delivery = Delivery::from_chunk(self.feed.contract(), &self.path, chunk)
            .after_line(bottom.after_line)
            .until_line(self.last_line);
        delivery.loads.insert(self.path.as_str().into(), top.id);
        self.lines_read = self.lines_read.max(delivery.last_line());
        for (_, refusal) in &delivery.refused {
            let part = self.part_of(refusal.line);
            self.counts[part] = (self.counts[part].0 + 1, self.counts[part].1 + 1);
        }
        let mut positions = Vec::new();
        for tag in &mut delivery.tags {
            self.position = (tag.line, if tag.line == self.position.0 { self.position.1 + 1 } else { 0 });
            let part = self.part_of(tag.line);
            (tag.load, tag.id) = (self.parts[part].id, Some(id_of_row(self.parts[part].id, self.position)));
            self.counts[part].0 += 1;
            positions.push(self.position);
        }
        if !self.copies.as_ref().is_ok_and(|copies| !copies.is_empty()) {
            return Ok(Some((delivery, Vec::new())));
        }
        let (admissible, kept) = self.feed.admissible(&self.shaper, &delivery, &positions)?;
        for part in 0..self.parts.len() {
            let own = Vec::from_iter((0..kept.len()).filter(|row| self.part_of(admissible.positions[*row].0) == part));
            if let Ok(copies) = &mut self.copies
                && let Err(error) = copies[part].write(&admissible.take(&own)?)
            {
                self.copies = Err(error);
            }
        }
        Ok(Some((delivery, kept)))
    }

    /// By the key of each load.
    pub fn counts(&self) -> Vec<(u64, (u64, u64))> {
        self.parts.iter().map(|part| part.key).zip(self.counts.iter().copied()).collect()
    }

    /// If it fails, the loads have no copies, not even earlier ones.
    pub async fn keep_copies(self, read_at: i64) -> anyhow::Result<()> {
        let Self { feed, parts, copies, .. } = self;
        if copies.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(());
        }
        let own = feed.clone();
        feed.with_intake(move |_| {
            let kept = copies
                .and_then(|copies| parts.iter().zip(copies).try_for_each(|(part, copy)| copy.keep(part.id, read_at)));
            kept.inspect_err(|_| parts.iter().for_each(|part| _ = own.discard_copy(part.id)))
        })
        .await
    }
}

impl Feed {
    /// The rows that the feed would take if it knew none of their keys, and where each was in the delivery.
    fn admissible(
        &self,
        shaper: &Shaper,
        delivery: &Delivery,
        positions: &[(u64, u64)],
    ) -> anyhow::Result<(CopiedRows, Vec<usize>)> {
        let (shaped, contract, clock) = (shaper.apply(&delivery.rows, |_| false)?, self.running(), self.clock.read());
        let rows = event_times(&shaped.rows, &contract).iter().zip(text_bytes(&shaped.rows)).enumerate();
        let passing =
            rows.filter(|(_, (time, bytes))| objection(&contract, clock.now, clock.latest, *time, *bytes).is_none());
        let passing = Vec::from_iter(passing.map(|(row, _)| row));
        let positions = shaped.kept.iter().map(|row| positions[*row]).collect();
        let kept = passing.iter().map(|row| shaped.kept[*row]).collect();
        Ok((CopiedRows { rows: shaped.rows, positions }.take(&passing)?, kept))
    }

    /// Gives resent rows to the load that they were refused from, and adds them to its copy.
    pub(in crate::feed) async fn return_to_load(
        self: &Arc<Self>,
        mut delivery: Delivery,
        &KeptRefusal { load, received_at, .. }: &KeptRefusal,
    ) -> anyhow::Result<Delivery> {
        delivery.tags.iter_mut().for_each(|tag| tag.load = load);
        let inputs = delivery.tags.iter().map(|tag| &tag.input).chain(delivery.refused.iter().map(|(input, _)| input));
        delivery.loads = inputs.map(|input| (input.clone(), load)).collect();
        if delivery.tags.is_empty() || !self.has_copy(load) {
            return Ok(delivery);
        }
        let feed = self.clone();
        self.with_intake(move |intake| {
            let (mut earlier, mut copy) = (CopyReader::open(&feed, load)?, CopyWriter::new(&feed)?);
            while let Some(rows) = earlier.read()? {
                copy.write(&rows)?;
            }
            let positions = Vec::from_iter(delivery.tags.iter().zip(0..).map(|(tag, place)| (tag.line, place)));
            copy.write(&feed.admissible(&intake.shaper, &delivery, &positions)?.0)?;
            copy.keep(load, received_at.timestamp_micros()).map(|()| delivery)
        })
        .await
    }
}
