//! An agency's control over its data, and the defaults that keep it, on the real binary.

mod contracts;
mod defaults;
mod erasure;

use std::fs;
use std::path::Path;
use std::process::Command;

use citypro_model::time::{instant, now};
use citypro_testing::{Api, setting, settles_at};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Server, citypro, start_edge};

const CALLS: &str =
    "feed = 'calls'\ntime = 'at'\nfields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' },
    { name = 'phone', type = 'text' }, { name = 'unit', type = 'text' }, { name = 'level', type = 'int' }]";

/// The fire service's `calls`, which are posted to its edge.
struct Station(TempDir);

impl Station {
    fn new() -> Self {
        let station = Self(tempfile::tempdir().unwrap());
        let feed =
            "[[feeds]]\nagency = 'fire'\ncontract = 'calls.toml'\nsource = { type = 'http', listen = '127.0.0.1:0' }";
        fs::write(station.path().join("city.toml"), format!("keys.phones = '{}'\n{feed}", "k".repeat(32))).unwrap();
        fs::write(station.path().join("calls.toml"), CALLS).unwrap();
        station
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// A core with no file of its own, which learns of the feed from its edge.
    async fn start_core(&self) -> (Server, Api) {
        let core = Server::start(self.path(), "core --data city");
        let api = core.api().await;
        api.post("agencies", json!({ "name": "fire" })).await;
        api.post("feeds", json!({ "agency": "fire", "contract": CALLS })).await;
        api.succeed("PUT", "feeds/calls/grants/admin", Value::Null).await;
        (core, api)
    }

    async fn start(&self) -> (Server, Server, Api) {
        let (core, api) = self.start_core().await;
        (core, start_edge(self.path(), &api, "fire", "").await, api)
    }
}

/// `offset` is as libfaketime takes it, such as `+2m`. Files keep their true times.
fn with_clock(folder: &Path, arguments: &str, offset: &str) -> Command {
    let mut command = citypro(folder, arguments);
    command.env("LD_PRELOAD", setting("CITYPRO_TEST_FAKETIME")).env("FAKETIME", offset);
    command.envs([("FAKETIME_DONT_FAKE_MONOTONIC", "1"), ("NO_FAKE_STAT", "1")]);
    command
}

/// Each is of now, unless it says otherwise.
fn calls(rows: impl IntoIterator<Item = Value>) -> String {
    let line = |mut row: Value| {
        row.as_object_mut().unwrap().entry("at").or_insert(json!(instant(now())));
        format!("{row}\n")
    };
    rows.into_iter().map(line).collect()
}

async fn answers(api: &Api, sql: &str, expected: Value) {
    settles_at(expected, async || api.query(sql).await).await;
}
