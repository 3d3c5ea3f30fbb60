//! The cluster as its workers last reported it.

use std::collections::HashMap;

use citypro_model::api::{Cluster, ClusterFilter, PlacedRule, Worker, WorkerState};
use citypro_model::load::{self, Load, Resources, RuleLoad};
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_store::Store;
use citypro_store::cluster;
use citypro_store::cluster::fitness::{Fitness, Obstacle};
use citypro_store::cluster::placements::{self, ClusterRule};
use citypro_store::cluster::workers::{self, Member};
use citypro_store::leases::{self, COORDINATOR};

use crate::error::Result;
use crate::paging::page_size;

/// `may_see` is asked of each rule's feeds.
pub async fn cluster_status(
    store: &Store,
    filter: &ClusterFilter,
    may_see: impl Fn(&[String]) -> bool,
) -> Result<Cluster> {
    let (limit, mut snapshot) = (page_size(filter.limit, 100, 10_000)?, store.snapshot().await?);
    let (members, mut loads) = (workers::list(&mut snapshot).await?, workers::loads(&mut snapshot).await?);
    let all_rules = placements::rules(&mut snapshot).await?;
    let coordinator = leases::standing(&mut snapshot, COORDINATOR).await?.pop().map(|(_, holder)| holder);
    loads.retain(|name, _| members.iter().any(|member| member.is_alive && member.name == *name));

    let workers = Vec::from_iter(members.iter().map(|member| {
        let held = all_rules.iter().filter(|rule| rule.placement.as_ref().is_some_and(|at| at.worker == member.name));
        describe_worker(member, loads.get(&member.name), held.count(), coordinator.as_ref() == Some(&member.name))
    }));
    let running = workers.iter().filter(|worker| worker.state == WorkerState::Running);
    let imbalance = load::imbalance(&Vec::from_iter(running.map(|worker| worker.demand.shares_of(worker.capacity))));

    let wanted = filter.rule.as_deref().unwrap_or_default().to_lowercase();
    let is_shown = |name: &str, feeds: &[String], workers: &[Option<&String>]| {
        may_see(feeds)
            && name.to_lowercase().contains(&wanted)
            && (filter.worker.is_none() || workers.contains(&filter.worker.as_ref()))
    };
    let measured = HashMap::from_iter(loads.iter().map(|(name, load)| (name.as_str(), Measured::new(load))));
    let fitness = Fitness::new(&loads, &all_rules);
    let mut rules = Vec::from_iter(all_rules.iter().map(|rule| describe_rule(rule, &members, &fitness, &measured)));
    rules.retain(|rule| is_shown(&rule.name, &rule.feeds, &[rule.worker.as_ref()]));
    let cpu = |rule: &PlacedRule| rule.cost.unwrap_or_default().cpu;
    rules.sort_by(|a, b| a.worker.is_some().cmp(&b.worker.is_some()).then(cpu(b).total_cmp(&cpu(a))));
    let rule_count = rules.len() as u64;
    rules.truncate(limit);

    let moves = placements::moves(&mut snapshot).await?.into_iter();
    let moves = moves.filter(|(moved, feeds)| is_shown(&moved.rule, feeds, &[Some(&moved.from), Some(&moved.to)]));
    let moves = moves.map(|(moved, _)| moved).take(limit).collect();
    Ok(Cluster { policy: cluster::policy(&mut snapshot).await?, imbalance, workers, rules, rule_count, moves })
}

fn describe_worker(member: &Member, load: Option<&Load>, rules: usize, is_coordinator: bool) -> Worker {
    Worker {
        name: member.name.clone(),
        engine: member.engine.clone(),
        state: match member {
            Member { is_alive: false, .. } => WorkerState::Gone,
            Member { is_draining: false, outage: Some(_), .. } => WorkerState::EngineDown,
            Member { is_draining: false, .. } => WorkerState::Running,
            _ if rules > 0 => WorkerState::Draining,
            _ => WorkerState::Drained,
        },
        outage: member.outage.clone().filter(|_| member.is_alive),
        is_coordinator,
        capacity: member.capacity,
        demand: load.map(Load::demand).unwrap_or_default(),
        rules: rules as u64,
        feeds: load.map_or(0, |load| load.feeds.len() as u64),
        lag_seconds: load.iter().flat_map(|load| &load.rules).map(|rule| rule.lag_seconds).fold(0.0, f64::max),
    }
}

/// One live worker's report, by rule and by feed.
struct Measured<'a> {
    rules: HashMap<&'a RuleVersion, &'a RuleLoad>,
    /// Each reader's part of the cost.
    feeds: HashMap<&'a String, Resources>,
}

impl<'a> Measured<'a> {
    fn new(load: &'a Load) -> Self {
        let mut readers = HashMap::<&String, f64>::new();
        load.rules
            .iter()
            .flat_map(|rule| rule.offsets.keys())
            .for_each(|feed| *readers.entry(feed).or_default() += 1.0);
        let feeds = readers
            .into_iter()
            .filter_map(|(feed, readers)| Some((feed, load.feeds.get(feed)?.cost * readers.recip())));
        Self { rules: load.rules.iter().map(|rule| (&rule.rule, rule)).collect(), feeds: feeds.collect() }
    }
}

fn describe_rule<'a>(
    rule: &'a ClusterRule,
    members: &[Member],
    fitness: &Fitness<'a>,
    live: &HashMap<&str, Measured>,
) -> PlacedRule {
    let worker = members.iter().find(|member| member.is_alive && member.outage.is_none() && rule.is_on(member));
    let measured = worker.and_then(|worker| live.get(worker.name.as_str()));
    let own = measured.and_then(|measured| measured.rules.get(&rule.rule));
    let reading = rule.feeds.iter().filter_map(|feed| measured?.feeds.get(feed).copied()).sum();
    PlacedRule {
        name: rule.name.clone(),
        feeds: rule.feeds.clone(),
        worker: worker.map(|worker| worker.name.clone()),
        engine: worker.map(|worker| worker.engine.clone()),
        pinned_to: rule.pinned_to.clone(),
        problem: problem(rule, worker, members, fitness),
        cost: own.and_then(|own| own.cost).map(|cost| cost + reading),
        lag_seconds: own.map(|own| own.lag_seconds),
        reached: own.and_then(|own| own.reached.time()).map(time::instant),
    }
}

/// Nothing for a rule that is where it should be, or is about to be moved there.
fn problem<'a>(
    rule: &'a ClusterRule,
    at: Option<&Member>,
    members: &[Member],
    fitness: &Fitness<'a>,
) -> Option<String> {
    let required = rule.required_engine();
    if at.is_some_and(|worker| fitness.obstacle(rule, worker).is_none()) {
        return required
            .filter(|bond| rule.pinned_to.is_some() && matches!(bond, Obstacle::BoundTo(_)))
            .map(|bond| bond.to_string());
    } else if members.iter().any(|member| fitness.can_take(rule, member)) {
        return None;
    }
    let mut obstacles =
        members.iter().filter(|member| member.takes_rules()).filter_map(|member| fitness.obstacle(rule, member));
    let telling = obstacles.find(|obstacle| Some(*obstacle) != required);
    Some(match (telling, required) {
        (Some(obstacle), _) => obstacle.to_string(),
        (None, Some(required)) => format!("{required}, and no such worker is running"),
        (None, None) => "no worker is running".into(),
    })
}
