//! What is stored of a plan, so that the core need not make it again.

use std::fmt::Debug;

use citypro_engine::{Dependence, Descent, Identity, Lineage, Plan};
use citypro_model::name::changes_feed;
use serde::{Deserialize, Serialize};

/// What the core needs to know of a plan without making it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outline {
    pub dependence: Dependence,
    pub identity: Identity,
    pub is_stateless: bool,
    pub has_deadline: bool,
    /// Absent for a version that had ended before the core kept these.
    #[serde(default)]
    pub lineage: Option<Lineage>,
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        Self {
            dependence: plan.dependence(),
            identity: plan.identity(),
            is_stateless: plan.is_stateless(),
            has_deadline: plan.has_deadline(),
            lineage: Some(plan.lineage()),
        }
    }

    pub fn may_read(&self, feed: &str, field: &str) -> bool {
        self.lineage.as_ref().is_none_or(|lineage| lineage.read.iter().any(|source| is_field(source, feed, field)))
    }
}

fn is_field((table, name): &(String, String), feed: &str, field: &str) -> bool {
    name == field && (table == feed || *table == changes_feed(feed))
}

/// How a result's column comes from a feed's field, if it does.
pub fn descent(lineage: &Lineage, column: &str, feed: &str, field: &str) -> Option<Descent> {
    let sources = lineage.shown.get(column)?.iter();
    sources.filter(|(source, _)| is_field(source, feed, field)).map(|(_, descent)| *descent).max()
}
