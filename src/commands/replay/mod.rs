//! `citypro replay`

mod recording;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use chrono_tz::Tz;
use citypro_engine::limits::DEFAULT_STATE_BUDGET_BYTES;
use citypro_engine::{Engine, Output};
use citypro_model::{Contract, name};
use clap::Args;

use self::recording::Recording;
use super::Failure;
use super::contract::{infer, parse_encoding, parse_timezone};
use super::input::{Printer, RowOptions};
use super::rule_files::{RuleOptions, named_file};

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    rules: RuleOptions,
    /// A file of a feed's rows; repeat for more feeds, or more files of one. A feed with no contract gets an inferred one
    #[arg(long = "input", value_name = "FEED=FILE", value_parser = named_file, required = true)]
    inputs: Vec<(String, PathBuf)>,
    /// Keep file order and apply each contract's `lateness`, as a live feed would [default: order by event time]
    #[arg(long)]
    as_arrived: bool,
    /// For a feed with no contract, the zone of times that have no offset [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_timezone)]
    timezone: Option<Tz>,
    /// For an input with no contract, the encoding of its text [default: UTF-8, or else a guess]
    #[arg(long, value_name = "LABEL", value_parser = parse_encoding)]
    encoding: Option<String>,
    /// The most state that each rule may keep, in MiB
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_STATE_BUDGET_BYTES >> 20)]
    state_budget: u64,
    #[command(flatten)]
    rows: RowOptions,
}

impl Replay {
    pub fn run(self) -> Result<(), Failure> {
        let contracts = self.contracts()?;
        let rules = self.rules.compile(&contracts)?.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut engine = Engine::with_state_budget(self.state_budget.saturating_mul(1 << 20));
        for (rule, plan) in &rules {
            if let Some(feed) = plan.feeds().iter().find(|feed| self.files_of(feed).is_empty()) {
                return Err(Failure::wrong(format!(
                    "rule `{rule}` reads `{feed}`, which has no rows; add --input {feed}=FILE"
                )));
            }
            engine.add_rule(rule, plan.clone(), None)?;
        }
        let mut recordings = Vec::new();
        for contract in &contracts {
            if rules.iter().any(|(_, plan)| plan.feeds().contains(&contract.feed)) {
                recordings.push(Recording::open(contract, &self.files_of(&contract.feed), self.as_arrived)?);
            }
        }

        let mut printer = self.rows.printer();
        // Taking from the feed that is furthest behind keeps the rules' state as small as it would be live.
        while let Some(recording) =
            recordings.iter_mut().filter(|feed| !feed.has_ended()).min_by_key(|feed| feed.watermark())
        {
            recording.play(&mut engine)?.iter().try_for_each(|output| print(&mut printer, output, rules.len() > 1))?;
        }
        let results = printer.finish()?;

        let accounts: Vec<_> = recordings.iter().flat_map(|recording| recording.conclude(&self.rows)).collect();
        let healths: Vec<_> = rules.iter().map(|(rule, _)| report_health(&mut engine, rule)).collect();
        eprintln!("{results} {}", if results == 1 { "result" } else { "results" });
        accounts.into_iter().chain(healths).collect()
    }

    fn files_of(&self, feed: &str) -> Vec<&PathBuf> {
        self.inputs.iter().filter(|(name, _)| name == feed).map(|(_, path)| path).collect()
    }

    /// The given contracts, and an inferred one for each other input.
    fn contracts(&self) -> Result<Vec<Contract>, Failure> {
        let mut contracts = self.rules.contracts()?;
        for (feed, path) in &self.inputs {
            if contracts.iter().any(|contract| contract.feed == *feed) {
                continue;
            }
            let unfed =
                contracts.iter().map(|contract| contract.feed.as_str()).filter(|feed| self.files_of(feed).is_empty());
            if let Some(meant) = name::closest(feed, unfed) {
                return Err(Failure::wrong(format!(
                    "--input names `{feed}`, which has no contract; did you mean `{meant}`?"
                )));
            }
            // A guess at the key is no reason to drop a row.
            let contract = Contract {
                feed: feed.clone(),
                key: Vec::new(),
                ..infer(path, self.timezone, self.encoding.as_deref())?
            };
            let Some(time) = &contract.time else {
                let advice = "`citypro contract infer` prints a contract, to be edited and given as --contract";
                return Err(Failure::wrong(format!(
                    "{}: no column looks like an event time; {advice}",
                    path.display()
                )));
            };
            eprintln!("`{feed}` has no contract, so one was inferred, with `{time}` as its event time");
            contracts.push(contract);
        }
        Ok(contracts)
    }
}

fn print(printer: &mut Printer, output: &Output, names_rule: bool) -> Result<(), Failure> {
    if !names_rule {
        return printer.print(&output.rows);
    }
    let rule: ArrayRef = Arc::new(StringArray::from(vec![&*output.rule; output.rows.num_rows()]));
    let names = output.rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let columns = [("_rule", rule)].into_iter().chain(names.zip(output.rows.columns().iter().cloned()));
    printer.print(&RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

/// Faults cost single values and are a warning. A degraded rule's results cannot be trusted, which is a failure.
fn report_health(engine: &mut Engine, rule: &str) -> Result<(), Failure> {
    let status = engine.status(rule).unwrap_or_default();
    if let Some(cause) = status.last_fault {
        eprintln!(
            "warning: rule `{rule}` took values that it could not compute as null: {}, the last for: {cause}",
            status.faults
        );
    }
    if engine.take_forgotten(rule).is_some() {
        let cause = "went over its budget and evicted state, so its results may be wrong; raise --state-budget";
        return Err(anyhow!("rule `{rule}` {cause}").into());
    }
    status.degraded.map_or(Ok(()), |cause| Err(anyhow!("rule `{rule}` is degraded: {cause}").into()))
}
