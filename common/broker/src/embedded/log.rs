//! One topic's log: a folder of segments, each named `FIRST_OFFSET.v1.log` and holding records end to end.
//!
//! - `append` returns only once the record is synced, and readers see only what is synced.
//! - The files are the whole truth: there is no index or ledger to disagree with them.
//! - A damaged record is passed over, and costs nothing but itself.
//! - An offset is not used twice. After a broken tail the log goes on in a new segment, past every offset that the
//!   tail could have held, since a consumer may have taken those records before they were damaged.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use citypro_crypto::cipher::Cipher;
use citypro_runtime::{FolderError, blocking, file_formats};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

use super::append_times::AppendTimes;
use super::record::{self, Record};
use crate::{BrokerError, Message, Subscription};

const SUFFIX: &str = ".v1.log";

#[derive(Debug)]
pub struct Log {
    folder: PathBuf,
    segment_bytes: u64,
    cipher: Cipher,
    /// Held across a sync, so readers never take it.
    writer: Mutex<Writer>,
    extent: watch::Sender<Extent>,
    append_times: Mutex<AppendTimes>,
}

#[derive(Debug)]
struct Writer {
    file: File,
    base: u64,
    length: u64,
    next_offset: u64,
    /// When the segment got its first record, or earlier.
    open_since: Option<SystemTime>,
}

/// What is synced.
#[derive(Debug)]
struct Extent {
    /// Each segment's length, by its first offset.
    segments: BTreeMap<u64, u64>,
    end: u64,
}

impl Log {
    pub fn open(folder: &Path, segment_bytes: u64) -> Result<Self, BrokerError> {
        let mut segments = list_segments(folder)?;
        let base = segments.last_key_value().map_or(0, |(base, _)| *base);
        let writer = recover(folder, base).map_err(FolderError::at(segment_path(folder, base)))?;
        segments.insert(writer.base, writer.length);
        let extent = watch::Sender::new(Extent { segments, end: writer.next_offset });
        Ok(Self {
            folder: folder.into(),
            segment_bytes,
            cipher: Cipher::default(),
            writer: Mutex::new(writer),
            extent,
            append_times: Mutex::default(),
        })
    }

    pub(super) fn encrypted(self, cipher: Cipher) -> Self {
        Self { cipher, ..self }
    }

    /// Gives the record's offset. It blocks until the disk has synced.
    pub fn append(&self, payload: &[u8]) -> Result<u64, BrokerError> {
        let mut writer = self.writer();
        let offset = writer.next_offset;
        if writer.length >= self.segment_bytes {
            self.roll(&mut writer, offset)?;
        }
        let record = record::encode(offset, &self.cipher.encrypt(payload).map_err(FolderError::at(&self.folder))?);
        writer.open_since.get_or_insert_with(SystemTime::now);
        if let Err(cause) = writer.file.write_all_at(&record, writer.length).and_then(|()| writer.file.sync_data()) {
            // If this fails too, the next append writes over the remains.
            writer.file.set_len(writer.length).ok();
            return Err(FolderError::at(segment_path(&self.folder, writer.base))(cause).into());
        }
        writer.length += record.len() as u64;
        writer.next_offset += 1;
        self.append_times().note(offset);
        self.announce(&writer);
        Ok(offset)
    }

    /// The offset that the next record will take.
    pub fn end(&self) -> u64 {
        self.extent.borrow().end
    }

    /// Waits until the log has gone past `offset`.
    pub async fn wait_for_offset(&self, offset: u64) {
        self.extent.subscribe().wait_for(|extent| extent.end > offset).await.ok();
    }

    pub fn bytes(&self) -> u64 {
        self.extent.borrow().segments.values().sum()
    }

    /// Keeps offsets below `offset` out of use, for an owner who knows of records that the files have lost.
    pub fn skip_to(&self, offset: u64) -> Result<(), BrokerError> {
        let mut writer = self.writer();
        if writer.next_offset >= offset { Ok(()) } else { self.roll(&mut writer, offset) }
    }

    /// Ends the last segment early, so that it can be released.
    pub fn seal(&self) -> Result<(), BrokerError> {
        let mut writer = self.writer();
        let base = writer.next_offset;
        if writer.length == 0 { Ok(()) } else { self.roll(&mut writer, base) }
    }

    pub fn seal_if_open_for(&self, span: Duration) -> Result<(), BrokerError> {
        let has_been_open =
            self.writer().open_since.is_some_and(|since| since.elapsed().is_ok_and(|open| open >= span));
        if has_been_open { self.seal() } else { Ok(()) }
    }

    /// Removes the segments that lie wholly before `offset`.
    pub fn release(&self, offset: u64) -> Result<(), BrokerError> {
        let mut writer = self.writer();
        if writer.length >= self.segment_bytes {
            // Otherwise one large record could hold its space until the next append, which may be waiting for it.
            let base = writer.next_offset;
            self.roll(&mut writer, base)?;
        }
        drop(writer);
        self.remove_while(|_, next_base| next_base <= offset)
    }

    /// Removes the segments last written more than `retention` ago. A segment is kept open for a tenth of that, so no
    /// record outlives it by more, however quiet the log.
    pub fn expire(&self, retention: Duration) -> Result<(), BrokerError> {
        self.expire_before(retention, u64::MAX)
    }

    /// As `expire`, but only the segments that lie wholly before `offset`.
    pub fn expire_before(&self, retention: Duration, offset: u64) -> Result<(), BrokerError> {
        self.seal_if_open_for(retention / 10)?;
        self.remove_while(|path, next_base| next_base <= offset && is_older_than(path, retention))
    }

    /// The first offset of the newest segments that were written within `span`, and together fit in `bytes`.
    pub fn start_of_recent(&self, span: Duration, bytes: u64) -> u64 {
        let (segments, mut start, mut held) = (self.extent.borrow().segments.clone(), self.end(), 0);
        for (base, length) in segments.into_iter().rev() {
            held += length;
            if held > bytes || is_older_than(&segment_path(&self.folder, base), span) {
                break;
            }
            start = base;
        }
        start
    }

    pub fn reader(self: &Arc<Self>, offset: u64) -> LogReader {
        LogReader { log: self.clone(), offset, base: 0, position: 0 }
    }

    /// The last segment always stays, since its name carries the offsets forward.
    fn remove_while(&self, is_spent: impl Fn(&Path, u64) -> bool) -> Result<(), BrokerError> {
        let bases: Vec<u64> = self.extent.borrow().segments.keys().copied().collect();
        for pair in bases.windows(2) {
            let path = segment_path(&self.folder, pair[0]);
            if !is_spent(&path, pair[1]) {
                break;
            }
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    return Err(FolderError::at(path)(cause).into());
                }
                _ => self.extent.send_modify(|extent| _ = extent.segments.remove(&pair[0])),
            }
        }
        Ok(())
    }

    fn roll(&self, writer: &mut Writer, base: u64) -> Result<(), BrokerError> {
        *writer = open_segment(&self.folder, base).map_err(FolderError::at(&self.folder))?;
        self.announce(writer);
        Ok(())
    }

    fn announce(&self, writer: &Writer) {
        self.extent.send_modify(|extent| {
            extent.segments.insert(writer.base, writer.length);
            extent.end = writer.next_offset;
        });
    }

    fn messages(&self, records: Vec<Record>) -> Vec<Message> {
        let times = self.append_times();
        let message = |Record { offset, payload }| Message { offset, payload, published_at: times.of(offset) };
        records.into_iter().map(message).collect()
    }

    fn append_times(&self) -> MutexGuard<'_, AppendTimes> {
        self.append_times.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn segment_path(folder: &Path, base: u64) -> PathBuf {
    folder.join(format!("{base:020}{SUFFIX}"))
}

fn list_segments(folder: &Path) -> Result<BTreeMap<u64, u64>, BrokerError> {
    fs::create_dir_all(folder).map_err(FolderError::at(folder))?;
    file_formats::check(folder)?;
    let mut segments = BTreeMap::new();
    for entry in fs::read_dir(folder).map_err(FolderError::at(folder))? {
        let path = entry.map_err(FolderError::at(folder))?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(base) = name.strip_suffix(SUFFIX).and_then(|base| base.parse().ok()) {
            segments.insert(base, fs::metadata(&path).map_err(FolderError::at(&path))?.len());
        }
    }
    Ok(segments)
}

fn open_segment(folder: &Path, base: u64) -> io::Result<Writer> {
    let file = File::options().write(true).create(true).truncate(false).open(segment_path(folder, base))?;
    // A record that was written but not synced before a crash is about to become readable.
    file.sync_data()?;
    for entry_holder in folder.ancestors().take(2) {
        File::open(entry_holder)?.sync_all()?;
    }
    let found = file.metadata()?;
    let open_since = (found.len() > 0).then(|| found.created().unwrap_or(SystemTime::UNIX_EPOCH));
    Ok(Writer { length: found.len(), file, base, next_offset: base, open_since })
}

fn recover(folder: &Path, base: u64) -> io::Result<Writer> {
    let writer = open_segment(folder, base)?;
    let path = segment_path(folder, base);
    let scan = record::scan(&fs::read(&path)?.into());
    let next_offset = scan.records.last().map_or(base, |record| record.offset + 1);
    if scan.broken_tail == 0 {
        return Ok(Writer { next_offset, ..writer });
    }
    tracing::warn!("{}: the last {} bytes are torn or damaged, and were passed over", path.display(), scan.broken_tail);
    open_segment(folder, next_offset + scan.broken_tail.div_ceil(record::HEADER_BYTES) as u64)
}

fn is_older_than(path: &Path, span: Duration) -> bool {
    let age = || fs::metadata(path).ok()?.modified().ok()?.elapsed().ok();
    age().is_some_and(|age| age > span)
}

#[derive(Debug)]
pub struct LogReader {
    log: Arc<Log>,
    offset: u64,
    /// The segment being read, and how many of its bytes have been.
    base: u64,
    position: u64,
}

impl LogReader {
    /// The next records, up to a segment's worth. None means that the reader is at the head.
    pub fn read(&mut self) -> Result<Vec<Message>, BrokerError> {
        while let Some(length) = self.find_unread() {
            let path = segment_path(&self.log.folder, self.base);
            let mut bytes = vec![0; (length - self.position) as usize];
            match File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, self.position)) {
                // Released or expired since it was listed.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => bytes.clear(),
                other => other.map_err(FolderError::at(&path))?,
            }
            self.position = length;
            let mut messages = self.log.messages(record::scan(&Bytes::from(bytes)).records);
            messages.retain(|message| message.offset >= self.offset);
            if self.log.cipher.is_on() {
                // One that does not decrypt has been tampered with, and is passed over like any other damage.
                messages.retain_mut(|message| {
                    self.log.cipher.decrypt(&message.payload).map(|plain| message.payload = plain.into()).is_some()
                });
            }
            if let Some(last) = messages.last() {
                self.offset = last.offset + 1;
                return Ok(messages);
            }
        }
        Ok(Vec::new())
    }

    /// Like `read`, but at the head it waits for a record.
    pub async fn read_or_wait(mut self) -> Result<(Vec<Message>, Self), BrokerError> {
        let mut extent = self.log.extent.subscribe();
        loop {
            let messages;
            (messages, self) = blocking(move || self.read().map(|messages| (messages, self))).await?;
            if !messages.is_empty() {
                return Ok((messages, self));
            }
            // The reader keeps the log, and so the sender, alive.
            extent.changed().await.ok();
        }
    }

    pub fn follow(self) -> Subscription {
        let runs = stream::try_unfold(self, async |reader| reader.read_or_wait().await.map(Some));
        runs.map_ok(|messages| stream::iter(messages).map(Ok)).try_flatten().boxed()
    }

    /// Moves to the first segment with unread bytes that may hold `offset` or later, and gives its length.
    fn find_unread(&mut self) -> Option<u64> {
        let extent = self.log.extent.borrow();
        let holder = extent.segments.range(..=self.offset).next_back().map_or(0, |(base, _)| *base);
        let mut candidates = extent.segments.range(holder.max(self.base)..);
        let (&base, &length) =
            candidates.find(|&(&base, &length)| length > if base == self.base { self.position } else { 0 })?;
        if base != self.base {
            (self.base, self.position) = (base, 0);
        }
        Some(length)
    }
}
