//! From the cluster's tables to what a policy is given, and from its moves back to orders.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use citypro_model::load::{FeedLoad, Load, Resources};
use citypro_model::result::RuleVersion;
use citypro_placement::{Cluster, Move, Rule};
use citypro_store::cluster::placements::{ClusterRule, Order};
use citypro_store::cluster::workers::Member;

/// The latest cost of each rule and feed. A rule that has moved keeps its cost until its new worker has measured it.
#[derive(Default)]
pub struct Costs {
    rules: HashMap<RuleVersion, Resources>,
    feeds: HashMap<String, FeedLoad>,
}

impl Costs {
    pub fn update(&mut self, members: &[Member], rules: &[ClusterRule], loads: &HashMap<String, Load>) {
        let workers = rules.iter().map(|rule| (&rule.rule, rule.placement.as_ref().map(|placement| &placement.worker)));
        let workers = HashMap::<_, _>::from_iter(workers);
        self.rules.retain(|rule, _| workers.contains_key(rule));
        let mut feeds = HashMap::<&String, Vec<&FeedLoad>>::new();
        for (member, load) in members.iter().filter_map(|member| Some((member, loads.get(&member.name)?))) {
            let own = load.rules.iter().filter(|rule| workers.get(&rule.rule) == Some(&Some(&member.name)));
            self.rules.extend(own.filter_map(|rule| Some((rule.rule.clone(), rule.cost?))));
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
    /// These two are in the order of the cluster's.
    nodes: Vec<&'a Member>,
    rules: Vec<&'a ClusterRule>,
}

impl<'a> Survey<'a> {
    pub fn new(
        members: &'a [Member],
        rules: Vec<&'a ClusterRule>,
        loads: &HashMap<String, Load>,
        costs: &Costs,
        now: i64,
    ) -> Self {
        let nodes = Vec::from_iter(members.iter().filter(|member| member.takes_rules()));
        let node_of = HashMap::<_, _>::from_iter(nodes.iter().map(|member| &member.name).zip(0..));
        let feeds = BTreeSet::from_iter(rules.iter().flat_map(|rule| &rule.feeds));
        let feed_of = BTreeMap::from_iter(feeds.into_iter().zip(0..));
        let mut barred = HashMap::<&RuleVersion, Vec<usize>>::new();
        for (load, node) in loads.iter().filter_map(|(name, load)| Some((load, *node_of.get(name)?))) {
            load.declined.iter().for_each(|rule| barred.entry(rule).or_default().push(node));
        }
        let described = rules.iter().map(|ClusterRule { rule, feeds, weight, placement, .. }| {
            let barred = barred.remove(rule).unwrap_or_default();
            let node = placement.as_ref().and_then(|placement| node_of.get(&placement.worker).copied());
            Rule {
                node: node.filter(|node| !barred.contains(node)),
                feeds: feeds.iter().map(|feed| feed_of[feed]).collect(),
                cost: costs.rules.get(rule).copied(),
                weight: *weight as f64,
                is_settling: placement.as_ref().is_some_and(|placement| placement.stays_until > now),
                barred,
            }
        });
        let cluster = Cluster {
            rules: described.collect(),
            nodes: nodes.iter().map(|member| member.capacity).collect(),
            feeds: feed_of.keys().map(|feed| costs.feeds.get(*feed).copied()).collect(),
        };
        Self { cluster, members, nodes, rules }
    }

    pub fn order(&self, decided: &Move) -> Order<'a> {
        let rule = self.rules[decided.rule];
        let from =
            self.members.iter().find(|member| rule.placement.as_ref().is_some_and(|at| at.worker == member.name));
        let reason = match (decided.strain, from) {
            (Some(strain), _) => strain.to_string(),
            (None, Some(from)) if from.takes_rules() => "its worker cannot run it".into(),
            (None, Some(from)) if from.is_alive => "its worker is being drained".into(),
            (None, _) => "its worker has gone".into(),
        };
        Order { rule, to: &self.nodes[decided.to].name, reason }
    }
}
