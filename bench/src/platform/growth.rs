//! What ten times the edges cost the core, when each sends the same rows.

use citypro_broker::blocking;
use futures::future::try_join_all;

use super::site::{Layout, Site, rows_to_close};
use super::{RUNS, median, usage};
use crate::target::Bound::AtMost;
use crate::target::Target;

const FEW: usize = 4;
const ROWS_PER_EDGE: u64 = rows_to_close(1);

pub async fn run() -> anyhow::Result<Vec<Target>> {
    println!("The core and its worker, for {ROWS_PER_EDGE} rows from each edge\nedges  CPU-seconds  anonymous MB");
    let mut ratios = Vec::new();
    for _ in 0..RUNS {
        let few = cpu_seconds_for(FEW).await?;
        ratios.push(cpu_seconds_for(10 * FEW).await? / few);
    }
    println!();
    let what = "Growth: the core's time for ten times the edges".into();
    Ok(vec![Target { what, figure: median(ratios), bound: AtMost(12.0) }])
}

async fn cpu_seconds_for(edges: usize) -> anyhow::Result<f64> {
    let site = Site::start(Layout { edges, ..Layout::default() }).await?;
    let providers = (0..edges).map(|edge| site.provider(edge)).collect::<Result<Vec<_>, _>>()?;
    let before = usage::cpu_seconds(&site.core)?;
    let sending = providers.into_iter().map(|provider| blocking(move || provider.flood(ROWS_PER_EDGE)?.finish()));
    site.has_stored(try_join_all(sending).await?.into_iter().sum()).await?;
    site.has_alerted(ROWS_PER_EDGE).await;
    let seconds = usage::cpu_seconds(&site.core)? - before;
    println!("{edges:5} {seconds:12.2} {:13.0}", usage::memory(&site.core)?.anonymous);
    Ok(seconds)
}
