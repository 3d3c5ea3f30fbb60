//! The CEP cluster: its workers, the rules on them, and their moves.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::load::Resources;

/// The engine that is part of every worker and edge.
pub const NATIVE_ENGINE: &str = "native";

/// How rules are given their workers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// By the measured use of CPU, memory and network.
    #[default]
    Adaptive,
    RoundRobin,
    Sctxpf,
    Visiri,
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Adaptive, Self::RoundRobin, Self::Sctxpf, Self::Visiri];

    pub fn name(self) -> &'static str {
        match self {
            Self::Adaptive => "adaptive",
            Self::RoundRobin => "round_robin",
            Self::Sctxpf => "sctxpf",
            Self::Visiri => "visiri",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the policies are {}", Policy::ALL.map(Policy::name).join(", "))]
pub struct UnknownPolicy;

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(text: &str) -> Result<Self, UnknownPolicy> {
        Self::ALL.into_iter().find(|policy| policy.name() == text).ok_or(UnknownPolicy)
    }
}

/// The query of `GET /cluster`. It narrows the rules and the moves.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct ClusterFilter {
    /// Part of a rule's name.
    pub rule: Option<String>,
    pub worker: Option<String>,
    /// The most rules, and the most moves, to give: 100 by default, and at most 10,000.
    pub limit: Option<u32>,
}

/// `GET /cluster`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Cluster {
    pub policy: Policy,
    /// Between the busiest and the idlest running worker, at the resource where that is widest: from 0 to 1.
    pub imbalance: f64,
    pub workers: Vec<Worker>,
    /// Those with no running worker first, and then the costliest in CPU.
    pub rules: Vec<PlacedRule>,
    /// Rules that match the filter, beyond the limit too.
    pub rule_count: u64,
    /// Latest first.
    pub moves: Vec<RuleMove>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Worker {
    pub name: String,
    pub engine: String,
    pub state: WorkerState,
    /// Why its engine is down, if it is.
    pub outage: Option<String>,
    pub is_coordinator: bool,
    pub capacity: Resources,
    /// What its rules and their feeds need. It is over the capacity while the worker is overloaded.
    pub demand: Resources,
    pub rules: u64,
    pub feeds: u64,
    /// That of its slowest rule.
    pub lag_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Running,
    /// Its engine, which is another process, has ended, stalled or yet to start. It takes no rules meanwhile.
    EngineDown,
    /// It takes no rules, and has some yet to give up.
    Draining,
    /// It has no rules, and can be stopped.
    Drained,
    /// It has stopped, or its lease has lapsed.
    Gone,
}

impl fmt::Display for WorkerState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Running => "running",
            Self::EngineDown => "engine down",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Gone => "gone",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PlacedRule {
    pub name: String,
    pub feeds: Vec<String>,
    /// Absent while no live worker runs it.
    pub worker: Option<String>,
    /// That worker's.
    pub engine: Option<String>,
    /// The engine that its settings name.
    pub pinned_to: Option<String>,
    /// Why it is not running, or is not where it should be.
    pub problem: Option<String>,
    /// With an equal part of the cost of reading each of its feeds. Absent until it has been measured there.
    pub cost: Option<Resources>,
    /// How long its oldest unread message has waited. Absent until its worker has started it.
    pub lag_seconds: Option<f64>,
    /// The event time of its slowest feed, at its last checkpoint.
    pub reached: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RuleMove {
    pub at: DateTime<Utc>,
    pub rule: String,
    pub from: String,
    pub to: String,
    pub reason: String,
}

/// `POST /cluster/moves`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ForcedMove {
    pub rule: String,
    pub to: String,
}

/// `PUT /cluster/policy`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct PolicyChoice {
    pub policy: Policy,
}
