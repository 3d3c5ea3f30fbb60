//! From the cluster's tables to what a policy is given, and from its moves back to orders.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use citypro_model::load::{FeedLoad, Load, Resources};
use citypro_model::result::RuleVersion;
use citypro_placement::{Cluster, Move, Rule};
use citypro_store::cluster::fitness::{Fitness, Obstacle};
use citypro_store::cluster::placements::{ClusterRule, Order};
use citypro_store::cluster::workers::Member;

/// The latest cost of each rule and feed. A rule that has moved keeps its cost until its new worker has measured it.
#[derive(Default)]
pub struct Costs {
    rules: HashMap<RuleVersion, Resources>,
    feeds: HashMap<String, FeedLoad>,
    /// By engine, the cores that each rule last needed there.
    on_engines: HashMap<String, HashMap<RuleVersion, f64>>,
}

impl Costs {
    pub fn update(&mut self, members: &[Member], rules: &[ClusterRule], loads: &HashMap<String, Load>) {
        let workers = rules.iter().map(|rule| (&rule.rule, rule.placement.as_ref().map(|placement| &placement.worker)));
        let workers = HashMap::<_, _>::from_iter(workers);
        self.rules.retain(|rule, _| workers.contains_key(rule));
        self.on_engines.values_mut().for_each(|cores| cores.retain(|rule, _| workers.contains_key(rule)));
        let mut feeds = HashMap::<&String, Vec<&FeedLoad>>::new();
        for (member, load) in members.iter().filter_map(|member| Some((member, loads.get(&member.name)?))) {
            let own = load.rules.iter().filter(|rule| workers.get(&rule.rule) == Some(&Some(&member.name)));
            let measured = own.filter_map(|rule| Some((rule.rule.clone(), rule.cost?)));
            self.rules.extend(measured.clone());
            if members.iter().any(|other| other.engine != member.engine) {
                let on_engine = self.on_engines.entry(member.engine.clone()).or_default();
                on_engine.extend(measured.map(|(rule, cost)| (rule, cost.cpu)));
            }
            for (name, feed) in load.feeds.iter().filter(|_| member.is_alive) {
                feeds.entry(name).or_default().push(feed);
            }
        }
        // The middle one, since a reader that has only just opened says little.
        for (name, mut measured) in feeds {
            measured.sort_by(|a, b| a.cost.network.total_cmp(&b.cost.network));
            self.feeds.insert(name.clone(), *measured[measured.len() / 2]);
        }
    }
}

pub struct Survey<'a> {
    pub cluster: Cluster,
    members: &'a [Member],
    fitness: Fitness<'a>,
    /// These two are in the order of the cluster's.
    nodes: Vec<&'a Member>,
    rules: Vec<&'a ClusterRule>,
}

impl<'a> Survey<'a> {
    pub fn new(
        members: &'a [Member],
        rules: Vec<&'a ClusterRule>,
        loads: &HashMap<String, Load>,
        fitness: Fitness<'a>,
        costs: &Costs,
        now: i64,
    ) -> Self {
        let nodes = Vec::from_iter(members.iter().filter(|member| member.takes_rules()));
        let feeds = BTreeSet::from_iter(rules.iter().flat_map(|rule| &rule.feeds));
        let feed_of = BTreeMap::from_iter(feeds.into_iter().zip(0..));
        let needs =
            Vec::from_iter(nodes.iter().map(|node| loads.get(&node.name).map_or(0.0, |load| load.demand().cpu)));
        let described = rules.iter().map(|rule| {
            let mut barred =
                Vec::from_iter((0..nodes.len()).filter(|node| fitness.obstacle(rule, nodes[*node]).is_some()));
            let node = nodes.iter().position(|node| rule.is_on(node)).filter(|node| !barred.contains(node));
            // A policy takes a rule to cost the same anywhere, and would send it back and forth between a cheap engine
            // and a dear one. So it may not go where it is known to leave things worse.
            let would_be_worse = |from: usize, to: usize| {
                let elsewhere =
                    costs.on_engines.get(&nodes[to].engine).filter(|_| nodes[to].engine != nodes[from].engine);
                let cores = elsewhere.and_then(|cores| cores.get(&rule.rule));
                cores.is_some_and(|cores| {
                    (needs[to] + cores) / nodes[to].capacity.cpu >= needs[from] / nodes[from].capacity.cpu
                })
            };
            barred.extend((0..nodes.len()).filter(|to| node.is_some_and(|from| would_be_worse(from, *to))));
            Rule {
                node,
                feeds: rule.feeds.iter().map(|feed| feed_of[feed]).collect(),
                cost: costs.rules.get(&rule.rule).copied(),
                weight: rule.weight as f64,
                is_settling: rule.placement.as_ref().is_some_and(|placement| placement.stays_until > now),
                barred,
            }
        });
        let cluster = Cluster {
            rules: described.collect(),
            nodes: nodes.iter().map(|member| member.capacity).collect(),
            feeds: feed_of.keys().map(|feed| costs.feeds.get(*feed).copied()).collect(),
        };
        Self { cluster, members, fitness, nodes, rules }
    }

    /// A policy knows nothing of slots. What it sends beyond them is left for the next round, which sees them taken.
    pub fn orders(mut self, moves: &[Move]) -> Vec<Order<'a>> {
        let mut orders = Vec::from_iter(moves.iter().map(|decided| self.order(decided)));
        orders.retain(|order| self.fitness.take_slot(order.to));
        orders
    }

    fn order(&self, decided: &Move) -> Order<'a> {
        let rule = self.rules[decided.rule];
        let from = self.members.iter().find(|member| member.is_alive && rule.is_on(member));
        let reason = match (decided.strain, from) {
            (Some(strain), _) => strain.to_string(),
            (None, None) => "its worker has gone".into(),
            (None, Some(Member { outage: Some(cause), .. })) => format!("its worker's engine is down: {cause}"),
            (None, Some(from)) => match self.fitness.obstacle(rule, from) {
                Some(Obstacle::Refused(cause)) => format!("its worker's engine cannot run it: {cause}"),
                Some(obstacle) => obstacle.to_string(),
                None => "its worker is being drained".into(),
            },
        };
        Order { rule, to: &self.nodes[decided.to].name, reason }
    }
}
