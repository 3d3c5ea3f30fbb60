//! The edge alone: its rate against merely parsing the same bytes, its memory, and the size of its binary.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use citypro_runner::cpu_seconds_of;
use citypro_runtime::blocking;
use serde::Deserialize;

use super::provider::{Schedule, write_rows};
use super::site::{Layout, Site};
use super::{RUNS, Size, median, usage};
use crate::target::Bound::{AtLeast, AtMost};
use crate::target::Target;

/// What eKuiper publishes for a Raspberry Pi 3B+.
const LIGHT_ROWS_PER_SECOND: f64 = 12_000.0;
/// Long enough to close two windows.
const LIGHT_LENGTH: Duration = Duration::from_secs(105);

#[derive(Deserialize)]
#[expect(dead_code, reason = "parsing is all that is measured")]
struct Trade<'a> {
    at: i64,
    symbol: &'a str,
    account: i64,
    kind: &'a str,
    price: f64,
}

/// In rows a second.
pub struct Rate {
    pub by_the_clock: f64,
    by_cpu: f64,
}

pub async fn run(Size { rows }: Size) -> anyhow::Result<Vec<Target>> {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        runs.push((blocking(move || parsing_rate(rows)).await?, rate(rows).await?));
    }
    let millions = |figure: fn(&(f64, Rate)) -> f64| median(runs.iter().map(figure)) / 1e6;
    println!("Million rows a second, of {rows}; medians of {RUNS}");
    println!("serde_json, into a struct that borrows {:6.2}", millions(|(parsing, _)| *parsing));
    println!("the edge                               {:6.2}", millions(|(_, edge)| edge.by_the_clock));
    println!("the edge, for each CPU-second          {:6.2}\n", millions(|(_, edge)| edge.by_cpu));

    let binary = citypro_testing::setting("CITYPRO_EDGE_BIN");
    let peak = light_memory(Path::new(&binary)).await?;
    println!("At {LIGHT_ROWS_PER_SECOND} rows a second, the edge had at most {:.1} MB resident\n", peak.resident);
    Ok(vec![
        Target {
            what: "Edge: rate, in times that of serde_json".into(),
            figure: median(runs.iter().map(|(parsing, edge)| edge.by_the_clock / parsing)),
            bound: AtLeast(1.0 / 3.0),
        },
        Target { what: "Edge: MB of anonymous memory".into(), figure: peak.anonymous, bound: AtMost(30.0) },
        Target {
            what: "Edge: MB of its own binary".into(),
            figure: std::fs::metadata(binary)?.len() as f64 / 1e6,
            bound: AtMost(60.0),
        },
    ])
}

fn parsing_rate(rows: u64) -> anyhow::Result<f64> {
    let (mut bytes, mut seconds, mut parsed) = (Vec::new(), 0.0, 0);
    for first in (0..rows).step_by(4096) {
        bytes.clear();
        write_rows(first..rows.min(first + 4096), &mut bytes);
        let (found, spent) = cpu_seconds_of(|| {
            let mut trades = serde_json::Deserializer::from_str(str::from_utf8(&bytes)?).into_iter::<Trade>();
            anyhow::Ok(trades.try_fold(0, |found, trade| black_box(trade).map(|_| found + 1))?)
        });
        (parsed, seconds) = (parsed + found?, seconds + spent);
    }
    anyhow::ensure!(parsed == rows, "serde_json found {parsed} rows of {rows}");
    Ok(rows as f64 / seconds)
}

/// Until every row is acknowledged and the rule's last alert is at the core. The rows stay in the cache.
pub async fn rate(rows: u64) -> anyhow::Result<Rate> {
    let site = Site::start(Layout { batch_interval: "1h", ..Layout::default() }).await?;
    let (provider, cpu_before, start) = (site.provider(0)?, usage::cpu_seconds(&site.edges[0])?, Instant::now());
    let rows = blocking(move || provider.flood(rows)?.finish()).await?;
    site.has_alerted(rows).await;
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), usage::cpu_seconds(&site.edges[0])? - cpu_before);
    Ok(Rate { by_the_clock: rows as f64 / seconds, by_cpu: rows as f64 / cpu })
}

/// The most that is seen, while it also sends its rows to the core.
async fn light_memory(binary: &Path) -> anyhow::Result<usage::Memory> {
    let site = Site::start(Layout { edge_binary: Some(binary), ..Layout::default() }).await?;
    let (provider, schedule) = (site.provider(0)?, Schedule::from_now(LIGHT_ROWS_PER_SECOND, LIGHT_LENGTH));
    let sending = tokio::task::spawn_blocking(move || provider.keep_to(schedule)?.finish());
    let mut peak = usage::memory(&site.edges[0])?;
    while !sending.is_finished() {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let now = usage::memory(&site.edges[0])?;
        (peak.anonymous, peak.resident) = (peak.anonymous.max(now.anonymous), peak.resident.max(now.resident));
    }
    let rows = sending.await??;
    site.has_alerted(rows).await;
    site.has_stored(rows).await.map(|()| peak)
}
