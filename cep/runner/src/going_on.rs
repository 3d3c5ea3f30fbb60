//! Going on without an agency that is unreachable.
//!
//! The rule itself always waits. A copy of it runs ahead, as if the silent edges had nothing to send, and its results
//! are marked unconfirmed. They have the ids that the rule will give them if they prove true. The copy is never saved,
//! and is dropped as soon as an edge returns.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use citypro_engine::{Engine, EngineError, Output, Plan};
use citypro_model::result::RuleResult;
use citypro_model::time::{self, Span, Watermark};

use crate::lane::Lane;
use crate::readers::Readers;
use crate::running::{Running, Stream};

/// No rule's name can hold it.
const MARK: char = '?';
const GOING_ON: &str = "going on";

const DEFAULT_GO_ON_AFTER: Duration = Duration::from_secs(120);

/// When a rule goes on, and without which of the tables that it reads.
pub struct GoOnPolicy {
    after: Duration,
    /// It waits for these, since their silence could itself make it fire.
    needed: Vec<String>,
    pub is_stated: bool,
}

impl GoOnPolicy {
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
}

pub struct RunAhead {
    without: BTreeSet<String>,
    /// The event time that the silent edges are taken to have reached.
    pub assumed: Watermark,
}

pub fn copy_of(name: &str) -> String {
    format!("{name}{MARK}")
}

pub fn original(name: &str) -> &str {
    name.trim_end_matches(MARK)
}

/// What needs no silent edge comes from both the rule and its copy.
pub fn drop_confirmed(results: &mut Vec<RuleResult>) {
    if results.iter().any(|result| result.unconfirmed_until.is_some()) {
        let sure = results.iter().filter(|result| result.unconfirmed_until.is_none());
        let sure = HashSet::<String>::from_iter(sure.map(|result| result.id.clone()));
        results.retain(|result| result.unconfirmed_until.is_none() || !sure.contains(&result.id));
    }
}

/// Starts, advances and drops the lane's copies.
pub fn tend(lane: &mut Lane, readers: &Readers, heartbeats: &HashMap<String, i64>) -> Vec<RuleResult> {
    let mut outputs = Vec::new();
    for (name, rule) in &mut lane.rules {
        let wanted = rule.go_on.as_ref().and_then(|policy| assess(rule, policy, readers, heartbeats));
        let is_stale = |copy: &mut RunAhead| wanted.as_ref().is_none_or(|wanted| wanted.without != copy.without);
        if rule.run_ahead.take_if(is_stale).is_some() {
            lane.engine.remove_rule(&copy_of(name));
        }
        let Some(wanted) = wanted else { continue };
        let edition = rule.edition.clone();
        match lane.crash_log.watch(&edition, GOING_ON, || run_ahead(&mut lane.engine, name, rule, wanted)) {
            Ok(more) => outputs.extend(more),
            Err(error) => tracing::warn!("rule `{name}` cannot go on without an unreachable agency: {error}"),
        }
    }
    let results = lane.results(&outputs, GOING_ON);
    let has_gone_on =
        |edition: &str| lane.rules.values().any(|rule| rule.run_ahead.is_some() && &*rule.edition == edition);
    lane.crash_log.clear(GOING_ON, has_gone_on);
    results
}

/// An edge is silent if neither its heartbeats nor its messages have come, since the core may be down while rows flow.
fn assess(
    rule: &Running,
    policy: &GoOnPolicy,
    readers: &Readers,
    heartbeats: &HashMap<String, i64>,
) -> Option<RunAhead> {
    let mut without = BTreeSet::new();
    let mut of_the_rest = Watermark::END;
    let mut by_the_clock = Watermark::END;
    for (table, Stream { reader, is_revisions }) in rule.plan.feeds().iter().zip(rule.streams(readers)) {
        for edge in &reader.source.edges {
            let position = reader.cursor.position.edges.get(edge);
            let reached =
                position.map_or(Watermark::NONE, |edge| if is_revisions { edge.clock } else { edge.watermark });
            let since_heartbeat = heartbeats.get(edge).map_or(0, |heard| time::now().saturating_sub(*heard));
            let silence = since_heartbeat.min(Span(reader.silence_of(edge)).micros());
            if silence > Span(policy.after).micros() && !reached.has_ended() && !policy.needed.contains(table) {
                without.insert(edge.clone());
                by_the_clock = by_the_clock.min(Watermark::at(reached.micros().saturating_add(silence)));
            } else {
                of_the_rest = of_the_rest.min(reached);
            }
        }
    }
    let assumed = if of_the_rest.has_ended() { by_the_clock } else { of_the_rest };
    (!without.is_empty()).then_some(RunAhead { without, assumed })
}

fn run_ahead(
    engine: &mut Engine,
    name: &str,
    rule: &mut Running,
    wanted: RunAhead,
) -> Result<Vec<Output>, EngineError> {
    let copy = copy_of(name);
    if rule.run_ahead.is_none() {
        engine.add_rule(&copy, rule.plan.clone(), Some(&engine.save(name)?))?;
    }
    let assumed = rule.run_ahead.as_ref().map_or(wanted.assumed, |earlier| earlier.assumed.max(wanted.assumed));
    rule.run_ahead = Some(RunAhead { assumed, ..wanted });
    Ok(rule.plan.feeds().iter().flat_map(|feed| engine.advance_rule(&copy, feed, assumed)).collect())
}
