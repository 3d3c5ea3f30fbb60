//! Queries over stored feeds and the agencies' own data, through real processes.

mod answers;
mod back_ends;
mod clients;
mod demo;
mod policy;
mod public_data;
mod repository;
mod text;

use std::fs;
use std::path::Path;

use citypro_testing::Api;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

use crate::process::{Server, citypro, outcome};

const VEHICLES: &str = "feed = 'vehicles'
    fields = [{ name = 'plate', type = 'text' }, { name = 'seats', type = 'int' }, { name = 'keeper', type = 'text' }]";
const SIGHTINGS: &str = "feed = 'sightings'\ntime = 'at'\ntimezone = 'America/Los_Angeles'
    fields = [{ name = 'at', type = 'timestamp' }, { name = 'plate', type = 'text' }, { name = 'place', type = 'point' }]";

fn write(folder: &Path, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
}

async fn connect(url: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await.unwrap()
}

async fn execute(url: &str, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connect(url).await).await.unwrap();
}

fn asking(sql: &str) -> Value {
    json!({ "sql": sql, "purpose": "a test" })
}

/// The core's entries of one action, latest first.
async fn audited(api: &Api, action: &str) -> Vec<String> {
    let entries = api.items(&format!("audit?limit=1000&action={action}")).await;
    entries.iter().map(|entry| entry["subject"].as_str().unwrap().to_owned()).collect()
}

/// An edge's own entries of one action, latest first, each as its subject and then its detail.
fn logged(folder: &Path, edge: &str, action: &str) -> Vec<String> {
    let (status, lines, report) = outcome(&mut citypro(folder, &format!("edge log city.toml --name {edge}")));
    assert_eq!(status, 0, "{report}");
    let entries =
        lines.lines().rev().map(|line| line.parse::<Value>().unwrap()).filter(|entry| entry["action"] == action);
    entries
        .map(|entry| format!("{}: {}", entry["subject"].as_str().unwrap(), entry["detail"].as_str().unwrap()))
        .collect()
}

/// One process with the stored feed `sightings`, and agency `traffic`, whose SQLite file has 100 vehicles.
struct Town {
    server: Server,
    api: Api,
    folder: TempDir,
}

impl Town {
    /// `more` goes at the end of the city file, where it can give `traffic.vehicles` a policy.
    async fn start(more: &str, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let city = format!(
            "[[feeds]]\nagency = 'police'\ncontract = 'sightings.toml'\nsource = {{ type = 'http', listen = '127.0.0.1:0' }}
             batch_interval = '50ms'
             [[datasets]]\nagency = 'traffic'\ncontract = 'vehicles.toml'
             source = {{ type = 'database', url = 'sqlite://traffic.db', table = 'vehicles' }}\n{more}"
        );
        write(folder.path(), &[("city.toml", &city), ("vehicles.toml", VEHICLES), ("sightings.toml", SIGHTINGS)]);
        write(folder.path(), files);
        let vehicles = "CREATE TABLE vehicles (plate TEXT, seats INTEGER, keeper TEXT);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100)
            INSERT INTO vehicles SELECT 'P' || i, i % 5, 'keeper ' || i FROM n";
        execute(&format!("sqlite://{}/traffic.db?mode=rwc", folder.path().display()), vehicles).await;
        let server = Server::start(folder.path(), "up city.toml --postgres-listen 127.0.0.1:0");
        Self { api: server.api().await, server, folder }
    }

    /// Each line has a time, a plate and perhaps a place.
    async fn sight(&self, lines: &str) {
        let stored = self.api.feed("sightings").await["stored"].as_u64().unwrap() + lines.lines().count() as u64;
        self.server.post_rows("sightings", format!("at,plate,place\n{lines}")).await;
        citypro_testing::settles_at(stored, async || self.api.feed("sightings").await["stored"].clone()).await;
    }

    async fn user(&self, name: &str, roles: &[&str], agencies: &[&str], grants: &[&str]) -> Api {
        let password = "a long enough password";
        self.api
            .succeed(
                "PUT",
                &format!("users/{name}"),
                json!({ "password": password, "roles": roles, "agencies": agencies }),
            )
            .await;
        for granted in grants {
            self.api.succeed("PUT", &format!("feeds/{granted}/grants/{name}"), Value::Null).await;
        }
        let token = self.api.post("login", json!({ "username": name, "password": password })).await["token"].take();
        Api { token: token.as_str().unwrap().into(), ..self.api.clone() }
    }

    fn logged(&self, action: &str) -> Vec<String> {
        logged(self.folder.path(), "traffic", action)
    }
}
