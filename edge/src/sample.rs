//! Some of a source's rows, as a file from which a contract can be inferred. Taking them leaves nothing on its server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use citypro_model::Contract;
use citypro_model::contract::{Column, Field, FieldType, OnRepeat};
use citypro_model::source::Source;
use serde_json::value::RawValue;
use tempfile::TempDir;

use crate::sources;

/// What a source gave, and what it knows of its rows beside their values.
#[derive(Default)]
pub struct Sampled {
    /// Of its table, topic or resource.
    pub name: String,
    /// In any format.
    pub bytes: Vec<u8>,
    pub columns: Vec<DeclaredColumn>,
    /// The columns of its own key.
    pub key: Vec<String>,
    pub has_revisions: bool,
}

/// A column whose type a database states.
pub struct DeclaredColumn {
    pub name: String,
    pub kind: FieldType,
    /// The most digits after the point in any of its values. Nothing if it has had none.
    pub scale: Option<usize>,
}

pub struct SourceSample {
    file: PathBuf,
    found: Sampled,
    _folder: TempDir,
}

/// A topic is listened to for `wait` at most. `folder` is what the paths in `source` are relative to.
pub async fn sample_source(source: &Source, folder: &Path, wait: Duration) -> anyhow::Result<SourceSample> {
    let (mut found, scratch) = (sources::sample(source, folder, wait).await?, tempfile::tempdir()?);
    let stem = found.name.chars().map(|sign| if sign.is_ascii_alphanumeric() { sign } else { '_' }).take(60);
    let file = scratch.path().join(format!("{}.sample", String::from_iter(stem)));
    std::fs::write(&file, std::mem::take(&mut found.bytes)).with_context(|| file.display().to_string())?;
    Ok(SourceSample { file, found, _folder: scratch })
}

impl SourceSample {
    /// It is removed when this is dropped.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Whether the source states its key, where a file's is only guessed.
    pub fn has_own_key(&self) -> bool {
        !self.found.key.is_empty()
    }

    /// A table with no values is sampled as one row of nulls, which shows only its columns.
    pub fn is_empty_table(&self) -> bool {
        !self.found.columns.is_empty() && self.found.columns.iter().all(|column| column.scale.is_none())
    }

    /// Puts what the source states in place of what was inferred from its values.
    pub fn refine(&self, contract: &mut Contract) {
        let Sampled { columns, key, has_revisions, .. } = &self.found;
        let reads = |field: &Field, column: &str| field.columns() == [Column::Name(column.to_owned())];
        for column in columns {
            contract
                .fields
                .iter_mut()
                .filter(|field| reads(field, &column.name))
                .for_each(|field| column.refine(field));
        }
        if contract.time.is_none() && self.is_empty_table() {
            let time = contract.fields.iter().find(|field| field.kind == FieldType::Timestamp);
            contract.time = time.map(|field| field.name.clone());
        }
        let field_of = |column: &String| Some(contract.fields.iter().find(|field| reads(field, column))?.name.clone());
        if let Some(key) = key.iter().map(field_of).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()) {
            contract.key = key;
        }
        if *has_revisions && !contract.key.is_empty() {
            contract.on_repeat = OnRepeat::Update;
        }
    }
}

impl DeclaredColumn {
    fn refine(&self, field: &mut Field) {
        const LONGEST_SCALE: usize = 18;
        let kind = match (self.kind, field.kind, self.scale) {
            (declared, _, None) => declared,
            // Times and places are often kept as text or as numbers, and a label's digits are no quantity.
            (_, FieldType::Timestamp | FieldType::Point, _) | (FieldType::Timestamp | FieldType::Int, ..) => return,
            (FieldType::Decimal, FieldType::Int | FieldType::Text, _) => return,
            (FieldType::Decimal, _, Some(scale)) if scale > LONGEST_SCALE => FieldType::Float,
            (declared, ..) => declared,
        };
        let scale = self.scale.filter(|scale| kind == FieldType::Decimal && *scale > field.scale().into());
        *field = Field { kind, scale: scale.map(|scale| scale as u8), decimal_mark: None, ..field.clone() };
    }
}

/// Makes one document of a topic's messages, each of which is a document of its own.
pub fn join_messages(messages: Vec<Vec<u8>>, wait: Duration) -> anyhow::Result<Vec<u8>> {
    let largest = messages.iter().max_by_key(|message| message.len()).filter(|message| !message.is_empty());
    let largest = largest.with_context(|| {
        format!("it had no rows within {} s; try again when it has, or wait longer with --wait", wait.as_secs())
    })?;
    let rows_of = |message: &[u8]| match message.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice::<Vec<Box<RawValue>>>(message).ok(),
        Some(b'{') => serde_json::Deserializer::from_slice(message).into_iter().collect::<Result<_, _>>().ok(),
        _ => None,
    };
    let documents = Vec::from_iter(messages.iter().filter_map(|message| rows_of(message)));
    if documents.len() * 2 >= messages.len() {
        let rows = Vec::from_iter(documents.iter().flatten());
        ensure!(!rows.is_empty(), "its messages hold no rows");
        if wraps_rows(largest) {
            return Ok(largest.clone());
        }
        return Ok(rows.iter().flat_map(|row| (row.get().replace(['\n', '\r'], " ") + "\n").into_bytes()).collect());
    }
    // Tables with one header are joined under it. In any other format, a message stands alone.
    let Some(header) = largest.split_inclusive(|byte| *byte == b'\n').next().filter(|_| is_table(largest)) else {
        return Ok(largest.clone());
    };
    let bodies = messages.iter().filter_map(|message| message.strip_prefix(header).filter(|body| !body.is_empty()));
    let lines = bodies.flat_map(|body| [body.strip_suffix(b"\n").unwrap_or(body), b"\n"]);
    Ok([header].into_iter().chain(lines).flatten().copied().collect())
}

fn is_table(message: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    !message.iter().any(is_control) && !message.trim_ascii_start().starts_with(b"<")
}

/// Whether the readers take a message for an object around a list of rows. No row then has a member that is added to it.
fn wraps_rows(message: &[u8]) -> bool {
    let Some(members) = message.trim_ascii_start().strip_prefix(b"{") else { return false };
    let contract = Contract::new("", vec![Field { required: true, ..Field::new("citypro mark", FieldType::Int) }]);
    let chunks = citypro_formats::read_bytes("", &[br#"{"citypro mark":1,"#, members].concat(), &contract, None);
    chunks.is_ok_and(|chunks| chunks.iter().all(|chunk| chunk.lines.is_empty()))
}
