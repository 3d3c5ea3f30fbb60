#![allow(clippy::unwrap_used, reason = "these are parts of tests")]

use std::io::Write;

use citypro_formats::{Chunk, Refusal, infer_contract, json_rows, read_bytes};
use citypro_model::Contract;
use proptest::test_runner::{Config, RngSeed};

/// Each accepted row as JSON, and the refused ones.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub rows: Vec<String>,
    pub refused: Vec<Refusal>,
}

impl Outcome {
    pub fn add(&mut self, chunk: Chunk) {
        self.rows.extend(json_rows(&chunk.rows).unwrap().iter().map(|row| row.get().to_owned()));
        self.refused.extend(chunk.refused);
    }

    pub fn refused_lines(&self) -> Vec<u64> {
        self.refused.iter().map(|refusal| refusal.line).collect()
    }
}

/// `fields` are TOML's inline tables. The zone is Beirut's.
pub fn contract(fields: &str) -> Contract {
    Contract::parse(&format!("timezone = 'Asia/Beirut'\nfields = [{fields}]")).unwrap()
}

pub fn read(contract: &Contract, bytes: impl AsRef<[u8]>) -> Outcome {
    let mut outcome = Outcome::default();
    read_bytes("input", bytes.as_ref(), contract, None).unwrap().into_iter().for_each(|chunk| outcome.add(chunk));
    outcome
}

pub fn failure(contract: &Contract, bytes: impl AsRef<[u8]>) -> String {
    read_bytes("input", bytes.as_ref(), contract, None).map(drop).unwrap_err().to_string()
}

/// Reads one column. Each cell gives its value as JSON without quotes, or `refused: REASON`.
pub fn column(settings: &str, cells: &[&str]) -> Vec<String> {
    let quoted: String = cells.iter().map(|cell| format!("\"{}\",x\n", cell.replace('"', "\"\""))).collect();
    let Outcome { rows, refused } =
        read(&contract(&format!("{{ name = 'v', {settings} }}")), format!("v,other\n{quoted}"));
    let mut values: Vec<String> = rows.iter().map(|row| row[5..row.len() - 1].trim_matches('"').to_owned()).collect();
    for refusal in refused {
        values.insert(refusal.line as usize - 2, format!("refused: {}", refusal.reason));
    }
    values
}

#[track_caller]
pub fn assert_refused(value: &str, cause: &str) {
    assert!(value.starts_with("refused: ") && value.contains(cause), "{value}");
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

pub fn file(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

pub fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The rows under an inferred contract, which must refuse none.
#[track_caller]
pub fn inferred(bytes: impl AsRef<[u8]>) -> serde_json::Value {
    let contract = infer_contract(file(&bytes).path(), None).unwrap();
    values(&Contract { time: None, ..contract }, bytes)
}

/// The rows, of which none may be refused.
#[track_caller]
pub fn values(contract: &Contract, bytes: impl AsRef<[u8]>) -> serde_json::Value {
    let outcome = read(contract, bytes);
    assert_eq!(outcome.refused, []);
    outcome.rows.iter().map(|row| row.parse::<serde_json::Value>().unwrap()).collect()
}

/// A reference table's rows, or why it is refused.
pub fn table(bytes: impl AsRef<[u8]>) -> Result<serde_json::Value, String> {
    let rows = citypro_formats::read_table(file(bytes).path()).map_err(|error| error.to_string())?;
    Ok(json_rows(&rows).unwrap().iter().map(|row| row.get().parse::<serde_json::Value>().unwrap()).collect())
}

/// To within about ten metres.
#[track_caller]
pub fn assert_near(position: &serde_json::Value, longitude: f64, latitude: f64) {
    let is_near = |axis: usize, wanted: f64| position[axis].as_f64().is_some_and(|own| (own - wanted).abs() < 1e-4);
    assert!(is_near(0, longitude) && is_near(1, latitude), "{position}");
}

/// Requires nothing but its event time.
pub fn timed_calls() -> Contract {
    let fields =
        "{ name = 'id', type = 'text' }, { name = 'at', type = 'timestamp' }, { name = 'note', type = 'text' }";
    Contract { time: Some("at".into()), ..contract(fields) }
}

/// The `id` of each row, of which none may be refused.
#[track_caller]
pub fn ids(contract: &Contract, bytes: impl AsRef<[u8]>) -> Vec<String> {
    values(contract, bytes).as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().to_owned()).collect()
}
