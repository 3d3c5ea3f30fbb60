//! `citypro cluster status`

use std::io::Write;

use citypro_core::cluster_status;
use citypro_model::api::{Cluster, ClusterFilter};
use citypro_model::load::{Shares, bytes_in_words, cores_in_words};
use clap::{Args, ValueEnum};

use super::{Failure, failure};
use crate::server::database::Location;

#[derive(Args)]
pub struct Status {
    /// Only rules whose name has this in it
    #[arg(long, value_name = "TEXT")]
    rule: Option<String>,
    /// Only the rules and moves of this worker
    #[arg(long, value_name = "NAME")]
    worker: Option<String>,
    /// The most rules, costliest first, and the most moves, latest first
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: u32,
    /// Tables, or what GET /api/v1/cluster gives
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    location: Location,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Status {
    pub async fn print(self) -> Result<(), Failure> {
        let filter = ClusterFilter { rule: self.rule, worker: self.worker, limit: Some(self.limit) };
        let cluster = cluster_status(&self.location.store().await?, &filter, |_| true).await.map_err(failure)?;
        let text = match self.output {
            Format::Table => tables(&cluster),
            Format::Json => serde_json::to_string_pretty(&cluster)?,
        };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}

fn tables(cluster: &Cluster) -> String {
    let Cluster { policy, imbalance, workers, rules, rule_count, moves } = cluster;
    let outages = workers
        .iter()
        .filter_map(|worker| Some(format!("The engine of `{}` is down: {}", worker.name, worker.outage.as_ref()?)));
    let stuck = rules.iter().filter_map(|rule| Some(format!("Rule `{}`: {}", rule.name, rule.problem.as_ref()?)));
    let problems = Vec::from_iter(outages.chain(stuck)).join("\n");
    let workers = workers.iter().map(|worker| {
        let Shares { cpu, memory, network } = worker.demand.shares_of(worker.capacity);
        let capacity = worker.capacity;
        [
            worker.name.clone(),
            worker.engine.clone(),
            format!("{}{}", worker.state, if worker.is_coordinator { ", coordinator" } else { "" }),
            format!("{:.0}% of {}", cpu * 100.0, cores_in_words(capacity.cpu)),
            format!("{:.0}% of {}", memory * 100.0, bytes_in_words(capacity.memory)),
            format!("{:.0}% of {}/s", network * 100.0, bytes_in_words(capacity.network)),
            worker.rules.to_string(),
            worker.feeds.to_string(),
            format!("{:.1} s", worker.lag_seconds),
        ]
    });
    let shown = rules.iter().map(|rule| {
        let cells = [
            Some(rule.name.clone()),
            rule.worker.clone(),
            match (&rule.engine, &rule.pinned_to) {
                (Some(engine), Some(pin)) if engine == pin => Some(format!("{engine}, pinned")),
                (engine, Some(pin)) => Some(format!("{}, pinned to {pin}", engine.as_deref().unwrap_or("none"))),
                (engine, None) => engine.clone(),
            },
            rule.cost.map(|cost| cores_in_words(cost.cpu)),
            rule.cost.map(|cost| bytes_in_words(cost.memory)),
            rule.cost.map(|cost| format!("{}/s", bytes_in_words(cost.network))),
            rule.lag_seconds.map(|lag| format!("{lag:.1} s")),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
    });
    let moves = moves.iter().cloned().map(|moved| {
        [moved.at.format("%Y-%m-%d %H:%M:%S").to_string(), moved.rule, moved.from, moved.to, moved.reason]
    });
    let parts = [
        format!(
            "Policy: {policy}. Imbalance: {:.0}%. Rules shown: {} of {rule_count}.",
            imbalance * 100.0,
            rules.len()
        ),
        table(["WORKER", "ENGINE", "STATE", "CPU", "MEMORY", "NETWORK", "RULES", "FEEDS", "LAG"], workers),
        table(["RULE", "WORKER", "ENGINE", "CPU", "MEMORY", "NETWORK", "LAG"], shown),
        problems,
        table(["MOVED (UTC)", "RULE", "FROM", "TO", "BECAUSE"], moves),
    ];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

/// Nothing if there are no rows.
fn table<const WIDTH: usize>(header: [&str; WIDTH], rows: impl Iterator<Item = [String; WIDTH]>) -> String {
    let rows = Vec::from_iter([header.map(String::from)].into_iter().chain(rows));
    let widths: [usize; WIDTH] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; WIDTH]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "))).trim_end().to_owned()
    };
    if rows.len() > 1 { Vec::from_iter(rows.iter().map(line)).join("\n") } else { String::new() }
}
