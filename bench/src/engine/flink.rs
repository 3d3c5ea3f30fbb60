//! The workload from file to results, against Apache Flink. Both sides run the same SQL files.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::replay::replay;
use super::trades::{self, Options, RULES, Trades, rule_file};
use super::{Run, ensure_same_results, side_by_side};
use crate::target::{Bound, Target};

/// In the order of [`RULES`].
const TIMES_FASTER: [f64; 4] = [10.0, 10.0, 20.0, 100.0];
/// A run over this few rows is all start-up.
const START_UP_ROWS: usize = 10;

pub fn run(options: &Options) -> anyhow::Result<Vec<Target>> {
    let rows = options.size.rows;
    let (whole, tiny) = (Trades::new(rows).write()?, Trades::new(START_UP_ROWS).write()?);
    let (warm_up, mut targets) = (Trades::new(rows / 10).write()?, Vec::new());
    println!("Millions of rows per CPU-second, over {rows} rows of CSV");
    println!("{:10}{:>10}{:>10}{:>10}", "rule", "results", "CityPro", "Flink");
    for (rule, least) in RULES.into_iter().zip(TIMES_FASTER).filter(|(rule, _)| options.includes(rule)) {
        let mut flink = Flink::start()?;
        flink.run(rule, warm_up.path())?;
        let citypro = |trades| replay(&[rule_file(rule)], trades).map(|replay| replay.run);
        let runs @ [ours, theirs] =
            side_by_side([&mut || Ok(citypro(whole.path())?.less(citypro(tiny.path())?)), &mut || {
                Ok(flink.run(rule, whole.path())?.less(flink.run(rule, tiny.path())?))
            }])?;
        ensure_same_results(rule, runs)?;
        let [our_rate, their_rate] = runs.map(|run| run.millions_a_second(rows));
        println!("{rule:10}{:10}{our_rate:10.2}{their_rate:10.3}", ours.results);
        let figure = theirs.cpu_seconds / ours.cpu_seconds;
        targets.push(Target { what: format!("{rule}, times Flink's rate"), figure, bound: Bound::AtLeast(least) });
    }
    Ok(targets)
}

/// One JVM serves all of a rule's runs, so that it is measured with its code compiled.
struct Flink {
    process: Child,
    answers: BufReader<ChildStdout>,
    /// Its classes and temporary files.
    _folder: TempDir,
}

impl Flink {
    fn start() -> anyhow::Result<Self> {
        let home = std::env::var("FLINK_HOME").context("FLINK_HOME must name the folder that has Flink's lib/")?;
        let folder = tempfile::tempdir()?;
        let class_path = format!("{}:{home}/lib/*", folder.path().display());
        let mut javac = Command::new("javac");
        javac.args(["-proc:none", "-cp", &class_path, "-d"]).arg(folder.path()).arg(trades::file("Replay.java"));
        ensure!(javac.status().context("javac")?.success(), "Flink's side does not compile");

        let mut java = Command::new("java");
        // The parallel collector spends the least CPU time, and a heap that starts large seldom needs it.
        java.args(["-XX:+UseParallelGC", "-Xms3g", "-Xmx3g", "--add-opens=java.base/java.util=ALL-UNNAMED"]);
        java.arg(format!("-Djava.io.tmpdir={}", folder.path().display())).args(["-cp", &class_path, "Replay"]);
        let mut process = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("java")?;
        let answers = BufReader::new(process.stdout.take().context("Flink has no output")?);
        Ok(Self { process, answers, _folder: folder })
    }

    fn run(&mut self, rule: &str, trades: &Path) -> anyhow::Result<Run> {
        let requests = self.process.stdin.as_mut().context("Flink has no input")?;
        writeln!(requests, "{}\t{}\t{}", rule_file(rule).display(), trades.display(), rule != "filter")?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        let figures = answer.trim().split_once(' ');
        let run = figures.and_then(|(results, nanoseconds)| {
            Some(Run { results: results.parse().ok()?, cpu_seconds: nanoseconds.parse::<f64>().ok()? / 1e9 })
        });
        run.with_context(|| format!("Flink did not finish `{rule}`: {answer}"))
    }
}

impl Drop for Flink {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
