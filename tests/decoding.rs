//! Reads every file of a data folder as text, so that a test can search it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use citypro_broker::embedded::Log;
use citypro_broker::{Envelope, results, signing};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

fn json_lines(rows: &RecordBatch) -> String {
    String::from_iter(citypro_formats::json_rows(rows).unwrap().iter().map(|row| row.get()))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

/// A topic of the broker, whose messages are signed, or of an edge's cache.
fn messages_in(folder: &Path) -> String {
    let topic = folder.file_name().unwrap().to_str().unwrap();
    let mut reader = Arc::new(Log::open(folder, 1 << 20).unwrap()).reader(0);
    let messages = std::iter::repeat_with(|| reader.read().unwrap()).take_while(|run| !run.is_empty()).flatten();
    let as_text = |payload: bytes::Bytes| {
        let is_signed = folder.parent().unwrap().ends_with("broker");
        let message = if is_signed { signing::open(topic, &payload).unwrap().1 } else { payload };
        match topic {
            "citypro.alerts" => serde_json::json!(results::decode(&message).unwrap()).to_string(),
            _ => json_lines(&Envelope::decode(&message).unwrap().rows),
        }
    };
    messages.map(|message| as_text(message.payload)).collect()
}

/// Parquet files and topics are decoded, and other files are as they are. No server may be using them.
pub fn decoded(path: &Path) -> Vec<(PathBuf, String)> {
    let text = if path.is_dir() {
        let inside = Vec::from_iter(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        if !inside.iter().any(|file| has_extension(file, "log")) {
            return inside.iter().flat_map(|path| decoded(path)).collect();
        }
        messages_in(path)
    } else if has_extension(path, "parquet") {
        let reader = ParquetRecordBatchReader::try_new(fs::File::open(path).unwrap(), 8192).unwrap();
        reader.map(|rows| json_lines(&rows.unwrap())).collect()
    } else {
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    };
    vec![(path.into(), text)]
}
