//! From when a row is due at the edge's socket until its alert comes out of a client's live stream, at half of full load.

use std::time::Duration;

use anyhow::{Context, ensure};
use citypro_model::api::Alert;
use citypro_model::time;
use citypro_runtime::blocking;
use citypro_testing::{AlertStream, Api};
use clap::{Args, ValueEnum, value_parser};
use futures::future::join_all;
use serde_json::{Value, json};

use super::provider::Schedule;
use super::site::{Layout, Site};
use super::{RUNS, Size, end_to_end, floor, median, percentile};
use crate::target::Bound::AtMost;
use crate::target::Target;

/// Prime, so that probes meet every part of whatever the platform does each second.
const PROBE_EVERY: Duration = Duration::from_millis(61);
const TIMEOUT: Duration = Duration::from_secs(120);
const ROW_A_MONTH_AHEAD: u64 = 30 * 86_400_000;
const HEAVY_QUERY: &str = "SELECT COUNT(*) FROM trades a JOIN trades b ON a.symbol = b.symbol AND a.price < b.price";

#[derive(Args)]
pub struct Options {
    /// The length of each run
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Run in only one setting [default: all]
    #[arg(long)]
    only: Option<Setting>,
    #[command(flatten)]
    size: Size,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Setting {
    /// The rule is on the edge
    Edge,
    /// The same, while a backlog of batches takes all the CPU that is left
    Backlog,
    /// The same, while four heavy queries do
    Queries,
    /// The rule is in the cluster, and rows are sent every 10 ms
    Cluster,
}

/// In milliseconds.
struct Run {
    latencies: Vec<f64>,
    /// The part of each from when the core began to store the alert.
    last_steps: Vec<f64>,
    /// The longest that a row was due and could not yet be queried.
    staleness: f64,
}

impl Run {
    fn first_steps(&self) -> impl Iterator<Item = f64> {
        self.latencies.iter().zip(&self.last_steps).map(|(whole, last)| whole - last)
    }
}

pub async fn run(options: Options) -> anyhow::Result<Vec<Target>> {
    let (rate, length) = (end_to_end::rate(options.size.rows).await? / 2.0, Duration::from_secs(options.seconds));
    let mut settings = Setting::value_variants().to_vec();
    settings.retain(|setting| options.only.is_none_or(|only| only == *setting));
    let (mut floors, mut runs) = (Vec::new(), Vec::from_iter(settings.iter().map(|_| Vec::new())));
    for round in 1..=RUNS {
        eprintln!("Round {round} of {RUNS}");
        let latencies = blocking(move || floor::measure(probing(0.0, length))).await?;
        let latencies = latencies.into_iter().map(milliseconds).collect();
        floors.push(Run { latencies, last_steps: Vec::new(), staleness: f64::NAN });
        for (setting, runs) in settings.iter().zip(&mut runs) {
            runs.push(measure(*setting, rate, length).await?);
        }
    }

    let at = |runs: &[Run], part: f64| median(runs.iter().map(|run| percentile(run.latencies.iter().copied(), part)));
    println!("Milliseconds, at {:.2} million rows a second; medians of {RUNS} runs", rate / 1e6);
    println!("setting  median  99th percentile  worst  longest until queryable");
    println!("Floor   {:7.1} {:16.1} {:6.1}", at(&floors, 0.5), at(&floors, 0.99), at(&floors, 1.0));
    let mut targets = Vec::new();
    for (setting, runs) in settings.iter().zip(&runs) {
        let (name, staleness) = (format!("{setting:?}"), median(runs.iter().map(|run| run.staleness)));
        println!("{name:7} {:7.1} {:16.1} {:6.1} {staleness:24.0}", at(runs, 0.5), at(runs, 0.99), at(runs, 1.0));
        if matches!(setting, Setting::Edge | Setting::Backlog) {
            let what = format!("Latency, {}: 99th percentile, in times the floor's", name.to_lowercase());
            targets.push(Target { what, figure: at(runs, 0.99) / at(&floors, 0.99), bound: AtMost(5.0) });
        }
        if matches!(setting, Setting::Edge | Setting::Queries) {
            let what = format!("Latency, {}: seconds from the socket until a row can be queried", name.to_lowercase());
            targets.push(Target { what, figure: staleness / 1e3, bound: AtMost(2.0) });
        }
    }
    println!("\nThe same alerts, on either side of when the core begins to store them");
    println!("setting  before: median  99th percentile  after: median  99th percentile");
    for (setting, runs) in settings.iter().zip(&runs) {
        let before = |part| median(runs.iter().map(|run| percentile(run.first_steps(), part)));
        let after = |part| median(runs.iter().map(|run| percentile(run.last_steps.iter().copied(), part)));
        let name = format!("{setting:?}");
        println!("{name:7} {:15.1} {:16.1} {:14.1} {:16.1}", before(0.5), before(0.99), after(0.5), after(0.99));
    }
    println!();
    Ok(targets)
}

fn probing(rows_per_second: f64, length: Duration) -> Schedule {
    Schedule { probe_every: Some(PROBE_EVERY), ..Schedule::from_now(rows_per_second, length) }
}

fn milliseconds(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}

async fn measure(setting: Setting, rate: f64, length: Duration) -> anyhow::Result<Run> {
    let in_cluster = Layout { edges: 2, batch_interval: "10ms", ..Layout::default() };
    let site = Site::start(if setting == Setting::Cluster { in_cluster } else { Layout::default() }).await?;
    let provider = site.provider(0)?;
    // With half of the machine to spare, the core works off up to twice as many rows as the schedule brings.
    let backlog = rate * if setting == Setting::Backlog { 2.0 * length.as_secs_f64() + 10.0 } else { 1.0 };
    site.core.signal("STOP");
    let provider = blocking(move || provider.flood(backlog as u64)).await?;
    site.core.signal("CONT");
    let mut earlier = provider.sent;
    if setting == Setting::Cluster {
        // A silent edge would make the count hold back every row, and its checkpoints would be all that is measured.
        let other = site.provider(1)?.skip_to(ROW_A_MONTH_AHEAD);
        earlier += blocking(move || other.flood(1)?.finish()).await?;
    }
    match setting {
        Setting::Backlog => site.has_alerted(earlier).await,
        _ => site.has_stored(earlier).await?,
    }

    let (stream, schedule) = (AlertStream::open(&site.api).await, probing(rate, length));
    let sending = async { blocking(move || provider.keep_to(schedule)?.finish()).await };
    let watching = async { tokio::time::timeout(length + TIMEOUT, watch(stream, schedule)).await? };
    let (sent, (latencies, last_steps), staleness) = tokio::select! {
        outcome = async { tokio::try_join!(sending, watching, staleness(&site, schedule, earlier)) } => outcome?,
        _ = join_all((0..4).map(|_| keep_querying(&site.api))), if setting == Setting::Queries => unreachable!(),
    };
    if setting == Setting::Backlog {
        ensure!(sent - site.stored().await? > 2 * rate as u64, "the backlog did not last the run");
    }
    Ok(Run { latencies, last_steps, staleness })
}

/// Gives each probe's latency, and its last steps. Every probe must come, once.
async fn watch(mut stream: AlertStream, schedule: Schedule) -> anyhow::Result<(Vec<f64>, Vec<f64>)> {
    let (mut dues, mut latencies, mut last_steps) = (Vec::from_iter(schedule.probes().map(Some)), vec![], vec![]);
    while latencies.len() < dues.len() {
        let alert: Alert = serde_json::from_slice(&stream.next_alert().await)?;
        if let Some(number) = serde_json::from_str::<Value>(alert.data.text())?["account"].as_u64() {
            let due = dues.get_mut(number as usize).and_then(Option::take).context("a probe came twice")?;
            latencies.push(milliseconds(due.elapsed()));
            last_steps.push((time::now() - alert.raised_at.timestamp_micros()) as f64 / 1e3);
        }
    }
    Ok((latencies, last_steps))
}

async fn staleness(site: &Site, schedule: Schedule, earlier: u64) -> anyhow::Result<f64> {
    let mut longest = 0.0_f64;
    while schedule.start.elapsed() < schedule.length {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let reached = (site.stored().await? as f64 - earlier as f64) / schedule.rows_per_second;
        longest = longest.max(schedule.start.elapsed().as_secs_f64() - reached);
    }
    Ok(longest * 1e3)
}

/// The query outlasts its limit of time or of memory, so its answer does not matter.
async fn keep_querying(api: &Api) {
    loop {
        api.call("POST", "query", json!({ "sql": HEAVY_QUERY, "purpose": "a benchmark" })).await;
    }
}
