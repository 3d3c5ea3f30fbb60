//! Data that each release stored, which every later one must open.
//!
//! `releases/VERSION.tar.gz` holds a city's files, its data folder, a backup of that, and a [`Story`] of what they hold.
//! `scripts/keep-data` makes this version's. If one that was released fails here, mend the code, and never the archive.

mod making;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use citypro_broker::embedded::{DEFAULT_SEGMENT_BYTES, Log};
use citypro_testing::{Api, settles_at};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

use super::with;
use crate::process::{Server, citypro, outcome};

const STORY: &str = "story.json";

/// Nothing in it may depend on the date. A later release may add keys to any object that it expects.
#[derive(Serialize, Deserialize)]
struct Story {
    /// Commands, and the lines of JSON that each prints.
    printed: Vec<(String, Value)>,
    held: Vec<Exchange>,
    /// By feed.
    next_rows: Vec<(String, String)>,
    after_next_rows: Vec<Exchange>,
    /// These hold only while the broker still has the old rows.
    from_the_log: Vec<Exchange>,
}

#[derive(Serialize, Deserialize)]
struct Exchange {
    method: String,
    route: String,
    body: Value,
    reply: Value,
}

async fn expect(api: &Api, exchanges: &[Exchange]) {
    for Exchange { method, route, body, reply } in exchanges {
        let answer = async || (route, trimmed(api.succeed(method, route, body.clone()).await, reply));
        settles_at((route, reply.clone()), answer).await;
    }
}

/// Without the keys that `model` lacks.
fn trimmed(found: Value, model: &Value) -> Value {
    match (found, model) {
        (Value::Object(found), Value::Object(model)) => {
            let known = found.into_iter().filter_map(|(key, value)| Some((model.get(&key)?, key, value)));
            known.map(|(model, key, value)| (key, trimmed(value, model))).collect()
        }
        (Value::Array(found), Value::Array(model)) if found.len() == model.len() => {
            found.into_iter().zip(model).map(|(value, model)| trimmed(value, model)).collect()
        }
        (found, _) => found,
    }
}

fn succeed(command: &mut Command) -> String {
    let (status, printed, said) = outcome(command);
    assert_eq!(status, 0, "{command:?}: {said}");
    printed
}

fn json_lines(folder: &Path, arguments: &str) -> Value {
    succeed(&mut citypro(folder, arguments)).lines().map(|line| line.parse::<Value>().unwrap()).collect()
}

fn archive_of_this_version() -> PathBuf {
    let name = concat!(env!("CARGO_PKG_VERSION"), ".tar.gz");
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/operations/kept/releases").join(name)
}

fn archives() -> impl Iterator<Item = PathBuf> {
    let own = archive_of_this_version();
    assert!(own.exists(), "{} is missing; run scripts/keep-data", own.display());
    fs::read_dir(own.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path())
}

struct Unpacked {
    folder: TempDir,
    story: Story,
}

impl Unpacked {
    fn new(archive: &Path) -> Self {
        println!("Opening {}", archive.display());
        let folder = tempfile::tempdir().unwrap();
        // `-m` makes the files new, since the log expires by their age.
        succeed(Command::new("tar").arg("-xzmf").arg(archive).current_dir(&folder));
        let story = serde_json::from_slice(&fs::read(folder.path().join(STORY)).unwrap()).unwrap();
        Self { folder, story }
    }

    async fn check_data_folder(self) {
        // As a week would. The cluster's rules then have only their saved state to go on from.
        for topic in fs::read_dir(self.folder.path().join("citypro-data/core/broker")).unwrap() {
            let topic = topic.unwrap().path();
            if topic.is_dir() {
                let log = Log::open(&topic, DEFAULT_SEGMENT_BYTES).unwrap();
                log.expire(Duration::ZERO).unwrap();
                assert_eq!(log.bytes(), 0);
            }
        }
        self.check(&[], &[]).await;
    }

    async fn check_backup(self, database: Option<String>) {
        let variables = Vec::from_iter(database.map(|url| ("CITYPRO_DATABASE", url)));
        fs::remove_dir_all(self.folder.path().join("citypro-data")).unwrap();
        succeed(&mut with(citypro(self.folder.path(), "restore backup"), &variables));
        self.check(&variables, &self.story.from_the_log).await;
    }

    async fn check(&self, variables: &[(&str, String)], lastly: &[Exchange]) {
        let (folder, story) = (self.folder.path(), &self.story);
        for (arguments, lines) in &story.printed {
            assert_eq!(trimmed(json_lines(folder, arguments), lines), *lines, "{arguments}");
        }
        let up = Server::from_command(&mut with(citypro(folder, "up city.toml"), variables));
        let api = up.api().await;
        expect(&api, &story.held).await;
        for (feed, rows) in &story.next_rows {
            up.post_rows(feed, rows.clone()).await;
        }
        expect(&api, &story.after_next_rows).await;
        expect(&api, lastly).await;
        assert_eq!(up.terminate(), Some(0));
        succeed(&mut with(citypro(folder, "audit verify"), variables));
        // What cannot be read is often made anew from what can, with only a warning to show for it.
        let log = fs::read_to_string(folder.join("log")).unwrap();
        assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_releases_data_folder_is_whole_and_its_rules_go_on() {
    for archive in archives() {
        Unpacked::new(&archive).check_data_folder().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_releases_backup_restores_into_sqlite() {
    for archive in archives() {
        Unpacked::new(&archive).check_backup(None).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn each_releases_backup_restores_into_postgresql() {
    for archive in archives() {
        Unpacked::new(&archive).check_backup(Some(citypro_testing::new_postgres().await)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_this_build_stores_can_be_kept() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("made.tar.gz");
    making::make(&archive).await;
    Unpacked::new(&archive).check_data_folder().await;
    if std::env::var_os("CITYPRO_KEEP_DATA").is_some() {
        Unpacked::new(&archive).check_backup(None).await;
        fs::copy(archive, archive_of_this_version()).unwrap();
    }
}
