//! Which of the cluster's rules an engine can run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Context;
use citypro_engine::portable::PortablePlan;
use citypro_engine::{Catalog, Plan};
use citypro_model::link::{AssignedRule, Assignment, Definitions};
use citypro_model::result::RuleVersion;
use citypro_runtime::blocking;

use super::session::{RuleRefused, Session};
use crate::catalog;

/// Each rule, with the reason if it is refused.
pub type Verdicts = BTreeMap<RuleVersion, Result<(), RuleRefused>>;

pub struct Ported {
    pub plan: Plan,
    pub portable: PortablePlan,
}

impl Ported {
    pub fn new(name: &str, definitions: &Definitions, catalog: &Catalog) -> anyhow::Result<Self> {
        let plan = citypro_engine::compile(definitions.rules.get(name).context("its SQL was not sent")?, catalog)?;
        Ok(Self { portable: plan.portable()?, plan })
    }
}

/// A version's plan never changes, so the engine is asked once about each.
#[derive(Default)]
pub struct Assessor {
    of_plans: HashMap<RuleVersion, Result<(), RuleRefused>>,
}

impl Assessor {
    pub async fn assess(&mut self, session: &Session, all: Arc<Assignment>) -> anyhow::Result<Verdicts> {
        let is_new = |assigned: &&AssignedRule| !self.of_plans.contains_key(&assigned.rule);
        let (new, known) = (Vec::from_iter(all.rules.iter().filter(is_new).cloned()), all.clone());
        let ported = blocking(move || {
            let catalog = catalog::build(&known.definitions)?;
            let port = |new: AssignedRule| (Ported::new(&new.name, &known.definitions, &catalog), new.rule);
            anyhow::Ok(Vec::from_iter(new.into_iter().map(port)))
        });
        for (ported, rule) in ported.await? {
            let verdict = match ported {
                Ok(ported) => session.check(&ported.portable).await,
                Err(error) => Err(RuleRefused(format!("{error:#}"))),
            };
            self.of_plans.insert(rule, verdict);
        }
        let verdicts = Verdicts::from_iter(all.rules.iter().map(|AssignedRule { rule, go_on_after, .. }| {
            let waits =
                go_on_after.map_or(Ok(()), |_| Err(RuleRefused("only the native engine has `go_on_after`".into())));
            (rule.clone(), self.of_plans[rule].clone().and(waits))
        }));
        self.of_plans.retain(|rule, _| verdicts.contains_key(rule));
        Ok(verdicts)
    }
}
