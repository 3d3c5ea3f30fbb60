//! Benchmarks. Each prints its figures and gives its targets. A new one is a module, and a variant of [`Benchmark`].

mod engine;
mod placement;
mod platform;
mod target;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::target::Target;

const NAME: &str = "scripts/bench";

/// Runs a benchmark, or with no name all of them. The exit status is 1 if a target is missed.
#[derive(Parser)]
#[command(bin_name = NAME)]
struct Arguments {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Four rules from a CSV file to their results, against Apache Flink
    Flink(engine::Options),
    /// The engine on batches in memory, against hand-written Rust
    Engine(engine::Options),
    /// The time and memory of many rules
    Rules(engine::Size),
    /// The DEBS 2013 queries and a distance join
    Examples(engine::Size),
    /// Ten times the rows, keys and rules
    Growth(engine::Size),
    /// The four placement policies, under shifting and steady input rates
    Placement(placement::Options),
    /// An edge's rate against serde_json, its memory, and the size of its binary
    Edge(platform::Size),
    /// From a socket to stored and queryable, and memory over ten minutes
    EndToEnd(platform::end_to_end::Options),
    /// The same path, with one row in a hundred late
    LateRows(platform::Size),
    /// From a socket to a client's live stream of alerts
    Latency(platform::latency::Options),
    /// Queries over 50 million stored events, against DuckDB
    Queries(platform::queries::Options),
    /// What ten times the edges cost the core
    ManyEdges(platform::growth::Options),
}

impl Benchmark {
    fn all() -> Vec<Self> {
        let with_defaults = |command: &clap::Command| Arguments::parse_from([NAME, command.get_name()]).benchmark;
        Arguments::command().get_subcommands().filter_map(with_defaults).collect()
    }

    async fn run(self) -> anyhow::Result<Vec<Target>> {
        match self {
            Self::Flink(options) => engine::flink::run(&options),
            Self::Engine(options) => engine::alone::run(&options),
            Self::Rules(size) => engine::many_rules::run(size),
            Self::Examples(size) => engine::examples::run(size),
            Self::Growth(size) => engine::growth::run(size),
            Self::Placement(options) => placement::run(options).await,
            Self::Edge(size) => platform::edge::run(size).await,
            Self::EndToEnd(options) => platform::end_to_end::run(options).await,
            Self::LateRows(size) => platform::late_rows::run(size).await,
            Self::Latency(options) => platform::latency::run(options).await,
            Self::Queries(options) => platform::queries::run(options).await,
            Self::ManyEdges(options) => platform::growth::run(options).await,
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let mut targets = Vec::new();
    for benchmark in Arguments::parse().benchmark.map_or_else(Benchmark::all, |named| vec![named]) {
        targets.extend(benchmark.run().await?);
    }
    targets.iter().for_each(|target| println!("{target}"));
    Ok(if targets.iter().all(Target::is_hit) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
