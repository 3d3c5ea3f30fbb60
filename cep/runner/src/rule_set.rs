//! All of a host's rules, on their lanes and their readers.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use citypro_broker::Subscriber;
use citypro_engine::{EngineError, Plan};
use citypro_model::link::{AssignedRule, Assignment, Definitions, TableVersion};
use citypro_model::load::Load;
use citypro_model::result::RuleVersion;

use crate::crash_log::CrashLog;
use crate::input_batch::Sources;
use crate::lane::{Lane, remove_instances};
use crate::preparation::{Edition, Prepared, RuleAction, StartingRule, edition_of, set_aside};
use crate::readers::{ReaderId, Readers};
use crate::running::Running;
use crate::speculation::{RuleInstance, SpeculationPolicy};
use crate::status::RuleSnapshot;
use crate::table_schedule::on_clock_of;

#[derive(Default)]
pub struct RuleSet {
    pub lanes: Vec<Lane>,
    pub readers: Readers,
    /// Kept after a rule has gone, so that it is not sent back.
    declined: BTreeSet<RuleVersion>,
    /// Those that the engine has stopped, each with its health. They are not tried again until the host next starts.
    pub stopped: HashMap<Edition, String>,
}

impl RuleSet {
    pub fn new(lanes: NonZeroUsize, crash_log: &Arc<CrashLog>) -> Self {
        let lane = |_| Lane { crash_log: crash_log.clone(), ..Lane::default() };
        Self { lanes: (0..lanes.get()).map(lane).collect(), ..Self::default() }
    }

    pub fn rules(&self) -> impl Iterator<Item = &Running> {
        self.lanes.iter().flat_map(|lane| lane.rules.values())
    }

    pub fn rules_mut(&mut self) -> impl Iterator<Item = &mut Running> {
        self.lanes.iter_mut().flat_map(|lane| lane.rules.values_mut())
    }

    /// Gives the snapshot of each rule that it starts or refuses.
    pub fn take_up(&mut self, prepared: Prepared, log: &Arc<dyn Subscriber>) -> Vec<(RuleVersion, RuleSnapshot)> {
        let Prepared { earlier, assignment, sources, tables, actions, .. } = prepared;
        let staying = assignment
            .rules
            .iter()
            .zip(&actions)
            .filter(|(_, action)| matches!(action, RuleAction::Keep | RuleAction::Renew(_)));
        self.keep_only(&staying.map(|(assigned, _)| &assigned.rule).collect());
        self.readers.follow(&sources);

        let mut snapshots = Vec::new();
        for (assigned, action) in assignment.rules.iter().zip(actions) {
            let is_renewed = matches!(action, RuleAction::Renew(_));
            let outcome = match action {
                RuleAction::Keep => Ok(None),
                RuleAction::Wait => Ok(Some(RuleSnapshot::reserving(assigned.start.keys()))),
                RuleAction::Renew(plan) => {
                    self.renew(&assigned.name, plan).map(|()| None).map_err(|error| error.to_string())
                }
                RuleAction::Start(rule) => {
                    self.start(assigned, *rule, &sources, log).map(Some).map_err(|error| error.to_string())
                }
                RuleAction::Refuse(cause) => Err(cause),
                RuleAction::Stop(cause) => Ok(Some(RuleSnapshot::refused(cause))),
            };
            self.declined.remove(&assigned.rule);
            let snapshot = outcome.unwrap_or_else(|cause| {
                self.declined.insert(assigned.rule.clone());
                Some(RuleSnapshot::refused(cause))
            });
            snapshots.extend(snapshot.map(|snapshot| (assigned.rule.clone(), snapshot)));
            for Lane { engine, rules, .. } in &mut self.lanes {
                let Some(rule) = rules.get_mut(&assigned.name) else { continue };
                rule.edition = edition_of(assigned, &assignment.definitions);
                rule.speculation_policy = SpeculationPolicy::new(assigned.go_on_after, &rule.plan);
                engine.set_state_budget(&assigned.name, assigned.state_budget);
                if is_renewed {
                    note_overtaken(rule, &earlier.definitions, &assignment.definitions, &self.readers);
                }
            }
        }

        for (name, replacements) in &tables {
            for engine in self.lanes.iter_mut().map(|lane| &mut lane.engine) {
                engine.reset_table(name);
                let mut replacements = replacements.iter();
                if let Err(error) =
                    replacements.try_for_each(|(from, rows)| engine.replace_table(name, rows.clone(), *from))
                {
                    tracing::error!("rules go on with earlier rows of table `{name}`: {error}");
                }
            }
        }
        self.regroup();
        snapshots
    }

    /// Drops the rules that the engine has stopped, and gives their snapshots. Their last checkpoints stay as they are.
    pub fn remove_stopped(&mut self) -> Vec<(RuleVersion, RuleSnapshot)> {
        let mut snapshots = Vec::new();
        for Lane { engine, rules, .. } in &mut self.lanes {
            let stopped = engine
                .stopped()
                .map(|(name, cause)| (RuleInstance::from_engine_name(name).rule().to_owned(), set_aside(cause)));
            for (name, health) in Vec::from_iter(stopped) {
                let Some(rule) = rules.remove(&name) else { continue };
                remove_instances(engine, &name);
                tracing::error!("rule `{name}`: {health}");
                self.stopped.insert(rule.edition, health.clone());
                snapshots.push((rule.version, RuleSnapshot::refused(health)));
            }
        }
        if !snapshots.is_empty() {
            self.regroup();
        }
        snapshots
    }

    /// Forgets those that `assignment` no longer has as they were. Gives whether there were any.
    pub fn forget_stopped_but_for(&mut self, assignment: &Assignment) -> bool {
        let before = self.stopped.len();
        let editions = || assignment.rules.iter().map(|assigned| edition_of(assigned, &assignment.definitions));
        self.stopped.retain(|stopped, _| editions().any(|edition| edition == *stopped));
        self.stopped.len() < before
    }

    fn keep_only(&mut self, staying: &HashSet<&RuleVersion>) {
        for Lane { engine, rules, .. } in &mut self.lanes {
            for (name, _) in rules.extract_if(|_, rule| !staying.contains(&rule.version)) {
                remove_instances(engine, &name);
            }
        }
    }

    fn renew(&mut self, name: &str, plan: Plan) -> Result<(), EngineError> {
        for Lane { engine, rules, .. } in &mut self.lanes {
            let Some(mut rule) = rules.remove(name) else { continue };
            let state = engine.save(name);
            remove_instances(engine, name);
            engine.add_rule(name, plan.clone(), Some(&state?))?;
            rule.renew(plan.clone());
            rules.insert(name.to_owned(), rule);
        }
        Ok(())
    }

    fn start(
        &mut self,
        assigned: &AssignedRule,
        StartingRule { engine, plan, checkpoint, starts_over }: StartingRule,
        sources: &Sources,
        log: &Arc<dyn Subscriber>,
    ) -> Result<RuleSnapshot, EngineError> {
        let name = &assigned.name;
        let lane = self.lanes.iter_mut().min_by_key(|lane| lane.rules.len()).expect("there is at least one lane");
        lane.engine.absorb(engine)?;
        let is_replaying = checkpoint.state.is_empty();
        let mut running =
            Running::new(assigned, plan, checkpoint, |feed, cursor| self.readers.at(log, &sources[feed], cursor));
        running.has_started_over = starts_over;
        // A feed may say nothing more, and the engine must know how far it had come. With no rows, that gives no result.
        for (feed, stream) in running.plan.feeds().iter().zip(running.streams(&self.readers)).filter(|_| is_replaying) {
            lane.engine.advance_rule(name, feed, stream.watermark());
        }
        let snapshot = running.snapshot(name, lane.engine.status(name).unwrap_or_default(), &self.readers);
        lane.rules.insert(name.clone(), running);
        Ok(snapshot)
    }

    /// If this reader is now level with another, the older of the two takes over the rules of both.
    pub fn merge_level(&mut self, reader: ReaderId) {
        let Some(other) = self.readers.level_with(reader) else { return };
        for input in
            self.rules_mut().flat_map(|rule| &mut rule.inputs).filter(|input| input.reader == reader.max(other))
        {
            input.reader = reader.min(other);
        }
        self.regroup();
    }

    /// A rule that speculates, or is set to, is never held back, since its copy needs the rows.
    pub fn hold_the_overgrown(&mut self, limit: u64, log: &Arc<dyn Subscriber>) {
        let mut has_held = false;
        for Lane { engine, rules, .. } in &mut self.lanes {
            for (name, rule) in rules.iter_mut().filter(|(_, rule)| rule.inputs.len() > 1) {
                let speculates = rule.speculation.is_some()
                    || rule.speculation_policy.as_ref().is_some_and(|policy| policy.is_stated);
                let bytes = engine.status(name).filter(|_| !speculates).unwrap_or_default().state_bytes;
                has_held |= rule.hold_back(bytes, limit, &mut self.readers, log);
            }
        }
        if has_held {
            self.regroup();
        }
    }

    fn regroup(&mut self) {
        let rules = self.lanes.iter().flat_map(|lane| lane.rules.values());
        self.readers.keep_for(rules.map(Running::reader_ids));
    }

    pub fn plans(&self) -> HashMap<RuleVersion, Plan> {
        self.rules().map(|rule| (rule.version.clone(), rule.plan.clone())).collect()
    }

    pub fn load(&self, averaging: Duration) -> Load {
        let rules = self.lanes.iter().flat_map(|lane| {
            lane.rules.iter().map(|(name, rule)| rule.load(lane.state_bytes(name), &self.readers, averaging))
        });
        // The oldest reader of a feed comes last, and so is the one that speaks for it.
        let feeds = self.readers.iter().rev().map(|reader| (reader.feed().to_owned(), reader.load(averaging)));
        Load {
            rules: rules.collect(),
            feeds: feeds.collect(),
            declined: self.declined.iter().cloned().collect(),
            readers: self.readers.iter().count() as u64,
            ..Load::default()
        }
    }
}

/// A host that hears of a replacement only after its time, as an edge that was cut off does, has judged rows by the
/// table before it.
fn note_overtaken(rule: &mut Running, earlier: &Definitions, now: &Definitions, readers: &Readers) {
    let mut overtaken = Vec::new();
    for table in rule.plan.tables() {
        let known = earlier.tables.get(table).map_or(&[][..], Vec::as_slice);
        let is_news = |version: &&TableVersion| {
            known
                .iter()
                .all(|old| (old.applies_from, &old.clock_offsets) != (version.applies_from, &version.clock_offsets))
        };
        for version in now.tables.get(table).into_iter().flatten().skip(1).filter(is_news) {
            for reader in rule.readers(readers) {
                for (edge, position) in &reader.cursor.position.edges {
                    let since = on_clock_of(edge, version.applies_from, &version.clock_offsets);
                    overtaken.extend((since <= position.clock.micros()).then(|| (reader.feed().to_owned(), since)));
                }
            }
        }
    }
    for (feed, since) in overtaken {
        rule.gaps.note_received(&feed, since);
        rule.is_unsaved = true;
    }
}
