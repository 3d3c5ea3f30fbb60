//! What each load held, as the contract let it out: `loads/ID.v1.rows` in the feed's folder.
//!
//! A copy is written whole or not at all, and can be made again from its file. It is a run of frames, each a length of 4
//! bytes, a checksum of 8, and a batch of rows under the cache's cipher. A row has its line, and its place on that line.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;
use citypro_broker::rows;
use citypro_crypto::cipher::Cipher;
use citypro_runtime::blocking;
use tempfile::NamedTempFile;

use super::catalog::Catalog;
use crate::feed::Feed;
use crate::feed::intake::RESERVE_BYTES;
use crate::shape::take_rows;

const FOLDER: &str = "loads";
const SUFFIX: &str = ".v1.rows";
const POSITION_COLUMNS: [&str; 2] = ["_line", "_place"];
/// Copies leave this much of the disk to the cache.
const FREE_BYTES: u64 = 4 * RESERVE_BYTES;

pub struct CopiedRows {
    pub rows: RecordBatch,
    /// Each row's line, and its place among the rows of that line.
    pub positions: Vec<(u64, u64)>,
}

impl CopiedRows {
    pub fn take(&self, kept: &[usize]) -> anyhow::Result<Self> {
        let positions = kept.iter().map(|row| self.positions[*row]).collect();
        Ok(Self { rows: take_rows(&self.rows, kept)?, positions })
    }
}

pub struct CopyWriter {
    feed: Arc<Feed>,
    file: NamedTempFile,
}

impl CopyWriter {
    pub fn new(feed: &Arc<Feed>) -> anyhow::Result<Self> {
        Ok(Self { feed: feed.clone(), file: NamedTempFile::new_in(feed.scratch_folder())? })
    }

    pub fn write(&mut self, CopiedRows { rows, positions }: &CopiedRows) -> anyhow::Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let (lines, places): (Vec<_>, Vec<_>) = positions.iter().copied().unzip();
        let added = [lines, places].map(|numbers| Arc::new(UInt64Array::from(numbers)) as ArrayRef);
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).chain(POSITION_COLUMNS);
        let columns = names.zip(rows.columns().iter().cloned().chain(added)).map(|(name, column)| (name, column, true));
        let frame = self.feed.cipher.encrypt(&rows::encode(&RecordBatch::try_from_iter_with_nullable(columns)?)?)?;
        if self.feed.free_bytes() < frame.len() as u64 + RESERVE_BYTES {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        let head = [&u32::try_from(frame.len())?.to_le_bytes()[..], &checksum(&frame)].concat();
        Ok(self.file.write_all(&head).and_then(|()| self.file.write_all(&frame))?)
    }

    /// It expires as if it had been written at `read_at`. The feed's intake must be held.
    pub fn keep(self, id: u64, read_at: i64) -> anyhow::Result<()> {
        let age = Duration::from_micros(self.feed.now().saturating_sub(read_at).max(0).cast_unsigned());
        self.file.as_file().set_modified(SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH))?;
        self.file.as_file().sync_all()?;
        fs::create_dir_all(self.feed.folder.join(FOLDER))?;
        Ok(self.file.persist(self.feed.copy_path(id)).map(drop)?)
    }
}

fn checksum(frame: &[u8]) -> [u8; 8] {
    let hash = blake3::hash(frame);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Gives rows in the schema that they were written in. A damaged copy is removed, to be made again from its file.
pub struct CopyReader {
    path: PathBuf,
    file: BufReader<File>,
    cipher: Cipher,
}

impl CopyReader {
    pub fn open(feed: &Feed, id: u64) -> anyhow::Result<Self> {
        let path = feed.copy_path(id);
        let file = BufReader::new(File::open(&path).with_context(|| path.display().to_string())?);
        Ok(Self { path, file, cipher: feed.cipher })
    }

    pub fn read(&mut self) -> anyhow::Result<Option<CopiedRows>> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut head = Vec::new();
        self.file.by_ref().take(12).read_to_end(&mut head)?;
        let (length, sum) =
            head.split_first_chunk().map_or((0, &[][..]), |(length, sum)| (u32::from_le_bytes(*length), sum));
        let mut frame = Vec::new();
        self.file.by_ref().take(length.into()).read_to_end(&mut frame)?;
        let rows = self.decode(&frame, sum).inspect_err(|_| _ = fs::remove_file(&self.path));
        rows.map(Some).with_context(|| format!("{} is damaged", self.path.display()))
    }

    pub async fn next(mut self) -> anyhow::Result<Option<(CopiedRows, Self)>> {
        blocking(move || Ok(self.read()?.map(|rows| (rows, self)))).await
    }

    fn decode(&self, frame: &[u8], sum: &[u8]) -> anyhow::Result<CopiedRows> {
        ensure!(checksum(frame) == sum, "a checksum is wrong");
        let rows = rows::decode(&self.cipher.decrypt(frame).context("it cannot be decrypted")?)?;
        let (values, positions) = rows.columns().split_last_chunk::<2>().context("it lacks its lines")?;
        let [lines, places] = positions.each_ref().map(|numbers| numbers.as_primitive::<UInt64Type>().values());
        let positions = lines.iter().copied().zip(places.iter().copied()).collect();
        Ok(CopiedRows { rows: rows.project(&Vec::from_iter(0..values.len()))?, positions })
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

pub fn discard_all(feed_folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(feed_folder.join(FOLDER)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

impl Feed {
    /// With no key, no row stands for another's, so a load is taken back by its id alone.
    pub fn keeps_copies(&self) -> bool {
        !self.provided.key.is_empty() && !self.is_trial
    }

    fn copy_path(&self, id: u64) -> PathBuf {
        self.folder.join(FOLDER).join(format!("{id:016x}{SUFFIX}"))
    }

    pub(super) fn has_copy(&self, id: u64) -> bool {
        self.copy_path(id).exists()
    }

    pub(super) fn link_copy(&self, from: u64, to: u64) -> io::Result<()> {
        self.discard_copy(to)?;
        fs::hard_link(self.copy_path(from), self.copy_path(to))
            .or_else(|_| fs::copy(self.copy_path(from), self.copy_path(to)).map(drop))
    }

    pub(super) fn discard_copy(&self, id: u64) -> io::Result<()> {
        remove(&self.copy_path(id))
    }

    /// Drops the copies of earlier readings, and of loads that have been forgotten.
    pub(super) fn discard_stray_copies(&self, catalog: &Catalog) -> io::Result<()> {
        let ids = catalog.loads().values().flat_map(|load| load.retiring.iter().chain([&load.id]));
        let wanted = HashSet::<PathBuf>::from_iter(ids.map(|id| self.copy_path(*id)));
        let paths = fs::read_dir(self.folder.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| !wanted.contains(path)).try_for_each(|path| remove(&path))
    }

    fn free_bytes(&self) -> u64 {
        self.clock.machine().free_bytes(&self.folder)
    }

    /// Drops the copies that are past the feed's retention. Unless they `are_in_use`, also those that are past its
    /// `key_horizon`, and the oldest of those that take more room than the cache may.
    pub async fn tidy_copies(self: &Arc<Self>, are_in_use: bool) -> anyhow::Result<()> {
        let feed = self.clone();
        blocking(move || {
            let entries = fs::read_dir(feed.folder.join(FOLDER)).into_iter().flatten().flatten();
            let described = |entry: fs::DirEntry| {
                let file = entry.metadata().ok()?;
                Some((file.modified().ok()?.elapsed().unwrap_or_default(), file.len(), entry.path()))
            };
            let (mut copies, contract) = (Vec::from_iter(entries.filter_map(described)), feed.running());
            if copies.is_empty() {
                return Ok(());
            }
            copies.sort();
            let all: u64 = copies.iter().map(|(_, bytes, _)| bytes).sum();
            let room = feed.settings.cache_bytes.min(feed.free_bytes().saturating_add(all).saturating_sub(FREE_BYTES));
            let mut held = 0;
            for (age, bytes, path) in copies {
                held += bytes;
                let is_spare = !are_in_use && (held > room || age > contract.key_horizon().0);
                if is_spare || contract.retention.is_some_and(|retention| age > retention.0) {
                    remove(&path).with_context(|| path.display().to_string())?;
                }
            }
            Ok(())
        })
        .await
    }
}
