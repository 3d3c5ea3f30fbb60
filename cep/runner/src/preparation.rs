//! The slow part of taking up an assignment: loading, planning and restoring. The running rules do not wait for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow::array::RecordBatch;
use bytes::Bytes;
use citypro_broker::blocking;
use citypro_broker::retry::Backoff;
use citypro_engine::{Catalog, Engine, EngineError, Plan};
use citypro_model::link::{AssignedRule, Assignment, Definitions, Fill};
use citypro_model::result::RuleVersion;

use crate::checkpoint::{Checkpoint, Replay, warn_unusable};
use crate::delivery::{self, Sources};
use crate::{Checkpoints, catalog};

pub struct Preparation {
    pub checkpoints: Arc<dyn Checkpoints>,
    pub current: Arc<Assignment>,
    pub running: HashMap<RuleVersion, Plan>,
    pub next: Arc<Assignment>,
}

pub struct Prepared {
    /// The one that it replaces.
    pub earlier: Arc<Assignment>,
    pub assignment: Arc<Assignment>,
    pub sources: Sources,
    /// The replacements of each table that is new or has changed, by the time from which they apply.
    pub tables: BTreeMap<String, Vec<(i64, RecordBatch)>>,
    /// One for each of the assignment's rules.
    pub steps: Vec<Step>,
    pub restored_bytes: usize,
}

pub enum Step {
    Keep,
    /// The same plan, over a table or a contract that has changed. It keeps its state.
    Renew(Plan),
    /// Its first state is still being made.
    Wait,
    Start(Box<Newcomer>),
    Refuse(String),
}

pub struct Newcomer {
    /// It holds only this rule.
    pub engine: Engine,
    pub plan: Plan,
    /// Its state is in the engine already.
    pub checkpoint: Checkpoint,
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
            saved.extend(self.checkpoints.load(rule).await?.map(|checkpoint| (rule.clone(), checkpoint)));
        }
        blocking(move || self.plan_all(&saved)).await
    }

    fn plan_all(&self, saved: &HashMap<RuleVersion, Bytes>) -> anyhow::Result<Prepared> {
        let definitions = &self.next.definitions;
        let catalog = catalog::build(definitions)?;
        let steps = self.next.rules.iter().map(|assigned| {
            self.step(assigned, saved.get(&assigned.rule), &catalog).unwrap_or_else(|error| {
                tracing::error!("rule `{}` cannot run: {error:#}", assigned.name);
                Step::Refuse(format!("it cannot run: {error:#}"))
            })
        });
        let (sources, mut tables) = (delivery::sources(definitions)?, BTreeMap::new());
        for (name, versions) in definitions.tables.iter().filter(|(name, _)| self.has_table_changed(name)) {
            let later = versions.iter().skip(1).map(|later| Ok((later.applies_from, catalog::decode_table(later)?)));
            tables.insert(name.clone(), later.collect::<anyhow::Result<_>>()?);
        }
        let restored_bytes = saved.values().map(Bytes::len).sum();
        let (earlier, assignment) = (self.current.clone(), self.next.clone());
        Ok(Prepared { earlier, assignment, sources, tables, steps: steps.collect(), restored_bytes })
    }

    fn step(&self, assigned: &AssignedRule, saved: Option<&Bytes>, catalog: &Catalog) -> anyhow::Result<Step> {
        let (definitions, running) = (&self.next.definitions, self.running.get(&assigned.rule));
        if running.is_some_and(|plan| !self.is_outdated(&assigned.name, plan)) {
            return Ok(Step::Keep);
        }
        if assigned.fill == Some(Fill::Pending) {
            return Ok(Step::Wait);
        }
        let sql = definitions.rules.get(&assigned.name).context("its SQL was not sent")?;
        let plan = citypro_engine::compile(sql, catalog)?;
        if running.is_some_and(|running| running.fingerprint() == plan.fingerprint()) {
            return Ok(Step::Renew(plan));
        }
        let start = |checkpoint| Newcomer::new(assigned, &plan, checkpoint, definitions);
        let saved = saved.map(|saved| Checkpoint::read(&assigned.name, saved)).transpose()?.flatten();
        let restored = match saved.map(|saved| start(Some(saved))).transpose() {
            // Starting over would write over what an upgraded host can still use.
            Err(error) if matches!(error.downcast_ref(), Some(EngineError::UnknownFormat(_))) => {
                return Err(error.context("its state was written by a newer CityPro; upgrade this one"));
            }
            restored => restored.inspect_err(|error| warn_unusable(&assigned.name, error)).ok().flatten(),
        };
        Ok(Step::Start(Box::new(restored.map_or_else(|| start(None), Ok)?)))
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

impl Newcomer {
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
        engine.add_rule(&assigned.name, plan.clone(), state)?;
        Ok(Self { engine, plan: plan.clone(), checkpoint })
    }
}
