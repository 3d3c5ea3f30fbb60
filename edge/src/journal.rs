//! The edge's own log of what it was asked and what it gave, which the agency can read without trusting the core.
//!
//! It is JSON Lines. Each entry holds the hash of the line before, so an edit or a removal shows. It holds no rows, and
//! an erasure takes its subject out of the questions that it quotes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use citypro_model::time::{self, instant};
use citypro_runtime::file_formats;
use citypro_runtime::folder::write_private;
use serde::{Deserialize, Serialize};

/// They are the agency's check on the core, which orders erasures. So is who asked each question.
const NEVER_REDACTED: [&str; 7] =
    ["send", "erase", "resend refused rows", "narrow contract", "accept contract", "run rule", "decline rule"];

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
            let mut file = self.lock()?;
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

    fn lock(&self) -> io::Result<File> {
        loop {
            let file = File::options().create(true).read(true).append(true).open(&self.path)?;
            file.lock()?;
            // A redaction may have put another file in its place meanwhile.
            if file.metadata()?.ino() == fs::metadata(&self.path)?.ino() {
                return Ok(file);
            }
        }
    }

    /// Gives how many entries it changed. The chain is joined up again only where it was whole, so an edit still shows.
    pub(crate) fn redact(&self, redacted: impl Fn(&str) -> String) -> anyhow::Result<usize> {
        let (mut file, mut old) = (self.lock()?, Vec::new());
        file.read_to_end(&mut old)?;
        let (mut new, mut changed) = (Vec::new(), 0);
        let (mut old_hash, mut new_hash) = (blake3::hash(&[]), blake3::hash(&[]));
        for line in old.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let mut rewritten = line.to_vec();
            if let Ok(entry) = serde_json::from_slice::<JournalEntry>(line) {
                let detail = match entry.detail.strip_prefix("by \"").and_then(|rest| rest.split_once('"')) {
                    _ if NEVER_REDACTED.contains(&entry.action.as_str()) => entry.detail.clone(),
                    Some((who, rest)) => format!("by \"{who}\"{}", redacted(rest)),
                    None => redacted(&entry.detail),
                };
                let previous =
                    if entry.previous == old_hash.to_string() { new_hash.to_string() } else { entry.previous.clone() };
                changed += usize::from(detail != entry.detail);
                if (&detail, &previous) != (&entry.detail, &entry.previous) {
                    rewritten =
                        format!("{}\n", serde_json::to_string(&JournalEntry { detail, previous, ..entry })?).into();
                }
            }
            (old_hash, new_hash) = (blake3::hash(line), blake3::hash(&rewritten));
            new.extend(rewritten);
        }
        if changed > 0 {
            write_private(&self.path, &new).with_context(|| self.path.display().to_string())?;
        }
        Ok(changed)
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
