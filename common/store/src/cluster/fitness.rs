//! Which workers can have which rules. The coordinator, an administrator's orders and the status all ask here.

use std::collections::HashMap;
use std::fmt;

use citypro_model::api::NATIVE_ENGINE;
use citypro_model::load::Load;
use citypro_model::result::RuleVersion;

use super::placements::ClusterRule;
use super::workers::Member;

/// Why a worker cannot have a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle<'a> {
    Declined,
    /// With its engine's reason.
    Refused(&'a str),
    /// Its engine has yet to be asked.
    Unassessed,
    PinnedTo(&'a str),
    /// It has no bound, and has run on this other engine.
    BoundTo(&'a str),
    /// It has no bound, so it could not leave if the engine failed.
    NeedsPin,
    Full,
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNBOUNDED: &str = "it can depend on rows of any age";
        match self {
            Self::Declined => write!(out, "its worker cannot run it"),
            Self::Refused(reason) => write!(out, "{reason}"),
            Self::Unassessed => write!(out, "the engine has yet to say whether it can run it"),
            Self::PinnedTo(engine) => write!(out, "it is pinned to the {engine} engine"),
            Self::BoundTo(engine) => write!(out, "{UNBOUNDED}, so it cannot leave the {engine} engine"),
            Self::NeedsPin => write!(out, "{UNBOUNDED}, so it runs on another engine only if it is pinned there"),
            Self::Full => write!(out, "the engine has no free slot"),
        }
    }
}

pub struct Fitness<'a> {
    /// By worker.
    terms: HashMap<&'a str, Terms<'a>>,
}

/// What one worker has said.
struct Terms<'a> {
    verdicts: HashMap<&'a RuleVersion, Option<Obstacle<'a>>>,
    free_slots: u64,
}

impl<'a> Fitness<'a> {
    /// `rules` are all of the cluster's.
    pub fn new(loads: &'a HashMap<String, Load>, rules: &[ClusterRule]) -> Self {
        let terms = loads.iter().map(|(name, Load { declined, offer, .. })| {
            let mut verdicts = HashMap::from_iter(declined.iter().map(|rule| (rule, Some(Obstacle::Declined))));
            if let Some(offer) = offer {
                verdicts.extend(offer.accepted.iter().map(|rule| (rule, None)));
                verdicts.extend(offer.refused.iter().map(|(rule, reason)| (rule, Some(Obstacle::Refused(reason)))));
            }
            (name.as_str(), Terms { verdicts, free_slots: offer.as_ref().map_or(u64::MAX, |offer| offer.slots) })
        });
        let mut fitness = Self { terms: terms.collect() };
        for placement in rules.iter().filter_map(|rule| rule.placement.as_ref()) {
            fitness.take_slot(&placement.worker);
        }
        fitness
    }

    /// Gives whether the worker had one.
    pub fn take_slot(&mut self, worker: &str) -> bool {
        let Some(Terms { free_slots, .. }) = self.terms.get_mut(worker) else { return true };
        std::mem::replace(free_slots, free_slots.saturating_sub(1)) > 0
    }

    /// It does not ask whether the worker takes rules at all.
    pub fn obstacle(&self, rule: &'a ClusterRule, worker: &Member) -> Option<Obstacle<'a>> {
        let (terms, is_native) = (self.terms.get(worker.name.as_str()), worker.engine == NATIVE_ENGINE);
        let verdict = terms.and_then(|terms| terms.verdicts.get(&rule.rule).copied());
        match (verdict.flatten(), rule.required_engine()) {
            (_, Some(pin @ Obstacle::PinnedTo(engine))) if engine != worker.engine => Some(pin),
            (Some(refusal), _) => Some(refusal),
            (_, Some(bond @ Obstacle::BoundTo(engine))) if engine != worker.engine => Some(bond),
            _ if verdict.is_none() && !is_native => Some(Obstacle::Unassessed),
            (_, None) if !rule.is_bounded && !is_native => Some(Obstacle::NeedsPin),
            _ if !rule.is_on(worker) && terms.is_some_and(|terms| terms.free_slots == 0) => Some(Obstacle::Full),
            _ => None,
        }
    }

    pub fn can_take(&self, rule: &'a ClusterRule, worker: &Member) -> bool {
        worker.takes_rules() && self.obstacle(rule, worker).is_none()
    }
}

impl ClusterRule {
    pub fn is_on(&self, worker: &Member) -> bool {
        self.placement.as_ref().is_some_and(|at| at.worker == worker.name && at.engine == worker.engine)
    }

    /// What keeps it to one engine, if anything does. Where it has run counts for more than a pin.
    pub fn required_engine(&self) -> Option<Obstacle<'_>> {
        let home = self.placement.as_ref().filter(|at| at.has_checkpoint && !self.is_bounded).map(|at| &*at.engine);
        match (home, self.pinned_to.as_deref()) {
            (Some(home), pin) if pin != Some(home) => Some(Obstacle::BoundTo(home)),
            (_, pin) => pin.map(Obstacle::PinnedTo),
        }
    }
}
