//! Analysts' queries through the API, against DuckDB on the same files.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use citypro_runtime::blocking;
use citypro_store::Store;
use citypro_testing::process::outcome;
use clap::{Args, value_parser};
use serde_json::Value;

use super::provider::time_of;
use super::site::{Layout, Site};
use super::{RUNS, median};
use crate::target::Bound::AtMost;
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    /// How many events are stored
    #[arg(long, default_value_t = 50_000_000, value_parser = value_parser!(u64).range(1..))]
    rows: u64,
}

/// `{noon}` is the middle of the rows' time.
const QUERIES: [(&str, &str); 6] = [
    ("filter", "SELECT COUNT(*) FROM trades WHERE price > 6"),
    ("by symbol", "SELECT symbol, COUNT(*), ROUND(AVG(price), 3) FROM trades GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"),
    ("by minute", r#"SELECT COUNT(*) FROM trades WHERE symbol = 'S0' GROUP BY DATE_TRUNC('minute', "at") ORDER BY 1"#),
    ("one account", "SELECT symbol, kind, price FROM trades WHERE account = 4711 ORDER BY 1, 2, 3"),
    ("distinct", "SELECT kind, COUNT(DISTINCT account) FROM trades GROUP BY 1 ORDER BY 1"),
    (
        "one hour",
        r#"SELECT account, COUNT(*) FROM trades WHERE "at" >= '{noon}' AND "at" < '{one}'
                    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"#,
    ),
];

/// Times the second of two runs, so that both sides are warm.
const DUCKDB: &str = "import duckdb, json, sys, time
duckdb.sql('SET enable_progress_bar = false')
duckdb.read_parquet(sys.argv[2:]).create_view('trades')
duckdb.sql(sys.argv[1]).fetchall()
start = time.perf_counter()
rows = duckdb.sql(sys.argv[1]).fetchall()
print(json.dumps([time.perf_counter() - start, rows, duckdb.__version__]))";

pub async fn run(Options { rows }: Options) -> anyhow::Result<Vec<Target>> {
    let site = Site::start(Layout::default()).await?;
    let provider = site.provider(0)?;
    eprintln!("Storing {rows} rows");
    site.has_stored(blocking(move || provider.flood(rows)?.finish()).await?).await?;
    let files = settled_files(&site).await?;
    let bytes: u64 = files.iter().map(|file| std::fs::metadata(file).map(|found| found.len())).sum::<Result<_, _>>()?;
    println!(
        "Seconds, over {rows} rows in {} files of {} MB in all; medians of {RUNS}",
        files.len(),
        bytes / 1_000_000
    );

    let instant = |row: u64| citypro_model::time::instant(time_of(row).cast_signed() * 1000).to_rfc3339();
    let mut targets = Vec::new();
    for (name, sql) in QUERIES {
        let sql = sql.replace("{noon}", &instant(rows / 2)).replace("{one}", &instant(rows / 2 + 3_600_000));
        let (mut runs, mut version) = (Vec::new(), String::new());
        site.api.query(&sql).await;
        for _ in 0..RUNS {
            let start = Instant::now();
            let (answer, ours) = (site.api.query(&sql).await, start.elapsed().as_secs_f64());
            let (theirs, expected);
            (theirs, expected, version) = duckdb(&sql, &files)?;
            ensure!(answer == expected, "for `{name}`, CityPro gives {answer} and DuckDB {expected}");
            runs.push((ours, theirs));
        }
        let (ours, theirs) = (median(runs.iter().map(|run| run.0)), median(runs.iter().map(|run| run.1)));
        println!("{name:12} CityPro {ours:6.3}   DuckDB {version} {theirs:6.3}");
        let figure = median(runs.iter().map(|(ours, theirs)| ours / theirs));
        targets.push(Target { what: format!("Query, {name}: time, in times DuckDB's"), figure, bound: AtMost(2.0) });
    }
    println!();
    Ok(targets)
}

/// Those that count, once merging has come to rest.
async fn settled_files(site: &Site) -> anyhow::Result<Vec<String>> {
    let folder = site.folder.path().join("citypro-data/core");
    let (store, mut before) = (Store::sqlite(&folder.join("citypro.sqlite")).await?, Vec::new());
    loop {
        let listing = sqlx::query_scalar("SELECT path FROM event_files WHERE retired_at IS NULL ORDER BY earliest");
        let paths: Vec<String> = listing.fetch_all(store.pool()).await?;
        if paths == before {
            return Ok(paths.iter().map(|path| format!("{}/events/{path}", folder.display())).collect());
        }
        before = paths;
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}

fn duckdb(sql: &str, files: &[String]) -> anyhow::Result<(f64, Value, String)> {
    let mut python = Command::new(citypro_testing::setting("CITYPRO_TEST_PYTHON"));
    let (status, printed, complaint) = outcome(python.args(["-c", DUCKDB, sql]).args(files));
    ensure!(status == 0, "DuckDB failed: {complaint}");
    Ok(serde_json::from_str(&printed)?)
}
