//! Speculation: going on without an agency that is unreachable.
//!
//! The rule itself always waits. A speculative copy of it runs ahead, as if the silent edges had nothing to send, and its
//! results are marked unconfirmed. They have the ids that the rule will give them if they prove true. The copy is never
//! saved, and is dropped as soon as an edge returns.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use citypro_engine::Plan;
use citypro_model::result::RuleResult;
use citypro_model::time::{self, Span, Watermark};

use crate::reader::Stream;

const DEFAULT_GO_ON_AFTER: Duration = Duration::from_secs(120);

/// One of the two that an engine may be running for a rule. Each holds the rule's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleInstance<'a> {
    Primary(&'a str),
    Speculative(&'a str),
}

impl<'a> RuleInstance<'a> {
    /// An engine knows only names, and no rule's name can hold this.
    const MARK: char = '?';

    pub fn from_engine_name(name: &'a str) -> Self {
        name.strip_suffix(Self::MARK).map_or(Self::Primary(name), Self::Speculative)
    }

    pub fn both(rule: &'a str) -> [Self; 2] {
        [Self::Speculative(rule), Self::Primary(rule)]
    }

    pub fn engine_name(self) -> Cow<'a, str> {
        match self {
            Self::Primary(rule) => rule.into(),
            Self::Speculative(rule) => format!("{rule}{}", Self::MARK).into(),
        }
    }

    pub fn rule(self) -> &'a str {
        match self {
            Self::Primary(rule) | Self::Speculative(rule) => rule,
        }
    }

    pub fn is_speculative(self) -> bool {
        matches!(self, Self::Speculative(_))
    }
}

/// When a rule speculates, and without which of the tables that it reads.
pub struct SpeculationPolicy {
    after: Duration,
    /// It waits for these, since their silence could itself make it fire.
    needed: Vec<String>,
    pub is_stated: bool,
}

/// What a speculative copy takes for granted.
pub struct Speculation {
    /// The edges that are silent.
    pub without: BTreeSet<String>,
    /// How far they are taken to have come.
    pub assumed: Watermark,
}

impl SpeculationPolicy {
    /// `None` for a rule that has nothing to gain by it.
    pub fn new(stated: Option<Span>, plan: &Plan) -> Option<Self> {
        if let Some(Span(after)) = stated {
            return Some(Self { after, needed: Vec::new(), is_stated: true });
        }
        if plan.dependence().is_monotonic {
            return None;
        }
        let needed = plan.feeds().iter().filter(|feed| plan.can_fire_for_lack_of(feed)).cloned().collect();
        Some(Self { after: DEFAULT_GO_ON_AFTER, needed, is_stated: false })
    }

    /// `None` unless an edge that the rule can do without is silent. An edge is silent if neither its heartbeats nor its
    /// messages have come, since the core may be down while rows flow.
    pub fn assess<'a>(
        &self,
        streams: impl Iterator<Item = (&'a String, Stream<'a>)>,
        heartbeats: &HashMap<String, i64>,
    ) -> Option<Speculation> {
        let mut without = BTreeSet::new();
        let mut of_the_rest = Watermark::END;
        let mut by_the_clock = Watermark::END;
        for (table, Stream { reader, is_revisions }) in streams {
            for edge in &reader.source.edges {
                let position = reader.cursor.position.edges.get(edge);
                let reached =
                    position.map_or(Watermark::NONE, |edge| if is_revisions { edge.clock } else { edge.watermark });
                let since_heartbeat = heartbeats.get(edge).map_or(0, |heard| time::now().saturating_sub(*heard));
                let silence = since_heartbeat.min(Span(reader.silence_of(edge)).micros());
                if silence > Span(self.after).micros() && !reached.has_ended() && !self.needed.contains(table) {
                    without.insert(edge.clone());
                    by_the_clock = by_the_clock.min(Watermark::at(reached.micros().saturating_add(silence)));
                } else {
                    of_the_rest = of_the_rest.min(reached);
                }
            }
        }
        let assumed = if of_the_rest.has_ended() { by_the_clock } else { of_the_rest };
        (!without.is_empty()).then_some(Speculation { without, assumed })
    }
}

/// What needs no silent edge comes from both the rule and its copy.
pub fn drop_confirmed(results: &mut Vec<RuleResult>) {
    if results.iter().any(|result| result.unconfirmed_until.is_some()) {
        let sure = results.iter().filter(|result| result.unconfirmed_until.is_none());
        let sure = HashSet::<String>::from_iter(sure.map(|result| result.id.clone()));
        results.retain(|result| result.unconfirmed_until.is_none() || !sure.contains(&result.id));
    }
}
