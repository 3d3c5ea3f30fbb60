//! The platform as real processes on loopback: an edge that takes JSON Lines on a socket, and a core of the one-machine size.

pub mod edge;
pub mod end_to_end;
mod floor;
pub mod growth;
pub mod late_rows;
pub mod latency;
mod provider;
pub mod queries;
mod site;
mod usage;

use clap::{Args, value_parser};

const RUNS: usize = 3;

#[derive(Args, Clone, Copy)]
pub struct Size {
    /// The rows of each run at full speed
    #[arg(long, default_value_t = site::rows_to_close(20), value_parser = value_parser!(u64).range(1..))]
    rows: u64,
}

/// `part` is from 0 to 1.
fn percentile(figures: impl IntoIterator<Item = f64>, part: f64) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    let rank = (figures.len() as f64 * part).ceil() as usize;
    figures.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    percentile(figures, 0.5)
}
