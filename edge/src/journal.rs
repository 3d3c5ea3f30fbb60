//! The edge's own log of what it was asked and what it gave, which the agency can read without trusting the core.
//!
//! It is JSON Lines. Each entry holds the hash of the line before, so an edit or a removal shows. It holds no rows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use citypro_broker::file_formats;
use citypro_model::time::{self, instant};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub at: DateTime<Utc>,
    pub action: String,
    pub subject: String,
    pub detail: String,
    previous: String,
}

#[derive(Debug, Clone)]
pub struct Journal {
    path: PathBuf,
}

impl Journal {
    pub fn in_folder(edge_folder: &Path) -> Self {
        Self { path: edge_folder.join("log.v1.jsonl") }
    }

    /// Returns once it is synced. Another process may be writing too.
    pub fn record(&self, action: &str, subject: &str, detail: &str) -> anyhow::Result<()> {
        self.check_format()?;
        let append = || {
            let mut file = File::options().create(true).read(true).append(true).open(&self.path)?;
            file.lock()?;
            let previous = blake3::hash(&last_line(&file)?).to_string();
            let entry = JournalEntry {
                at: instant(time::now()),
                action: action.into(),
                subject: subject.into(),
                detail: detail.into(),
                previous,
            };
            file.write_all(format!("{}\n", serde_json::to_string(&entry)?).as_bytes())?;
            file.sync_data()
        };
        append().with_context(|| self.path.display().to_string())
    }

    /// Fails at the first line that does not follow from the one before.
    pub fn read(&self) -> anyhow::Result<Vec<JournalEntry>> {
        self.check_format()?;
        let text = match fs::read(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            text => text.with_context(|| self.path.display().to_string())?,
        };
        let (mut entries, mut previous) = (Vec::new(), &[][..]);
        for line in text.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let entry = serde_json::from_slice::<JournalEntry>(line)
                .ok()
                .filter(|entry| entry.previous == blake3::hash(previous).to_string());
            ensure!(
                entry.is_some(),
                "{}, line {}: it, or the line before, has been changed or removed",
                self.path.display(),
                entries.len() + 1
            );
            entries.extend(entry);
            previous = line;
        }
        Ok(entries)
    }

    /// Commands use it without opening the edge.
    fn check_format(&self) -> anyhow::Result<()> {
        Ok(self.path.parent().map_or(Ok(()), file_formats::check)?)
    }
}

/// With its line end. What a crash left after it was never recorded, and is cut off.
fn last_line(file: &File) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    let mut span = 4096;
    loop {
        let start = length.saturating_sub(span);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let mut ends = tail.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n').map(|(place, _)| place + 1);
        match (ends.next(), ends.next()) {
            (_, None) if start > 0 => span *= 8,
            (end, begin) => {
                file.set_len(start + end.unwrap_or(0) as u64)?;
                return Ok(tail[begin.unwrap_or(0)..end.unwrap_or(0)].to_vec());
            }
        }
    }
}
