//! The rules that share one thread and one engine.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use citypro_engine::{Engine, EngineError, Output};
use citypro_model::link::Waiting;
use citypro_model::result::{RuleProgress, RuleResult, RuleVersion};

use crate::crash_log::CrashLog;
use crate::meter::cpu_seconds_of;
use crate::reader::Taken;
use crate::readers::{ReaderId, Readers};
use crate::running::Running;
use crate::speculation::{self, RuleInstance, Speculation};
use crate::status::RuleSnapshot;

// The crash log stores these.
const SAVING: &str = "saving";
const SPECULATING: &str = "going on";

#[derive(Default)]
pub struct Lane {
    pub engine: Engine,
    /// By name.
    pub rules: HashMap<String, Running>,
    pub crash_log: Arc<CrashLog>,
}

impl Lane {
    /// Gives a message to the rules that `reader` serves. With their results comes the CPU that they were charged.
    pub fn take(&mut self, reader: ReaderId, taken: &Taken) -> (Vec<RuleResult>, f64) {
        let uncounted = |rules: &HashMap<String, Running>| rules.values().map(|rule| rule.spent.cpu).sum::<f64>();
        let before = uncounted(&self.rules);
        let outputs = taken.batch.give(&mut self.engine, &mut |name, work| {
            let rule = self.rules.get_mut(RuleInstance::from_engine_name(name).rule());
            if let Some(rule) = rule.filter(|rule| rule.inputs.iter().any(|input| input.reader == reader)) {
                rule.spent.cpu += cpu_seconds_of(|| self.crash_log.watch(&rule.edition, &taken.name, work)).1;
            }
        });
        let results = self.results(&outputs, &taken.name);
        let is_served = |rule: &&Running| rule.inputs.iter().any(|input| input.reader == reader);
        self.crash_log
            .clear(&taken.name, |edition| self.rules.values().filter(is_served).any(|rule| &*rule.edition == edition));
        let charged = uncounted(&self.rules) - before;
        self.rules.values_mut().for_each(|rule| rule.note_taken(reader, taken));
        (results, charged)
    }

    /// Starts, advances and drops its rules' speculative copies.
    pub fn speculate(&mut self, readers: &Readers, heartbeats: &HashMap<String, i64>) -> Vec<RuleResult> {
        let mut outputs = Vec::new();
        for (name, rule) in &mut self.rules {
            let streams = rule.plan.feeds().iter().zip(rule.streams(readers));
            let wanted = rule.speculation_policy.as_ref().and_then(|policy| policy.assess(streams, heartbeats));
            let is_stale = |copy: &mut Speculation| wanted.as_ref().is_none_or(|wanted| wanted.without != copy.without);
            if rule.speculation.take_if(is_stale).is_some() {
                self.engine.remove_rule(&RuleInstance::Speculative(name).engine_name());
            }
            let Some(wanted) = wanted else { continue };
            let edition = rule.edition.clone();
            match self.crash_log.watch(&edition, SPECULATING, || advance_copy(&mut self.engine, name, rule, wanted)) {
                Ok(more) => outputs.extend(more),
                Err(error) => tracing::warn!("rule `{name}` cannot go on without an unreachable agency: {error}"),
            }
        }
        let results = self.results(&outputs, SPECULATING);
        let is_speculating =
            |edition: &str| self.rules.values().any(|rule| rule.speculation.is_some() && &*rule.edition == edition);
        self.crash_log.clear(SPECULATING, is_speculating);
        results
    }

    /// `work` names the step that gave them, for the crash log.
    fn results(&mut self, outputs: &[Output], work: &str) -> Vec<RuleResult> {
        let mut all = Vec::new();
        for output in outputs {
            let instance = RuleInstance::from_engine_name(&output.rule);
            let Some(rule) = self.rules.get_mut(instance.rule()) else { continue };
            let unconfirmed_until =
                rule.speculation.as_ref().filter(|_| instance.is_speculative()).map(|copy| copy.assumed.micros());
            let edition = rule.edition.clone();
            all.extend(self.crash_log.watch(&edition, work, || rule.results(output, unconfirmed_until)));
        }
        speculation::drop_confirmed(&mut all);
        all
    }

    /// Of the rules that are due a checkpoint, which must not be saved before this is published.
    pub fn progress(&mut self, readers: &Readers) -> Vec<RuleProgress> {
        let mut all = Vec::new();
        for (name, rule) in self.rules.iter_mut().filter(|(_, rule)| rule.is_unsaved) {
            self.engine.take_forgotten(name).into_iter().for_each(|times| rule.gaps.lost.add_span(times));
            all.push(rule.progress(readers, None));
        }
        all
    }

    pub fn waits<'a>(&'a self, readers: &'a Readers) -> impl Iterator<Item = (RuleVersion, Waiting)> {
        self.rules.iter().filter_map(|(name, rule)| {
            let state_bytes = || self.engine.status(name).unwrap_or_default().state_bytes;
            Some((rule.version.clone(), rule.waiting(state_bytes, readers)?))
        })
    }

    /// Of the rules that have read something since their last.
    pub fn checkpoints(&mut self, readers: &Readers) -> Vec<(RuleVersion, Bytes, RuleSnapshot)> {
        let mut checkpoints = Vec::new();
        for (name, rule) in self.rules.iter_mut().filter(|(_, rule)| rule.is_unsaved) {
            let edition = rule.edition.clone();
            let encode = || rule.checkpoint(readers, self.engine.save(name)?).encode();
            let (encoded, cpu) = cpu_seconds_of(|| self.crash_log.watch(&edition, SAVING, encode));
            self.crash_log.clear(SAVING, |other| other == &*edition);
            (rule.spent.cpu, rule.is_unsaved) = (rule.spent.cpu + cpu, encoded.is_err());
            match encoded {
                Ok(bytes) => {
                    let snapshot = rule.snapshot(name, self.engine.status(name).unwrap_or_default(), readers);
                    checkpoints.push((rule.version.clone(), bytes, snapshot));
                }
                Err(error) => tracing::error!("rule `{name}` cannot be checkpointed: {error:#}"),
            }
        }
        checkpoints
    }

    pub fn state_bytes(&self, name: &str) -> u64 {
        let own = RuleInstance::both(name).map(|instance| self.engine.status(&instance.engine_name()));
        own.into_iter().flatten().map(|status| status.state_bytes).sum()
    }
}

/// Takes a rule out of its engine, with any speculative copy.
pub fn remove_instances(engine: &mut Engine, name: &str) {
    for instance in RuleInstance::both(name) {
        engine.remove_rule(&instance.engine_name());
    }
}

fn advance_copy(
    engine: &mut Engine,
    name: &str,
    rule: &mut Running,
    wanted: Speculation,
) -> Result<Vec<Output>, EngineError> {
    let copy = RuleInstance::Speculative(name).engine_name();
    if rule.speculation.is_none() {
        engine.add_rule(&copy, rule.plan.clone(), Some(&engine.save(name)?))?;
    }
    let assumed = rule.speculation.as_ref().map_or(wanted.assumed, |earlier| earlier.assumed.max(wanted.assumed));
    rule.speculation = Some(Speculation { assumed, ..wanted });
    Ok(rule.plan.feeds().iter().flat_map(|feed| engine.advance_rule(&copy, feed, assumed)).collect())
}
