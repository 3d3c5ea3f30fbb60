//! What ten times the edges cost the core, when each sends the same rows.

use citypro_runtime::blocking;
use clap::{Args, value_parser};
use futures::future::try_join_all;

use super::site::{Layout, Site, rows_to_close};
use super::{RUNS, median, usage};
use crate::target::Bound::AtMost;
use crate::target::Target;

const FEW: usize = 4;

#[derive(Args)]
pub struct Options {
    /// The rows from each edge
    #[arg(long, default_value_t = rows_to_close(1), value_parser = value_parser!(u64).range(1..))]
    rows: u64,
}

pub async fn run(Options { rows }: Options) -> anyhow::Result<Vec<Target>> {
    println!("The core and its worker, for {rows} rows from each edge\nedges  CPU-seconds  anonymous MB");
    let mut ratios = Vec::new();
    for _ in 0..RUNS {
        let few = cpu_seconds_for(FEW, rows).await?;
        ratios.push(cpu_seconds_for(10 * FEW, rows).await? / few);
    }
    println!();
    let what = "Growth: the core's time for ten times the edges".into();
    Ok(vec![Target { what, figure: median(ratios), bound: AtMost(12.0) }])
}

async fn cpu_seconds_for(edges: usize, rows: u64) -> anyhow::Result<f64> {
    let site = Site::start(Layout { edges, ..Layout::default() }).await?;
    let providers = (0..edges).map(|edge| site.provider(edge)).collect::<Result<Vec<_>, _>>()?;
    let before = usage::cpu_seconds(&site.core)?;
    let sending = providers.into_iter().map(|provider| blocking(move || provider.flood(rows)?.finish()));
    site.has_stored(try_join_all(sending).await?.into_iter().sum()).await?;
    site.has_alerted(rows).await;
    let seconds = usage::cpu_seconds(&site.core)? - before;
    println!("{edges:5} {seconds:12.2} {:13.0}", usage::memory(&site.core)?.anonymous);
    Ok(seconds)
}
