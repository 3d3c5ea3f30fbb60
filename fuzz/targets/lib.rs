//! What the targets share.

use std::io::{Cursor, Write};
use std::sync::LazyLock;

use citypro_formats::Chunk;
use citypro_model::Contract;

/// One optional field of each type, each named by its first letter.
pub static EVERY_TYPE: LazyLock<Contract> = LazyLock::new(|| {
    Contract::parse(include_str!("../seeds/contract/every_type.toml")).expect("the seed is a valid contract")
});

/// Whatever was accepted must be fit to write out again.
pub fn check(chunk: &Chunk) {
    assert_eq!(citypro_formats::json_rows(&chunk.rows).expect("accepted rows are valid JSON").len(), chunk.lines.len());
}

/// Lies between the files of one input.
const PARTING: &[u8] = b"\n====\n";

pub fn split(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = bytes.windows(PARTING.len()).position(|window| window == PARTING) {
        parts.push(&bytes[..at]);
        bytes = &bytes[at + PARTING.len()..];
    }
    parts.push(bytes);
    parts
}

/// The fuzzer would never find the checksums. `None` if two files have one name.
pub fn zip<'a>(files: impl Iterator<Item = (impl ToString, &'a [u8])>) -> Option<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in files {
        archive.start_file(name, stored).ok()?;
        archive.write_all(bytes).ok()?;
    }
    Some(archive.finish().ok()?.into_inner())
}

/// By a contract, and as a reference table, which infers its columns and checks its shapes.
pub fn read_every_way(bytes: &[u8]) {
    citypro_formats::read_bytes("body", bytes, &EVERY_TYPE, None).iter().flatten().for_each(check);
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file can be made");
    file.write_all(bytes).expect("a temporary file can be written");
    if let Ok(table) = citypro_formats::read_table(file.path()) {
        citypro_formats::json_rows(&table).expect("a table's rows are valid JSON");
    }
}
