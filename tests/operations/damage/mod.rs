//! Stored files and databases that are flipped, cut or gone.

mod databases;
mod files;
mod upkeep;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use citypro_store::Store;
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Server, citypro, outcome};

/// The police's `calls` and `visits`, both posted over HTTP.
struct Town {
    folder: TempDir,
}

impl Town {
    fn new() -> Self {
        let (town, mut city) = (Self { folder: tempfile::tempdir().unwrap() }, String::new());
        for feed in ["calls", "visits"] {
            town.write_contract(feed, "");
            city += &format!("[[feeds]]\nagency = 'police'\ncontract = '{feed}.toml'\nbatch_interval = '20ms'\n");
            city += "source = { type = 'http', listen = '127.0.0.1:0' }\n";
        }
        fs::write(town.path("city.toml"), city).unwrap();
        town
    }

    fn write_contract(&self, feed: &str, lines: &str) {
        let fields =
            "[{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }, { name = 'who', type = 'text' },
                       { name = 'place', type = 'point' }]";
        let contract = format!("feed = '{feed}'\ntime = 'at'\n{lines}\nfields = {fields}");
        fs::write(self.path(&format!("{feed}.toml")), contract).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn stored(&self, file: &str) -> PathBuf {
        self.path("citypro-data/core/events").join(file)
    }

    async fn start(&self) -> (Server, Api) {
        let up = Server::start(self.folder.path(), "up city.toml");
        let api = up.api().await;
        (up, api)
    }

    /// Its exit status, and all that it printed.
    fn run(&self, arguments: &str) -> (i32, String) {
        let (status, printed, said) = outcome(&mut citypro(self.folder.path(), arguments));
        (status, printed + &said)
    }

    fn succeed(&self, arguments: &str) {
        let (status, said) = self.run(arguments);
        assert_eq!(status, 0, "{arguments}: {said}");
    }

    fn fail(&self, arguments: &str, words: &str) {
        let (status, said) = self.run(arguments);
        assert!(status == 1 && said.contains(words), "{arguments}: {said}");
    }

    async fn database(&self) -> Store {
        Store::connect_sqlite(&self.path("citypro-data/core/citypro.sqlite")).await.unwrap()
    }

    /// In order of event time.
    async fn files_of(&self, feed: &str) -> Vec<String> {
        let sql =
            "SELECT path FROM event_files WHERE feed = $1 AND retired_at IS NULL ORDER BY earliest, first_received";
        sqlx::query_scalar(sql).bind(feed).fetch_all(self.database().await.pool()).await.unwrap()
    }

    /// Three calls on 1 March and two on 2 March. Gives the file of the first three.
    async fn store_two_days(&self, up: &Server, api: &Api) -> String {
        store(up, api, "calls", 0..3, 1).await;
        store(up, api, "calls", 3..5, 2).await;
        self.files_of("calls").await.remove(0)
    }
}

/// Makes one file of rows of that day of March. Even ids are Ann's, and odd ones Bob's.
async fn store(up: &Server, api: &Api, feed: &str, ids: Range<u64>, day: u32) {
    let expected = api.feed(feed).await["stored"].as_u64().unwrap() + (ids.end - ids.start);
    let row =
        |id| format!("{id},2025-03-{day:02}T10:00:00Z,{},POINT (35 33)\n", if id % 2 == 0 { "ann" } else { "bob" });
    up.post_rows(feed, format!("id,at,who,place\n{}", String::from_iter(ids.map(row)))).await;
    settles_at(expected, async || api.feed(feed).await["stored"].take()).await;
}

fn flip(file: &Path, bit: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[bit / 8] ^= 1 << (bit % 8);
    fs::write(file, bytes).unwrap();
}

fn cut(file: &Path, length: impl Fn(u64) -> u64) {
    let file = fs::File::options().write(true).open(file).unwrap();
    file.set_len(length(file.metadata().unwrap().len())).unwrap();
}

fn question(sql: &str) -> Value {
    json!({ "sql": sql, "purpose": "a test" })
}

/// The file and the rows of each alert that is not resolved.
async fn alerted(api: &Api) -> Value {
    let alerts = api.items("alerts?rule=platform.file_damaged").await;
    let open = alerts.iter().filter(|alert| alert["status"] != "resolved");
    open.map(|alert| json!([alert["data"]["file"], alert["data"]["rows"]])).collect()
}

async fn discard(api: &Api, file: &str) -> (u16, Value) {
    api.call("POST", "damaged-files/discard", json!({ "file": file, "purpose": "no backup has it" })).await
}
