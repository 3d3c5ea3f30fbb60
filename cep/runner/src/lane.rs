//! The rules that share one thread and one engine.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use citypro_engine::{Engine, Output, Plan};
use citypro_model::link::RuleHealth;
use citypro_model::load::{Resources, RuleLoad};
use citypro_model::name::changes_feed;
use citypro_model::result::{RuleResult, RuleVersion};
use tokio::time::Instant;

use crate::checkpoint::{Checkpoint, SavedInput};
use crate::going_on::{self, RunAhead};
use crate::meter::{Rate, cpu_seconds_of};
use crate::reader::{Reader, Taken};
use crate::readers::{ReaderId, Readers};
use crate::{Standing, results};

#[derive(Default)]
pub struct Lane {
    pub engine: Engine,
    /// By name.
    pub rules: HashMap<String, Running>,
}

pub struct Running {
    pub version: RuleVersion,
    pub plan: Plan,
    pub inputs: Vec<Input>,
    pub go_on_after: Option<Duration>,
    pub run_ahead: Option<RunAhead>,
    /// It has read something since its last checkpoint.
    pub is_unsaved: bool,
    /// Since it last took a message.
    spent: Resources,
    started_at: Instant,
    lost_results: Option<String>,
}

pub struct Input {
    pub reader: ReaderId,
    missing_rows: u64,
    cpu: Rate,
    result_bytes: Rate,
}

/// One of the tables that a plan reads: a feed's rows, or its revisions, which are timed by when they came.
pub struct Stream<'a> {
    pub reader: &'a Reader,
    pub is_revisions: bool,
}

impl Lane {
    /// Gives a message to the rules that `reader` serves. With their results comes the CPU that they were charged.
    pub fn take(&mut self, reader: ReaderId, taken: &Taken) -> (Vec<RuleResult>, f64) {
        let uncounted = |rules: &HashMap<String, Running>| rules.values().map(|rule| rule.spent.cpu).sum::<f64>();
        let before = uncounted(&self.rules);
        let outputs = taken.delivery.give(&mut self.engine, &mut |name, work| {
            let rule = self.rules.get_mut(going_on::original(name));
            if let Some(rule) = rule.filter(|rule| rule.inputs.iter().any(|input| input.reader == reader)) {
                rule.spent.cpu += cpu_seconds_of(work).1;
            }
        });
        let results = self.results(&outputs);
        let charged = uncounted(&self.rules) - before;
        for rule in self.rules.values_mut() {
            let Some(input) = rule.inputs.iter_mut().find(|input| input.reader == reader) else { continue };
            let spent = std::mem::take(&mut rule.spent);
            input.cpu.add(spent.cpu, taken.pace);
            input.result_bytes.add(spent.network, taken.pace);
            input.missing_rows += taken.delivery.missing_rows;
            rule.is_unsaved = true;
        }
        (results, charged)
    }

    pub fn results(&mut self, outputs: &[Output]) -> Vec<RuleResult> {
        let mut all = Vec::new();
        for output in outputs {
            let name = going_on::original(&output.rule);
            let Some(rule) = self.rules.get_mut(name) else { continue };
            let unconfirmed_until = rule.run_ahead.as_ref().filter(|_| name != &*output.rule).map(|copy| copy.assumed);
            let (results, cpu) = cpu_seconds_of(|| results::from_output(&rule.version, output, unconfirmed_until));
            rule.spent.cpu += cpu;
            match results {
                Ok(results) => {
                    rule.spent.network += results.iter().map(|result| result.data.text().len()).sum::<usize>() as f64;
                    all.extend(results);
                }
                Err(error) => rule.lost_results = Some(format!("some results could not be written: {error:#}")),
            }
        }
        going_on::drop_confirmed(&mut all);
        all
    }

    /// Of the rules that have read something since their last.
    pub fn checkpoints(&mut self, readers: &Readers) -> Vec<(RuleVersion, Bytes, Standing)> {
        let mut checkpoints = Vec::new();
        for (name, rule) in self.rules.iter_mut().filter(|(_, rule)| rule.is_unsaved) {
            let (encoded, cpu) = cpu_seconds_of(|| {
                Checkpoint { inputs: rule.saved_inputs(readers), state: self.engine.save(name)? }.encode()
            });
            (rule.spent.cpu, rule.is_unsaved) = (rule.spent.cpu + cpu, encoded.is_err());
            match encoded {
                Ok(bytes) => {
                    checkpoints.push((rule.version.clone(), bytes, rule.standing(name, &self.engine, readers)))
                }
                Err(error) => tracing::error!("rule `{name}` cannot be checkpointed: {error:#}"),
            }
        }
        checkpoints
    }

    pub fn state_bytes(&self, name: &str) -> u64 {
        let own = [name, &going_on::copy_of(name)].map(|name| self.engine.status(name));
        own.into_iter().flatten().map(|status| status.state_bytes).sum()
    }
}

impl Running {
    /// `inputs` are its readers, each with the rows that it has missed so far.
    pub fn new(version: RuleVersion, plan: Plan, inputs: impl Iterator<Item = (ReaderId, u64)>) -> Self {
        let input = |(reader, missing_rows)| Input {
            reader,
            missing_rows,
            cpu: Rate::default(),
            result_bytes: Rate::default(),
        };
        let (inputs, started_at) = (inputs.map(input).collect(), Instant::now());
        let (go_on_after, run_ahead, is_unsaved, spent, lost_results) = Default::default();
        Self { version, plan, inputs, go_on_after, run_ahead, is_unsaved, spent, started_at, lost_results }
    }

    pub fn readers<'a>(&'a self, readers: &'a Readers) -> impl Iterator<Item = &'a Reader> {
        self.inputs.iter().map(|input| &readers[input.reader])
    }

    pub fn streams<'a>(&'a self, readers: &'a Readers) -> impl Iterator<Item = Stream<'a>> {
        self.plan.feeds().iter().filter_map(|name| {
            let own = self.readers(readers).find(|reader| reader.feed() == name);
            let reader = own.or_else(|| self.readers(readers).find(|reader| changes_feed(reader.feed()) == *name))?;
            Some(Stream { reader, is_revisions: own.is_none() })
        })
    }

    fn saved_inputs(&self, readers: &Readers) -> BTreeMap<String, SavedInput> {
        let saved = |Input { reader, missing_rows, .. }: &Input| {
            let reader = &readers[*reader];
            (reader.feed().to_owned(), SavedInput { cursor: reader.cursor.clone(), missing_rows: *missing_rows })
        };
        self.inputs.iter().map(saved).collect()
    }

    fn offsets(&self, readers: &Readers) -> BTreeMap<String, u64> {
        self.readers(readers).map(|reader| (reader.feed().to_owned(), reader.cursor.position.offset)).collect()
    }

    pub fn standing(&self, name: &str, engine: &Engine, readers: &Readers) -> Standing {
        let status = engine.status(name).unwrap_or_default();
        let gap = self.inputs.iter().find(|input| input.missing_rows > 0).map(|input| {
            let feed = readers[input.reader].feed();
            format!("{} rows of `{feed}` were lost or had expired before it read them", input.missing_rows)
        });
        let degraded = status.degraded.or(gap).or_else(|| self.lost_results.clone());
        let reached = self.streams(readers).map(
            |Stream { reader: Reader { cursor, .. }, is_revisions }| {
                if is_revisions { cursor.clock } else { cursor.watermark }
            },
        );
        Standing {
            health: RuleHealth { state_bytes: status.state_bytes, faults: status.faults, degraded },
            offsets: self.offsets(readers),
            reached: reached.min().map(|time| (name.to_owned(), time)),
        }
    }

    /// `reached` is left for the caller, who knows which checkpoints are durable.
    pub fn load(&self, state_bytes: u64, readers: &Readers, averaging: Duration) -> RuleLoad {
        let costs = self.inputs.iter().map(|input| {
            let (cpu, network) = (input.cpu.per_second(), input.result_bytes.per_second());
            Resources { cpu, memory: 0.0, network } * readers[input.reader].liveliness(averaging)
        });
        let is_measured = self.started_at.elapsed() >= averaging;
        RuleLoad {
            rule: self.version.clone(),
            cost: is_measured.then(|| Resources { memory: state_bytes as f64, ..costs.sum() }),
            lag_seconds: self.readers(readers).map(Reader::lag_seconds).fold(0.0, f64::max),
            offsets: self.offsets(readers),
            reached: i64::MIN,
        }
    }
}
