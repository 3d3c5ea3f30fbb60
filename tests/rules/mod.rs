//! Rule files, run by `citypro replay` and `citypro check`.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test may")]

mod commands;
mod early_warning;
mod football;
mod library;
mod public_data;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

struct Run {
    status: i32,
    rows: String,
    report: String,
}

impl Run {
    fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.report);
        self
    }

    fn objects(self) -> Vec<Value> {
        self.succeeded().rows.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One rule's results, each as its values with spaces between them, in sorted order.
    fn values_of(self, rule: &str) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let rows = self.objects().into_iter().filter(|row| row["_rule"] == rule);
        let mut rows: Vec<_> =
            rows.map(|row| row.as_object().unwrap().values().skip(1).map(text).collect::<Vec<_>>().join(" ")).collect();
        rows.sort();
        rows
    }
}

/// `arguments` are split at spaces; `paths` follow them whole.
fn citypro(folder: &Path, arguments: &str, paths: &[String]) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_citypro"));
    let output = command.current_dir(folder).args(arguments.split_whitespace()).args(paths).output().unwrap();
    let [rows, report] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { status: output.status.code().unwrap(), rows, report }
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}
