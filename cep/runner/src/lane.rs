//! The rules that share one thread and one engine.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use citypro_engine::{Engine, Output};
use citypro_model::link::Waiting;
use citypro_model::result::{RuleProgress, RuleResult, RuleVersion};

use crate::crash_log::CrashLog;
use crate::meter::cpu_seconds_of;
use crate::reader::Taken;
use crate::readers::{ReaderId, Readers};
use crate::running::Running;
use crate::{Standing, going_on};

const SAVING: &str = "saving";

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
        let outputs = taken.delivery.give(&mut self.engine, &mut |name, work| {
            let rule = self.rules.get_mut(going_on::original(name));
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

    /// `work` names the step that gave them, for the crash log.
    pub fn results(&mut self, outputs: &[Output], work: &str) -> Vec<RuleResult> {
        let mut all = Vec::new();
        for output in outputs {
            let name = going_on::original(&output.rule);
            let Some(rule) = self.rules.get_mut(name) else { continue };
            let unconfirmed_until =
                rule.run_ahead.as_ref().filter(|_| name != &*output.rule).map(|copy| copy.assumed.micros());
            let edition = rule.edition.clone();
            all.extend(self.crash_log.watch(&edition, work, || rule.results(output, unconfirmed_until)));
        }
        going_on::drop_confirmed(&mut all);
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
    pub fn checkpoints(&mut self, readers: &Readers) -> Vec<(RuleVersion, Bytes, Standing)> {
        let mut checkpoints = Vec::new();
        for (name, rule) in self.rules.iter_mut().filter(|(_, rule)| rule.is_unsaved) {
            let edition = rule.edition.clone();
            let encode = || rule.checkpoint(readers, self.engine.save(name)?).encode();
            let (encoded, cpu) = cpu_seconds_of(|| self.crash_log.watch(&edition, SAVING, encode));
            self.crash_log.clear(SAVING, |other| other == &*edition);
            (rule.spent.cpu, rule.is_unsaved) = (rule.spent.cpu + cpu, encoded.is_err());
            match encoded {
                Ok(bytes) => {
                    let standing = rule.standing(name, self.engine.status(name).unwrap_or_default(), readers);
                    checkpoints.push((rule.version.clone(), bytes, standing));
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
