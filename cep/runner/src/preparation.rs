//! The slow part of taking up an assignment: loading, planning and restoring. The running rules do not wait for it.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use arrow::array::RecordBatch;
use bytes::Bytes;
use citypro_engine::{Catalog, Engine, EngineError, Plan};
use citypro_model::link::{AssignedRule, Assignment, Definitions, Fill};
use citypro_model::result::RuleVersion;
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;

use crate::catalog;
use crate::checkpoint::{Checkpoint, Replay, warn_unusable};
use crate::checkpoint_store::{Checkpoints, Unreachable};
use crate::crash_log::{CRASHES_TO_BLAME, CrashLog};
use crate::input_batch::{self, Sources};

const STARTING: &str = "starting";

/// A rule as it is written. What has stopped one edition is not held against the next, though its plan be the same.
pub type Edition = Arc<str>;

pub fn edition_of(assigned: &AssignedRule, definitions: &Definitions) -> Edition {
    let sql = definitions.rules.get(&assigned.name).map_or("", String::as_str);
    let hash = blake3::hash(format!("{} {sql}", assigned.state_budget.unwrap_or(0)).as_bytes());
    format!("{} {}", assigned.rule, &hash.to_hex()[..16]).into()
}

/// The health of a rule that stays stopped until someone acts.
pub fn set_aside(cause: &str) -> String {
    format!("it has been set aside, since {cause}; edit its SQL to start it again")
}

pub struct Preparation {
    pub checkpoints: Arc<dyn Checkpoints>,
    pub current: Arc<Assignment>,
    pub running: HashMap<RuleVersion, Plan>,
    pub next: Arc<Assignment>,
    pub crash_log: Arc<CrashLog>,
    /// Each with its health.
    pub stopped: HashMap<Edition, String>,
}

pub struct Prepared {
    /// The one that it replaces.
    pub earlier: Arc<Assignment>,
    pub assignment: Arc<Assignment>,
    pub sources: Sources,
    /// The replacements of each table that is new or has changed, by the time from which they apply.
    pub tables: BTreeMap<String, Vec<(i64, RecordBatch)>>,
    /// One for each of the assignment's rules.
    pub actions: Vec<RuleAction>,
    pub restored_bytes: usize,
    /// Some rule's checkpoint could not be reached.
    pub is_worth_repeating: bool,
}

pub enum RuleAction {
    Keep,
    /// The same plan, over a table or a contract that has changed. It keeps its state.
    Renew(Plan),
    /// Its first state is still being made.
    Wait,
    Start(Box<StartingRule>),
    /// This host cannot run it, and another might.
    Refuse(String),
    /// It would do no better on another host.
    Stop(String),
}

pub struct StartingRule {
    /// It holds only this rule.
    pub engine: Engine,
    pub plan: Plan,
    /// Its state is in the engine already.
    pub checkpoint: Checkpoint,
    /// It had a checkpoint, which was of no use.
    pub starts_over: bool,
}

impl Preparation {
    pub async fn run(self) -> Prepared {
        let (this, mut backoff) = (Arc::new(self), Backoff::new("starting rules"));
        loop {
            match this.clone().attempt().await {
                Ok(prepared) => return prepared,
                Err(error) => backoff.after(format!("{error:#}")).await,
            }
        }
    }

    async fn attempt(self: Arc<Self>) -> anyhow::Result<Prepared> {
        let mut saved = HashMap::new();
        for AssignedRule { rule, .. } in self.next.rules.iter().filter(|new| !self.running.contains_key(&new.rule)) {
            let loaded = match self.checkpoints.load(rule).await {
                Ok(checkpoint) => checkpoint.map(Ok),
                Err(error) => Some(Err(error.downcast::<Unreachable>()?)),
            };
            saved.extend(loaded.map(|loaded| (rule.clone(), loaded)));
        }
        blocking(move || self.plan_all(&saved)).await
    }

    fn plan_all(&self, saved: &HashMap<RuleVersion, Result<Bytes, Unreachable>>) -> anyhow::Result<Prepared> {
        let definitions = &self.next.definitions;
        let catalog = catalog::build(definitions)?;
        let actions = self.next.rules.iter().map(|assigned| {
            let edition = edition_of(assigned, definitions);
            if let Some(health) = self.stopped.get(&edition) {
                return RuleAction::Stop(health.clone());
            }
            if self.crash_log.blames(&edition) {
                return RuleAction::Stop(set_aside(&format!(
                    "its host went down {CRASHES_TO_BLAME} times at the same step of it"
                )));
            }
            let saved = match saved.get(&assigned.rule).map(Result::as_ref).transpose() {
                Ok(saved) => saved,
                Err(Unreachable { cause, is_lasting: true }) => {
                    return RuleAction::Refuse(format!("it cannot run: {cause}"));
                }
                Err(Unreachable { cause, .. }) => return RuleAction::Stop(format!("it cannot run: {cause}")),
            };
            let action = || catch_unwind(AssertUnwindSafe(|| self.action_for(assigned, saved, &catalog)));
            let action = self.crash_log.watch(&edition, STARTING, action);
            self.crash_log.clear(STARTING, |other| other == &*edition);
            let action =
                action.unwrap_or_else(|_| Err(anyhow!("planning it met a bug in CityPro, which its host's log shows")));
            action.unwrap_or_else(|error| RuleAction::Refuse(format!("it cannot run: {error:#}")))
        });
        let (sources, mut tables) = (input_batch::sources(definitions)?, BTreeMap::new());
        for (name, versions) in definitions.tables.iter().filter(|(name, _)| self.has_table_changed(name)) {
            let later = versions.iter().skip(1).map(|later| Ok((later.applies_from, catalog::decode_table(later)?)));
            tables.insert(name.clone(), later.collect::<anyhow::Result<_>>()?);
        }
        let restored_bytes = saved.values().flatten().map(Bytes::len).sum();
        let is_worth_repeating = saved.values().any(Result::is_err);
        let (earlier, assignment) = (self.current.clone(), self.next.clone());
        Ok(Prepared {
            earlier,
            assignment,
            sources,
            tables,
            actions: actions.collect(),
            restored_bytes,
            is_worth_repeating,
        })
    }

    fn action_for(
        &self,
        assigned: &AssignedRule,
        saved: Option<&Bytes>,
        catalog: &Catalog,
    ) -> anyhow::Result<RuleAction> {
        let (definitions, running) = (&self.next.definitions, self.running.get(&assigned.rule));
        if running.is_some_and(|plan| !self.is_outdated(&assigned.name, plan)) {
            return Ok(RuleAction::Keep);
        }
        if assigned.fill == Some(Fill::Pending) {
            return Ok(RuleAction::Wait);
        }
        let sql = definitions.rules.get(&assigned.name).context("its SQL was not sent")?;
        let plan = citypro_engine::compile(sql, catalog)?;
        if running.is_some_and(|running| running.fingerprint() == plan.fingerprint()) {
            return Ok(RuleAction::Renew(plan));
        }
        let start = |checkpoint| StartingRule::new(assigned, &plan, checkpoint, definitions);
        let had_checkpoint = saved.is_some();
        let saved = saved.map(|saved| Checkpoint::read(&assigned.name, saved)).transpose()?.flatten();
        let restored = match saved.map(|saved| start(Some(saved))).transpose() {
            // Starting over would write over what an upgraded host can still use.
            Err(error) if matches!(error.downcast_ref(), Some(EngineError::UnknownFormat(_))) => {
                return Err(error.context("its state was written by a newer CityPro; upgrade this one"));
            }
            restored => restored.inspect_err(|error| warn_unusable(&assigned.name, error)).ok().flatten(),
        };
        let afresh = || start(None).map(|newcomer| StartingRule { starts_over: had_checkpoint, ..newcomer });
        Ok(RuleAction::Start(Box::new(restored.map_or_else(afresh, Ok)?)))
    }

    fn is_outdated(&self, name: &str, plan: &Plan) -> bool {
        let (old, new) = (&self.current.definitions, &self.next.definitions);
        let has_contract_changed = |feed: &String| {
            old.feeds.get(feed).map(|feed| &feed.contract) != new.feeds.get(feed).map(|feed| &feed.contract)
        };
        old.rules.get(name) != new.rules.get(name)
            || plan.tables().iter().any(|table| self.has_table_changed(table))
            || catalog::source_feeds(plan, old).iter().any(has_contract_changed)
    }

    fn has_table_changed(&self, name: &str) -> bool {
        self.current.definitions.tables.get(name) != self.next.definitions.tables.get(name)
    }
}

impl StartingRule {
    fn new(
        assigned: &AssignedRule,
        plan: &Plan,
        checkpoint: Option<Checkpoint>,
        definitions: &Definitions,
    ) -> anyhow::Result<Self> {
        let from_start = Replay::from_start(assigned, catalog::source_feeds(plan, definitions));
        let mut checkpoint = match (checkpoint, &assigned.fill) {
            (Some(saved), _) => saved,
            (None, Some(Fill::Done(Some(state)))) => {
                Checkpoint { state: catalog::decode_state(state)?, ..from_start.clone().into() }
            }
            (None, _) => from_start.clone().into(),
        };
        ensure!(checkpoint.inputs.keys().eq(from_start.inputs.keys()), "it is of other feeds");
        checkpoint.replay.get_or_insert(from_start);
        let (mut engine, state) = (Engine::new(), Some(&checkpoint.state[..]).filter(|state| !state.is_empty()));
        // Whatever is stored for a version is that version's, though another build may have saved it.
        engine.resume_rule(&assigned.name, plan.clone(), state)?;
        Ok(Self { engine, plan: plan.clone(), checkpoint, starts_over: false })
    }
}
