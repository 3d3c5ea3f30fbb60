//! Refused rows, kept at the edge as JSON Lines so that the agency can read them while it runs.
//!
//! There are two files. When the newer is full it replaces the older, so the oldest refusals go first. A refused row has
//! had nothing hidden, so each line of a feed with private fields is sealed, and written in base 64.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use chrono::{DateTime, Utc};
use citypro_crypto::cipher::Cipher;
use citypro_formats::limits::MAX_RAW_BYTES;
use citypro_formats::{CUT_SHORT, NOT_TEXT, Refusal, SHIFTED};
use citypro_model::Contract;
use citypro_model::contract::{Calendar, Field, FieldType};
use citypro_model::time::instant;
use serde::{Deserialize, Serialize};

use crate::delivery::Delivery;
use crate::privacy::PseudonymKeys;
use crate::settings::FeedSettings;

const FILE_BYTES: u64 = 8 << 20;
const FILES: [&str; 2] = ["refused.older.v2.jsonl", "refused.v2.jsonl"];
/// Their lines were sealed only under a `cache_key`.
const FIRST_FORMAT_FILES: [&str; 2] = ["refused.older.v1.jsonl", "refused.v1.jsonl"];

/// Stands for the header of a row that is kept under its contract's names and types, not its provider's.
pub const AS_READ: &str = "(as read)";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptRefusal {
    pub received_at: DateTime<Utc>,
    pub input: String,
    pub line: u64,
    pub field: Option<String>,
    pub reason: String,
    /// The header line of a table's row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    pub row: String,
    /// In base 64, where `row` is not exactly what came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<String>,
    /// The id of the load that it was read from, or 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load: u64,
    /// It came while the feed's rows stayed at the agency.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_withheld: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A feed's kept refusals, oldest first. `edge_folder` may be in use.
pub fn kept_refusals(edge_folder: &Path, feed: &FeedSettings, cipher: Cipher) -> anyhow::Result<Vec<KeptRefusal>> {
    let folder = super::folder(edge_folder, &feed.contract.feed);
    citypro_runtime::file_formats::check(&folder)?;
    RefusedRows::new(folder, &feed.contract, &feed.keys, cipher).list()
}

/// Changes whenever the kept rows do.
pub type Fingerprint = Vec<Option<(u64, SystemTime)>>;

pub struct RefusedRows {
    folder: PathBuf,
    seal: Cipher,
    /// All that a line may have been sealed under.
    ciphers: Vec<Cipher>,
}

impl RefusedRows {
    pub fn new(folder: PathBuf, contract: &Contract, keys: &PseudonymKeys, cache: Cipher) -> Self {
        let ciphers = if cache.is_on() { vec![cache] } else { keys.ciphers(contract) };
        let must_seal = cache.is_on() || contract.fields.iter().any(Field::is_private);
        Self { folder, seal: ciphers.first().copied().filter(|_| must_seal).unwrap_or_default(), ciphers }
    }

    /// Rewrites what is of the first format, or was kept before the feed had a private field.
    pub fn bring_up_to_date(&self) -> anyhow::Result<()> {
        let is_of_first_format = FIRST_FORMAT_FILES.iter().any(|name| self.folder.join(name).exists());
        let is_unsealed = self.seal.is_on() && self.lines()?.iter().any(|line| line.starts_with(b"{"));
        if is_of_first_format || is_unsealed { self.retain(|_| true) } else { Ok(()) }
    }

    pub fn keep(
        &self,
        refused: &[(Arc<str>, Refusal)],
        now: i64,
        loads: &BTreeMap<Arc<str>, u64>,
        was_withheld: bool,
    ) -> anyhow::Result<()> {
        let mut lines = Vec::new();
        for (input, Refusal { line, field, reason, raw, undecoded, header }) in refused.iter().cloned() {
            let kept = KeptRefusal {
                received_at: instant(now),
                input: input.to_string(),
                line,
                field,
                reason,
                header,
                row: raw,
                bytes: undecoded.map(|bytes| BASE64_STANDARD.encode(bytes)),
                load: loads.get(&input).copied().unwrap_or(0),
                was_withheld,
            };
            lines.extend(self.line(&kept)?);
            if lines.len() as u64 > FILE_BYTES {
                break;
            }
        }
        let [older, newer] = FILES.map(|name| self.folder.join(name));
        let append = || {
            if fs::metadata(&newer).is_ok_and(|file| file.len() + lines.len() as u64 > FILE_BYTES) {
                fs::rename(&newer, older)?;
            }
            let mut file = File::options().create(true).append(true).open(&newer)?;
            file.write_all(&lines).and_then(|()| file.sync_data())
        };
        if lines.is_empty() { Ok(()) } else { append().with_context(|| newer.display().to_string()) }
    }

    /// Its line end comes first, so that a line torn by a crash does not spoil the next.
    fn line(&self, kept: &KeptRefusal) -> anyhow::Result<Vec<u8>> {
        let json = serde_json::to_string(kept)?;
        let text = if self.seal.is_on() { BASE64_STANDARD.encode(self.seal.encrypt(json.as_bytes())?) } else { json };
        Ok(format!("\n{text}").into_bytes())
    }

    fn parse(&self, line: &[u8]) -> Option<KeptRefusal> {
        if line.starts_with(b"{") {
            return serde_json::from_slice(line).ok();
        }
        let sealed = BASE64_STANDARD.decode(line).ok()?;
        serde_json::from_slice(&self.ciphers.iter().find_map(|cipher| cipher.decrypt(&sealed))?).ok()
    }

    fn lines(&self) -> anyhow::Result<Vec<Vec<u8>>> {
        let mut lines = Vec::new();
        for path in FIRST_FORMAT_FILES.iter().chain(&FILES).map(|name| self.folder.join(name)) {
            match fs::read(&path) {
                Ok(text) => lines.extend(text.split(|byte| *byte == b'\n').map(Vec::from)),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(cause).context(path.display().to_string()),
            }
        }
        Ok(lines)
    }

    pub fn list(&self) -> anyhow::Result<Vec<KeptRefusal>> {
        Ok(self.lines()?.iter().filter_map(|line| self.parse(line)).collect())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let described =
            |name: &&str| fs::metadata(self.folder.join(name)).and_then(|file| Ok((file.len(), file.modified()?)));
        FILES.iter().map(|name| described(name).ok()).collect()
    }

    pub fn count(&self) -> anyhow::Result<u64> {
        Ok(self.lines()?.iter().filter(|line| !line.is_empty()).count() as u64)
    }

    pub fn retain(&self, mut is_kept: impl FnMut(&KeptRefusal) -> bool) -> anyhow::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.folder.join(super::SCRATCH))?;
        for kept in self.list()?.iter().filter(|kept| is_kept(kept)) {
            file.write_all(&self.line(kept)?)?;
        }
        file.as_file().sync_data()?;
        let [older, newer] = FILES;
        file.persist(self.folder.join(newer))?;
        for name in FIRST_FORMAT_FILES.iter().chain([&older]) {
            match fs::remove_file(self.folder.join(name)) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

impl KeptRefusal {
    pub(crate) fn undecoded(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.bytes.as_ref()?).ok()
    }

    /// Reads the row again. If it is still refused, it is kept as it was, with the new reason.
    pub(super) fn read_again(&self, contract: &Contract) -> Delivery {
        let undecoded = self.undecoded();
        // A row that is kept as text must not be decoded twice.
        let encoding = contract.encoding.clone().filter(|_| undecoded.is_some());
        let contract = &Contract { encoding, ..contract.clone() };
        let row = undecoded.as_deref().unwrap_or(self.row.as_bytes());
        let mut delivery = match self.header.as_deref() {
            _ if self.is_beyond_mending() => Delivery::empty(contract),
            Some(AS_READ) => Delivery::read_message(&as_read(contract), &self.input, row, None),
            Some(header) => {
                Delivery::read_message(contract, &self.input, &[header.as_bytes(), b"\n", row].concat(), None)
            }
            None => Delivery::read_message(contract, &self.input, row, None),
        };
        if delivery.received() == 0 {
            delivery = Delivery::unreadable(contract, &self.input, &[], self.reason.clone());
        }
        // A message that turns out to hold several rows is kept by the row from now on.
        let is_one_row = delivery.received() == 1;
        for (_, refusal) in delivery.refused.iter_mut().filter(|_| is_one_row) {
            (refusal.line, refusal.raw, refusal.header) = (self.line, self.row.clone(), self.header.clone());
            refusal.undecoded = undecoded.as_deref().map(Box::from);
        }
        // So that a crash part of the way through does not make the next try double the rows.
        let (place, received_at) = (format!("{}:{}", self.input, self.line), self.received_at.to_rfc3339());
        for tag in &mut delivery.tags {
            let id = crate::delivery::row_id(&[row, place.as_bytes(), received_at.as_bytes(), &tag.line.to_le_bytes()]);
            (tag.line, tag.id) = (if is_one_row { self.line } else { tag.line }, Some(id));
        }
        delivery
    }

    /// Whether only its sender can mend it, since what is kept might pass for a row that was never sent.
    fn is_beyond_mending(&self) -> bool {
        // A long row is cut between two characters, so up to three bytes short of the limit.
        self.reason == CUT_SHORT
            || self.reason.ends_with(SHIFTED)
            || (self.bytes.is_none() && (self.reason.contains(NOT_TEXT) || self.row.len() >= MAX_RAW_BYTES - 3))
    }
}

fn as_read(contract: &Contract) -> Contract {
    let plain = |field: &Field| Field {
        from: Vec::new(),
        format: None,
        calendar: (field.kind == FieldType::Timestamp).then_some(Calendar::Gregorian),
        crs: None,
        decimal_mark: None,
        ..field.clone()
    };
    Contract { fields: contract.fields.iter().map(plain).collect(), header: None, ..contract.clone() }
}
