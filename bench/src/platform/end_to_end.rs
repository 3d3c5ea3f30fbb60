//! From the edge's socket until a query counts the rows, and the memory of both processes over a long run.

use std::time::{Duration, Instant};

use citypro_runtime::blocking;
use clap::{Args, value_parser};

use super::provider::Schedule;
use super::site::{Layout, Site};
use super::{RUNS, Size, edge, median, usage};
use crate::target::Bound::{AtLeast, AtMost};
use crate::target::Target;

/// The part of the full rate that the long run keeps up. At more, rows would only pile up in the edge's cache.
const LONG_LOAD: f64 = 0.8;

#[derive(Args)]
pub struct Options {
    /// The length of the long run
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(3..=14))]
    minutes: u64,
    #[command(flatten)]
    size: Size,
}

pub async fn run(options: Options) -> anyhow::Result<Vec<Target>> {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        runs.push((edge::rate(options.size.rows).await?.by_the_clock, rate(options.size.rows).await?));
    }
    let (alone, whole) = (median(runs.iter().map(|run| run.0)), median(runs.iter().map(|run| run.1)));
    println!("Million rows a second: {:.2} for the edge alone, and {:.2} end to end\n", alone / 1e6, whole / 1e6);

    let minutes = memory_by_minute(whole * LONG_LOAD, options.minutes).await?;
    // The first minute fills caches.
    let (earlier, later) = minutes[1..].split_at(minutes.len() / 2);
    Ok(vec![
        Target {
            what: "End to end: rate, in times that of the edge alone".into(),
            figure: median(runs.iter().map(|(alone, whole)| whole / alone)),
            bound: AtLeast(0.5),
        },
        Target {
            what: "End to end: memory in the later minutes, in times that in the earlier".into(),
            figure: median(later.iter().copied()) / median(earlier.iter().copied()),
            bound: AtMost(1.1),
        },
    ])
}

/// In rows a second.
pub async fn rate(rows: u64) -> anyhow::Result<f64> {
    let site = Site::start(Layout::default()).await?;
    let (provider, start) = (site.provider(0)?, Instant::now());
    let rows = blocking(move || provider.flood(rows)?.finish()).await?;
    site.has_stored(rows).await?;
    site.has_alerted(rows).await;
    Ok(rows as f64 / start.elapsed().as_secs_f64())
}

/// The median of each minute's anonymous memory, for the two processes together.
async fn memory_by_minute(rows_per_second: f64, minutes: u64) -> anyhow::Result<Vec<f64>> {
    let site = Site::start(Layout::default()).await?;
    let (provider, schedule) = (site.provider(0)?, Schedule::from_now(rows_per_second, Duration::from_mins(minutes)));
    let sending = tokio::task::spawn_blocking(move || provider.keep_to(schedule)?.finish());
    println!("At {:.2} million rows a second\nminute  edge, MB  core, MB  seconds behind", rows_per_second / 1e6);
    let mut sums = Vec::new();
    for minute in 1..=minutes {
        let mut seen = Vec::new();
        while schedule.start.elapsed() < Duration::from_mins(minute) {
            tokio::time::sleep(Duration::from_millis(330)).await;
            seen.push((usage::memory(&site.edges[0])?.anonymous, usage::memory(&site.core)?.anonymous));
        }
        let (edge, core) = (median(seen.iter().map(|both| both.0)), median(seen.iter().map(|both| both.1)));
        let behind = schedule.start.elapsed().as_secs_f64() - site.stored().await? as f64 / rows_per_second;
        println!("{minute:6} {edge:9.0} {core:9.0} {behind:15.1}");
        sums.push(edge + core);
    }
    let rows = sending.await??;
    site.has_stored(rows).await?;
    site.has_alerted(rows).await;
    println!("All {rows} rows were stored\n");
    Ok(sums)
}
