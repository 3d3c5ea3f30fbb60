//! The workload: one trade a millisecond, and four rules.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::NamedTempFile;

pub const RULES: [&str; 4] = ["filter", "window", "count", "pattern"];
/// It makes a tenth of the rows.
pub const BUSY_SYMBOL: &str = "S0";
const FIRST_MILLISECOND: usize = 1_735_689_600_000;

#[derive(Args, Clone)]
pub struct Size {
    /// How many rows
    #[arg(long, default_value_t = 5_000_000)]
    pub rows: usize,
}

#[derive(Args, Clone)]
pub struct Options {
    #[command(flatten)]
    pub size: Size,
    /// Only this rule; repeat for more [default: all]
    #[arg(long = "rule", value_name = "NAME", value_parser = RULES)]
    rules: Vec<String>,
}

impl Options {
    pub fn includes(&self, rule: &str) -> bool {
        self.rules.is_empty() || self.rules.iter().any(|named| named == rule)
    }
}

#[derive(Clone, Copy)]
pub struct Trades {
    pub rows: usize,
    pub symbols: u32,
    pub accounts: u32,
}

impl Trades {
    pub fn new(rows: usize) -> Self {
        Self { rows, symbols: 10_000, accounts: 100_000 }
    }

    pub fn write(self) -> anyhow::Result<NamedTempFile> {
        // Flink passes over a file whose name starts with a dot.
        let (file, mut dice) = (NamedTempFile::with_prefix("trades")?, StdRng::seed_from_u64(1));
        let mut out = BufWriter::new(File::create(&file)?);
        for millisecond in FIRST_MILLISECOND..FIRST_MILLISECOND + self.rows {
            let symbol = if dice.random_bool(0.1) { 0 } else { dice.random_range(1..self.symbols) };
            let (account, cents) = (dice.random_range(0..self.accounts), dice.random_range(0..1_000));
            let kind = if dice.random_bool(0.5) { 'F' } else { 'P' };
            writeln!(out, "{millisecond},S{symbol},{account},{kind},{}.{:02}", cents / 100, cents % 100)?;
        }
        out.flush()?;
        Ok(file)
    }
}

/// One of the workload's own files.
pub fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workload").join(name)
}

pub fn contract_file() -> PathBuf {
    file("trades.toml")
}

pub fn rule_file(rule: &str) -> PathBuf {
    file(&format!("{rule}.sql"))
}

/// Rules that each name a symbol of their own, other than the busy one.
pub fn symbol_rules(count: usize, further_condition: &str) -> Vec<String> {
    let rule = |symbol| format!("SELECT ts, account, price FROM trades WHERE symbol = 'S{symbol}' {further_condition}");
    (1..=count).map(rule).collect()
}
