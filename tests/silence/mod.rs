//! Silence must mean that nothing happened: untidy feeds under default settings, on the real binary.

mod applying;
mod city_file;
mod clocks;
mod edits;
mod failures;
mod isolation;
mod late_rows;
mod losses;
mod rule_health;
mod storms;
mod table_types;
mod unheard;
mod values;
mod watermarks;

use std::fs;
use std::path::Path;

use citypro_model::time;
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::Server;

const COUNT: &str =
    "SELECT COUNT(*) AS n FROM TUMBLE(calls, at, INTERVAL '10' SECOND) GROUP BY window_start, window_end";
const UNANSWERED: &str = "SELECT id FROM calls AS c WHERE NOT EXISTS (
    SELECT 1 FROM dispatches AS d WHERE d.id = c.id AND d.at BETWEEN c.at AND c.at + INTERVAL '5' SECOND)";

/// The police's `calls` and the fire service's `dispatches`, both posted over HTTP, with nothing else set.
struct Town {
    folder: TempDir,
}

impl Town {
    fn new() -> Self {
        Self::with_contract_lines("")
    }

    fn with_contract_lines(lines: &str) -> Self {
        let town = Self { folder: tempfile::tempdir().unwrap() };
        let fields =
            "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp', format = 'epoch_ms' },
            { name = 'zone', type = 'text' }, { name = 'level', type = 'int' }]";
        for (agency, feed) in [("police", "calls"), ("fire", "dispatches")] {
            town.write(&format!("{feed}.toml"), &format!("feed = '{feed}'\ntime = 'at'\n{lines}\n{fields}"));
            town.append(&format!(
                "[[feeds]]\nagency = '{agency}'\ncontract = '{feed}.toml'\n\
                 source = {{ type = 'http', listen = '127.0.0.1:0' }}"
            ));
        }
        town
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.path().join(file), text).unwrap();
    }

    /// Adds lines to the city file.
    fn append(&self, lines: &str) {
        let earlier = fs::read_to_string(self.path().join("city.toml")).unwrap_or_default();
        self.write("city.toml", &format!("{earlier}{lines}\n"));
    }

    fn add_rule(&self, name: &str, sql: &str, settings: &str) {
        self.write(&format!("{name}.sql"), sql);
        self.append(&format!("[[rules]]\nfile = '{name}.sql'\n{settings}"));
    }

    /// Has every write to the repository fail, even root's, or work again.
    fn break_storage(&self, is_broken: bool) {
        let [events, aside] = ["citypro-data/core/events", "events aside"].map(|path| self.path().join(path));
        if is_broken {
            fs::rename(&events, aside).unwrap();
            fs::write(events, "").unwrap();
        } else {
            fs::remove_file(&events).unwrap();
            fs::rename(aside, events).unwrap();
        }
    }

    async fn start(&self) -> (Server, Api) {
        let up = Server::start(self.path(), "up city.toml");
        let api = up.api().await;
        (up, api)
    }
}

fn now_millis() -> i64 {
    time::now() / 1_000
}

/// One line of JSON for each id, all at one time.
fn rows(ids: impl IntoIterator<Item = i64>, at_millis: i64) -> String {
    ids.into_iter().map(|id| format!("{}\n", json!({ "id": id, "at": at_millis }))).collect()
}

/// A rule's alerts that have not been withdrawn.
async fn current_alerts(api: &Api, rule: &str) -> Vec<Value> {
    let mut alerts = api.items(&format!("alerts?rule={rule}&limit=1000")).await;
    alerts.retain(|alert| alert["confirmation"] != "withdrawn");
    alerts
}

/// The `id` in each of those, in order.
async fn standing_ids(api: &Api, rule: &str) -> Vec<i64> {
    let mut ids =
        Vec::from_iter(current_alerts(api, rule).await.iter().map(|alert| alert["data"]["id"].as_i64().unwrap()));
    ids.sort_unstable();
    ids
}

/// The start of one of [`COUNT`]'s windows, at least this long ago.
fn window_before(millis: i64) -> i64 {
    (now_millis() - millis) / 10_000 * 10_000
}

/// The titles of a platform rule's alerts that are not resolved.
async fn troubles(api: &Api, rule: &str) -> Vec<String> {
    let alerts = api.items(&format!("alerts?rule=platform.{rule}")).await;
    let open = alerts.iter().filter(|alert| alert["status"] != "resolved");
    open.map(|alert| alert["title"].as_str().unwrap().to_owned()).collect()
}

async fn has_stored(api: &Api, feed: &str, rows: i64) {
    settles_at(rows, async || api.feed(feed).await["stored"].take()).await;
}
