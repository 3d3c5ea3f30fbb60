//! The speed of rules: from a file against Apache Flink, and in memory against hand-written Rust.

pub mod alone;
mod by_hand;
pub mod examples;
pub mod flink;
pub mod growth;
mod in_memory;
pub mod many_rules;
mod replay;
mod trades;

pub use self::trades::{Options, Size};

/// Every figure is the median of this many runs.
const RUNS: usize = 3;

/// What one run gave, and what it cost.
#[derive(Debug, Clone, Copy)]
struct Run {
    results: u64,
    cpu_seconds: f64,
}

impl Run {
    fn less(self, start_up: Self) -> Self {
        Self { cpu_seconds: self.cpu_seconds - start_up.cpu_seconds, ..self }
    }

    fn millions_a_second(self, rows: usize) -> f64 {
        rows as f64 / self.cpu_seconds / 1e6
    }
}

/// Takes turns between the sides, so that a busy spell falls on all of them, and gives each side's median run.
fn side_by_side<const SIDES: usize>(
    mut sides: [&mut dyn FnMut() -> anyhow::Result<Run>; SIDES],
) -> anyhow::Result<[Run; SIDES]> {
    let mut runs = [const { Vec::new() }; SIDES];
    for _ in 0..RUNS {
        for (side, runs) in sides.iter_mut().zip(&mut runs) {
            runs.push(side()?);
        }
    }
    Ok(runs.map(|mut runs: Vec<Run>| {
        runs.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
        runs[RUNS / 2]
    }))
}

fn ensure_same_results(rule: &str, [ours, theirs]: [Run; 2]) -> anyhow::Result<()> {
    let (ours, theirs) = (ours.results, theirs.results);
    anyhow::ensure!(ours == theirs && ours > 0, "{rule}: CityPro gave {ours} results, and the other side {theirs}");
    Ok(())
}
