//! A core and its edges, in a folder of their own.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use citypro_testing::process::{Server, citypro, enrol_edge};
use citypro_testing::{Api, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::provider::{CONTRACT, Provider};

/// It keeps a count for each of 10,000 symbols, and only the busiest raises an alert.
const BUSY: &str = "SELECT symbol, COUNT(*) AS trades FROM TUMBLE(trades, at, INTERVAL '10' MINUTE)
                    GROUP BY symbol, window_start HAVING COUNT(*) > 30000";
const ROWS_PER_WINDOW: u64 = 600_000;
/// The least `lateness` that an edge learns.
const ROWS_OF_LATENESS: u64 = 5_000;
const PROBE: &str = "SELECT account FROM trades WHERE kind = 'X'";
pub const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// With more than one, the rules run in the core's worker, and not on an edge.
    pub edges: usize,
    pub batch_interval: &'a str,
    /// By default, the core's.
    pub edge_binary: Option<&'a Path>,
}

impl Default for Layout<'_> {
    fn default() -> Self {
        Self { edges: 1, batch_interval: "1s", edge_binary: None }
    }
}

pub struct Site {
    pub api: Api,
    pub edges: Vec<Server>,
    pub core: Server,
    /// Last, so that it outlives the processes.
    pub folder: TempDir,
}

impl Site {
    pub async fn start(layout: Layout<'_>) -> anyhow::Result<Self> {
        let (folder, names) =
            (tempfile::tempdir()?, Vec::from_iter((0..layout.edges).map(|edge| format!("edge{edge}"))));
        let feeds = names.iter().map(|name| {
            format!(
                "[[feeds]]\nagency = 'bank'\nedge = '{name}'\ncontract = 'trades.toml'\nbatch_interval = '{}'\n\
                 source = {{ type = 'tcp', listen = '127.0.0.1:0', acknowledge = true }}\n",
                layout.batch_interval
            )
        });
        let city = format!("rules = [{{ file = 'busy.sql' }}, {{ file = 'probe.sql' }}]\n{}", String::from_iter(feeds));
        for (file, text) in [("city.toml", &*city), ("trades.toml", CONTRACT), ("busy.sql", BUSY), ("probe.sql", PROBE)]
        {
            fs::write(folder.path().join(file), text)?;
        }
        let core = Server::start(folder.path(), "core city.toml");
        let (api, mut edges) = (core.api().await, Vec::new());
        for name in &names {
            enrol_edge(folder.path(), &api, name, "bank").await;
            let mut command = citypro(folder.path(), "");
            if let Some(binary) = layout.edge_binary {
                command = std::process::Command::new(binary);
            }
            edges.push(Server::from_command(command.current_dir(&folder).args(["edge", "city.toml", "--name", name])));
        }
        let has_reported = |rule: &Value| !rule["health"].is_null();
        eventually("the rules run", async || api.items("rules").await.iter().all(has_reported)).await;
        Ok(Self { api, edges, core, folder })
    }

    pub fn provider(&self, edge: usize) -> anyhow::Result<Provider> {
        Provider::connect(self.edges[edge].announced("Feed trades"))
    }

    pub async fn stored(&self) -> anyhow::Result<u64> {
        self.api.feed("trades").await["stored"].as_u64().context("the core has no feed `trades`")
    }

    /// Waits until a query counts this many rows, for as long as their number grows.
    pub async fn has_stored(&self, rows: u64) -> anyhow::Result<()> {
        let mut stored = self.stored().await?;
        while stored < rows {
            eventually("more rows are stored", async || {
                tokio::time::sleep(POLL).await;
                let now = self.stored().await.unwrap_or(stored);
                now > std::mem::replace(&mut stored, now)
            })
            .await;
        }
        let counted = self.api.query("SELECT COUNT(*) FROM trades").await;
        ensure!(counted == json!([[rows]]), "{rows} rows were sent, and a query counts {counted}");
        Ok(())
    }

    /// Waits for the alert of each window that is closed once every edge has sent this many rows.
    pub async fn has_alerted(&self, rows: u64) {
        let windows = rows_in_closed_windows(rows) / ROWS_PER_WINDOW;
        citypro_testing::settles_at(windows, async || self.api.get("alerts?rule=busy&limit=1").await["total"].take())
            .await;
    }
}

/// How many of this many rows are in windows that they close.
pub const fn rows_in_closed_windows(rows: u64) -> u64 {
    rows.saturating_sub(ROWS_OF_LATENESS + 1) / ROWS_PER_WINDOW * ROWS_PER_WINDOW
}

/// Rows that close this many windows, and no more.
pub const fn rows_to_close(windows: u64) -> u64 {
    windows * ROWS_PER_WINDOW + ROWS_OF_LATENESS + 1
}
