//! The rules, contracts and tables that `check` and `replay` are given.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use citypro_engine::{Catalog, Plan, RuleError};
use citypro_model::Contract;
use clap::Args;

use super::Failure;
use super::input::{load_contract, require_file};
use crate::flag_error::FlagError;

#[derive(Args)]
pub struct RuleOptions {
    /// Rule files. Each is named by its stem, under which the others can read its results
    #[arg(value_name = "RULE.sql", required = true)]
    pub files: Vec<PathBuf>,
    /// The schema contract of a feed; repeat for each feed
    #[arg(long = "contract", value_name = "CONTRACT.toml")]
    contracts: Vec<PathBuf>,
    /// A reference table, from a CSV or GeoJSON file; repeat for each table
    #[arg(long = "table", value_name = "NAME=FILE", value_parser = named_file)]
    tables: Vec<(String, PathBuf)>,
}

/// A rule's name and plan, or why it is refused.
pub type Compiled = Result<(String, Plan), Failure>;

impl RuleOptions {
    pub fn contracts(&self) -> Result<Vec<Contract>, Failure> {
        let mut contracts: Vec<Contract> = Vec::new();
        for path in &self.contracts {
            let contract = load_contract(path)?;
            let cause = match &contract {
                Contract { feed, .. } if feed.is_empty() => {
                    "a feed needs a name: add feed = \"NAME\" at the top".into()
                }
                Contract { time: None, .. } => "a feed needs an event time: add time = \"FIELD\" at the top".into(),
                Contract { feed, .. } if contracts.iter().any(|other| other.feed == *feed && *other != contract) => {
                    format!("feed `{feed}` already has another contract")
                }
                _ => {
                    contracts.push(contract);
                    continue;
                }
            };
            return Err(Failure::wrong(format!("{}: {cause}", path.display())));
        }
        Ok(contracts)
    }

    pub fn compile(&self, contracts: &[Contract]) -> Result<Vec<Compiled>, Failure> {
        let mut catalog = Catalog::default();
        contracts.iter().for_each(|contract| citypro_runner::catalog::add_contract(&mut catalog, contract));
        for (name, path) in &self.tables {
            require_file(path)?;
            catalog.add_table(name, citypro_formats::read_table(path)?);
        }
        let mut rules: Vec<(String, String)> = Vec::new();
        let mut names = HashSet::new();
        for path in &self.files {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if !names.insert(name.clone()) {
                return Err(Failure::wrong(format!(
                    "{}: another rule is named `{name}`; rename one file",
                    path.display()
                )));
            }
            let sql = citypro_formats::read_text(path).map_err(Failure::wrong)?;
            catalog.add_rule(&name, &sql);
            rules.push((name, sql));
        }
        let compiled = rules.into_iter().zip(&self.files).map(|((name, sql), path)| {
            let plan = citypro_engine::compile(&sql, &catalog).map_err(|error| {
                let hint = if contracts.is_empty() { "\n  no feed is known; give each one's --contract" } else { "" };
                Failure::wrong(format!("{}{hint}", show(path, &sql, &error)))
            })?;
            plan.warnings().iter().for_each(|warning| eprintln!("warning: {}: {warning}", path.display()));
            Ok((name, plan))
        });
        Ok(compiled.collect())
    }
}

/// The error, over the part of the line that it points at.
fn show(path: &Path, sql: &str, error: &RuleError) -> String {
    const CONTEXT: usize = 60;
    let line = sql.lines().nth((error.line as usize).saturating_sub(1)).unwrap_or_default();
    let column = (error.column as usize).saturating_sub(1);
    let shown = line.chars().skip(column.saturating_sub(CONTEXT)).take(2 * CONTEXT);
    let shown: String = shown.map(|sign| if sign.is_control() { ' ' } else { sign }).collect();
    format!("{}, {error}\n    {shown}\n    {}^", path.display(), " ".repeat(column.min(CONTEXT)))
}

pub fn named_file(text: &str) -> Result<(String, PathBuf), FlagError> {
    match text.split_once('=') {
        Some((name, path)) if !name.trim().is_empty() && !path.is_empty() => Ok((name.trim().into(), path.into())),
        _ => Err(FlagError::Unfit("give the name that rules use, then `=`, then the file")),
    }
}
