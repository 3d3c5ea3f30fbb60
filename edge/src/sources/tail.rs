//! A text file that grows, and is rotated by renaming or by copying and truncating.
//!
//! A file is known by its first bytes, so its rest is found under its new name, even if the edge was away at the time.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use async_trait::async_trait;
use citypro_formats::StreamReader;
use citypro_model::source;
use citypro_runtime::blocking;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::delivery::Delivery;
use crate::feed::{Feed, Problem};

const POSITION: &str = "tail";
const POLL: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 256 << 10;
const HEAD_BYTES: usize = 16 << 10;

pub struct Tail {
    path: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Position {
    head_bytes: usize,
    head_hash: String,
    lines_delivered: u64,
    modified: SystemTime,
    is_finished: bool,
}

impl Position {
    fn is_in(&self, file: &File) -> bool {
        let mut head = vec![0; self.head_bytes];
        file.read_exact_at(&mut head, 0).is_ok() && blake3::hash(&head).to_string() == self.head_hash
    }
}

impl Tail {
    pub fn open(settings: &source::Tail, folder: &Path) -> Self {
        Self { path: folder.join(settings.path.to_string_lossy().replace('\\', "/")) }
    }

    /// Earlier files of this name, such as `calls.csv.1` and `calls-20250301.csv`, oldest first.
    fn rotated(&self) -> io::Result<Vec<(SystemTime, File)>> {
        let [name, stem] =
            [self.path.file_name(), self.path.file_stem()].map(|part| part.unwrap_or_default().to_string_lossy());
        let is_numbered = |other: &str, start: &str| {
            let rest = other.strip_prefix(start).and_then(|rest| rest.strip_prefix(['.', '-']));
            rest.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()) || rest == "old")
        };
        let mut files = Vec::new();
        for entry in fs::read_dir(std::path::absolute(&self.path)?.parent().unwrap_or(Path::new("/")))? {
            let entry = entry?;
            let other = entry.file_name().to_string_lossy().into_owned();
            let is_packed = [".gz", ".xz", ".zst", ".bz2", ".zip"].iter().any(|suffix| other.ends_with(suffix));
            if (is_numbered(&other, &name) || is_numbered(&other, &stem)) && !is_packed {
                files.push((entry.metadata()?.modified()?, File::open(entry.path())?));
            }
        }
        files.sort_by_key(|(modified, _)| *modified);
        Ok(files)
    }

    /// The file to read next, and the last of its lines that has been delivered.
    fn next_file(&self, feed: &Feed, position: Option<Position>) -> io::Result<(File, u64)> {
        let live = File::open(&self.path);
        let Some(position) = position else { return Ok((live?, 0)) };
        let mut later = Vec::new();
        for (modified, file) in self.rotated()?.into_iter().filter(|(modified, _)| *modified >= position.modified) {
            match position.is_in(&file) {
                true if position.is_finished => {}
                true if live.as_ref().is_ok_and(|live| position.is_in(live)) => {}
                true => return Ok((file, position.lines_delivered)),
                false if modified > position.modified && file.metadata()?.len() > 0 => later.push(file),
                false => {}
            }
        }
        let live = live?;
        if !position.is_finished {
            if position.is_in(&live) {
                return Ok((live, position.lines_delivered));
            }
            let problem = "Its file was replaced, and the old one is gone, so that one's last rows may be missing.";
            feed.set_problem(Problem::InputSkipped, Some(problem.into()));
        }
        Ok((later.into_iter().next().unwrap_or(live), 0))
    }

    /// A writer keeps to a renamed file until it is told to reopen, which shows when the new one has content.
    fn has_moved_on_from(&self, file: &File) -> io::Result<bool> {
        let old = file.metadata()?;
        Ok(fs::metadata(&self.path)
            .is_ok_and(|live| (live.dev(), live.ino()) != (old.dev(), old.ino()) && live.len() > 0))
    }

    /// Returns when the file has been finished, or truncated.
    async fn follow(&self, feed: &Arc<Feed>, file: File, lines_delivered: u64) -> anyhow::Result<()> {
        let (file, input) = (Arc::new(file), self.path.display().to_string());
        let mut reader = StreamReader::new(feed.contract(), feed.previous_time())?;
        let (mut head, mut offset, mut lines_delivered) = (Vec::new(), 0, lines_delivered);
        loop {
            let (started, is_left_behind) = (feed.now(), self.has_moved_on_from(&file)?);
            let (reading, mut bytes) = (file.clone(), vec![0; READ_BYTES]);
            let bytes =
                blocking(move || reading.read_at(&mut bytes, offset).map(|length| bytes[..length].to_vec())).await?;
            let mut position = Position {
                head_bytes: head.len(),
                head_hash: blake3::hash(&head).to_string(),
                lines_delivered,
                modified: file.metadata()?.modified()?,
                is_finished: bytes.is_empty() && is_left_behind,
            };
            if file.metadata()?.len() < offset || !position.is_in(&file) {
                return Ok(());
            }
            if bytes.is_empty() && !is_left_behind {
                feed.caught_up(started).await?;
                tokio::time::sleep(POLL).await;
                continue;
            }
            offset += bytes.len() as u64;
            head.extend(bytes.iter().take(HEAD_BYTES - head.len()));
            let chunk;
            (chunk, reader) =
                blocking(move || (if bytes.is_empty() { reader.cut_off() } else { reader.push(&bytes) }, reader)).await;
            let delivery = Delivery::from_chunk(feed.contract(), &input, chunk?).after_line(lines_delivered);
            lines_delivered = lines_delivered.max(delivery.last_line());
            position = Position {
                head_bytes: head.len(),
                head_hash: blake3::hash(&head).to_string(),
                lines_delivered,
                ..position
            };
            if delivery.received() > 0 || (position.is_finished && !head.is_empty()) {
                feed.deliver(delivery.at(POSITION, &position)?).await;
            }
            if position.is_finished {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Source for Tail {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let name = || self.path.display().to_string();
        loop {
            let (file, lines_delivered) = self.next_file(feed, feed.position(POSITION).await?).with_context(name)?;
            self.follow(feed, file, lines_delivered).await.with_context(name)?;
        }
    }
}
