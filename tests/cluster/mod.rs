//! The CEP cluster, as processes.

mod crowd;
mod faults;
mod flink;
mod night;
mod outages;
mod state;

use std::fs;
use std::path::Path;

use citypro_model::api::Cluster;
use citypro_testing::proxy::cable;
use citypro_testing::{Api, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::Server;

/// A city with two feeds. Their names are its own, since tests share one Kafka.
struct City {
    folder: TempDir,
    calls: String,
    units: String,
}

impl City {
    /// `calls` is the police's, from these edges, and `units` the fire service's. `timing` goes in both contracts.
    fn new(police_edges: &[&str], timing: &str) -> Self {
        let [calls, units] = ["calls", "units"].map(|feed| format!("{feed}_{}", citypro_testing::unique_name()));
        let city = Self { folder: tempfile::tempdir().unwrap(), calls, units };
        let numbers = ["id", "zone", "level"].map(|name| format!("{{ name = '{name}', type = 'int' }}")).join(", ");
        let fields = format!("fields = [{{ name = 'at', type = 'timestamp', format = 'epoch_ms' }}, {numbers}]");
        let police = police_edges.iter().map(|edge| ("police", *edge, &city.calls));
        for (agency, edge, feed) in police.chain([("fire", "fire", &city.units)]) {
            city.write(&format!("{feed}.toml"), &format!("feed = '{feed}'\ntime = 'at'\n{timing}\n{fields}"));
            city.append(&format!(
                "[[feeds]]\nagency = '{agency}'\nedge = '{edge}'\ncontract = '{feed}.toml'\nbatch_interval = '200ms'\n\
                 source = {{ type = 'http', listen = '127.0.0.1:0' }}"
            ));
        }
        city
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.path().join(file), text).unwrap();
    }

    fn append(&self, lines: &str) {
        let file = fs::File::options().create(true).append(true).open(self.path().join("city.toml"));
        std::io::Write::write_all(&mut file.unwrap(), format!("{lines}\n").as_bytes()).unwrap();
    }

    /// `{calls}` and `{units}` stand for the feeds.
    fn sql(&self, sql: &str) -> String {
        sql.replace("{calls}", &self.calls).replace("{units}", &self.units)
    }

    fn add_rule(&self, name: &str, sql: &str, settings: &str) {
        self.write(&format!("{name}.sql"), &self.sql(sql));
        self.append(&format!("[[rules]]\nfile = '{name}.sql'\n{settings}"));
    }
}

/// The flags that name Kafka, and a database of the test's own.
struct Backend {
    broker: String,
    database: String,
}

impl Backend {
    async fn new() -> Self {
        let broker = format!("--broker kafka://{}", citypro_testing::setting("CITYPRO_TEST_KAFKA"));
        Self { broker, database: format!("--database {}", citypro_testing::new_postgres().await) }
    }

    fn start_core(&self, city: &City) -> Server {
        Server::start(city.path(), &format!("core city.toml {} {}", self.broker, self.database))
    }

    fn start_worker(&self, city: &City, name: &str) -> Server {
        let (Self { broker, database }, timing) = (self, "--lease 5s --checkpoint-every 1s --balance-every 2s");
        Server::start(city.path(), &format!("cep {broker} {database} --name {name} --data {name} {timing}"))
    }
}

fn rows(ids: impl IntoIterator<Item = i64>, at_millis: i64) -> String {
    ids.into_iter().map(|id| format!("{}\n", json!({ "id": id, "at": at_millis }))).collect()
}

async fn status(api: &Api) -> Cluster {
    serde_json::from_value(api.get("cluster?limit=10000").await).unwrap()
}

/// Waits until every rule of the cluster has a checkpoint at this event time or later.
async fn checkpointed_past(api: &Api, millis: i64) {
    eventually("every rule has checkpointed", async || {
        tokio::time::sleep(POLL).await;
        status(api).await.rules.iter().all(|rule| rule.reached.is_some_and(|time| time.timestamp_millis() >= millis))
    })
    .await;
}

/// The status of a thousand rules is too costly to ask for without pause.
const POLL: std::time::Duration = std::time::Duration::from_millis(300);

async fn alert_rows(api: &Api, rule: &str) -> Vec<Value> {
    api.items(&format!("alerts?rule={rule}")).await.into_iter().map(|mut alert| alert["data"].take()).collect()
}

const UNANSWERED: &str = "SELECT id FROM {calls} AS c WHERE NOT EXISTS (
    SELECT 1 FROM {units} AS u WHERE u.id = c.id AND u.at BETWEEN c.at AND c.at + INTERVAL '2' SECOND)";
