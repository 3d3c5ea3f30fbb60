//! Runs `citypro replay` over trades, as a user would.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use super::Run;
use super::trades::contract_file;

/// GNU time gives the peak of memory in KiB, and the shell gives CPU time to the millisecond.
const MEASURED: &str = r#"TIMEFORMAT='%3U %3S'; time env time --format %M "$@""#;

pub struct Replay {
    pub run: Run,
    pub peak_megabytes: f64,
}

pub fn replay(rules: &[PathBuf], trades: &Path) -> anyhow::Result<Replay> {
    let citypro = std::env::var_os("CITYPRO_BIN").context("CITYPRO_BIN must name the citypro binary")?;
    let mut command = Command::new("bash");
    command.env("LC_ALL", "C").args(["-c", MEASURED, "bash"]).arg(citypro).arg("replay").args(rules);
    command.args(["--as-arrived", "--strict", "--output", "count", "--contract"]).arg(contract_file());
    let output = command.arg("--input").arg(format!("trades={}", trades.display())).output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the replay failed: {report}");

    let mut figures = report.split_whitespace().rev().map(str::parse::<f64>);
    let mut figure = || figures.next().and_then(Result::ok).with_context(|| format!("no figures end this: {report}"));
    let (system, user, kibibytes) = (figure()?, figure()?, figure()?);
    let results = String::from_utf8(output.stdout)?.trim().parse()?;
    Ok(Replay { run: Run { results, cpu_seconds: user + system }, peak_megabytes: kibibytes * 1024.0 / 1e6 })
}
