//! What each node carries, kept up to date while a policy makes its moves.

use std::ops::Range;

use citypro_model::load::{Resources, Shares};

use crate::{Cluster, Move, Strain};

/// In cores for each unit of weight. Without it, rules that are idle now would all pile onto one node.
const LEAST_CPU: f64 = 1e-6;

pub struct Allocation<'a> {
    pub cluster: &'a Cluster,
    /// By rule: as measured, or else guessed from the estimate.
    pub costs: Vec<Resources>,
    /// By rule: its weight times the rows that its feeds bring.
    pub estimates: Vec<f64>,
    /// By node.
    pub loads: Vec<NodeLoad>,
    /// By rule.
    has_moved: Vec<bool>,
}

#[derive(Clone)]
pub struct NodeLoad {
    pub demand: Resources,
    pub rules: usize,
    pub estimate: f64,
    /// By feed, how many of the node's rules read it.
    readers: Vec<u32>,
    /// By feed, the CPU of those rules.
    readers_cpu: Vec<f64>,
}

impl<'a> Allocation<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let estimates = estimates(cluster);
        let measured =
            cluster.rules.iter().zip(&estimates).filter_map(|(rule, estimate)| Some((rule.cost?.cpu, estimate)));
        let (cpu, estimated) =
            measured.fold((0.0, f64::EPSILON), |sums, (cpu, estimate)| (sums.0 + cpu, sums.1 + estimate));
        let costs = cluster.rules.iter().zip(&estimates).map(|(rule, estimate)| {
            let cost = rule.cost.unwrap_or(Resources { cpu: estimate * cpu / estimated, ..Resources::default() });
            Resources { cpu: cost.cpu.max(LEAST_CPU * rule.weight), ..cost }
        });
        let empty = NodeLoad {
            demand: Resources::default(),
            rules: 0,
            estimate: 0.0,
            readers: vec![0; cluster.feeds.len()],
            readers_cpu: vec![0.0; cluster.feeds.len()],
        };
        let (loads, has_moved) = (vec![empty; cluster.nodes.len()], vec![false; cluster.rules.len()]);
        let mut allocation = Self { cluster, costs: costs.collect(), estimates, loads, has_moved };
        for (index, rule) in cluster.rules.iter().enumerate() {
            rule.node.inspect(|node| allocation.charge(index, *node, 1));
        }
        allocation
    }

    pub fn nodes(&self) -> Range<usize> {
        0..self.loads.len()
    }

    pub fn nodes_for(&self, rule: usize) -> impl Iterator<Item = usize> + Clone {
        self.nodes().filter(move |node| !self.cluster.rules[rule].barred.contains(node))
    }

    /// By node, the rules that balancing may take from it.
    pub fn movable(&self) -> Vec<Vec<usize>> {
        let mut movable = vec![Vec::new(); self.loads.len()];
        for (index, rule) in self.cluster.rules.iter().enumerate() {
            if let Some(node) = rule.node.filter(|_| !rule.is_settling && !self.has_moved[index]) {
                movable[node].push(index);
            }
        }
        movable
    }

    pub fn shares(&self, node: usize) -> Shares {
        self.loads[node].demand.shares_of(self.cluster.nodes[node])
    }

    /// The shares that every node would need if all were even, with `extra` added to the cluster.
    pub fn even_shares(&self, extra: Resources) -> Shares {
        let demand: Resources = self.loads.iter().map(|load| load.demand).sum();
        (demand + extra).shares_of(self.cluster.nodes.iter().copied().sum())
    }

    /// How many of the rule's feeds the node does not read yet.
    pub fn new_feeds(&self, rule: usize, node: usize) -> usize {
        self.cluster.rules[rule].feeds.iter().filter(|feed| self.loads[node].readers[**feed] == 0).count()
    }

    /// The greatest share of the node's CPU that hangs on one of the rule's feeds.
    pub fn exposure(&self, rule: usize, node: usize) -> f64 {
        let cpu = self.cluster.rules[rule].feeds.iter().map(|feed| self.loads[node].readers_cpu[*feed]);
        cpu.fold(0.0, f64::max) / self.cluster.nodes[node].cpu
    }

    /// The node's shares if it gained these rules, or with a `sign` of -1 lost them.
    pub fn shares_after(&mut self, rules: &[usize], node: usize, sign: i32) -> Shares {
        let NodeLoad { demand, estimate, .. } = self.loads[node];
        rules.iter().for_each(|rule| self.charge(*rule, node, sign));
        let shares = self.shares(node);
        rules.iter().for_each(|rule| self.charge(*rule, node, -sign));
        // Rounding must not build up over many trials.
        (self.loads[node].demand, self.loads[node].estimate) = (demand, estimate);
        shares
    }

    pub fn make_move(&mut self, rule: usize, to: usize, strain: Option<Strain>) -> Move {
        self.cluster.rules[rule].node.inspect(|from| self.charge(rule, *from, -1));
        self.charge(rule, to, 1);
        self.has_moved[rule] = true;
        Move { rule, to, strain }
    }

    pub fn place_each(
        &mut self,
        rules: Vec<usize>,
        mut choose: impl FnMut(&mut Self, usize) -> Option<usize>,
    ) -> Vec<Move> {
        rules.into_iter().filter_map(|rule| choose(self, rule).map(|node| self.make_move(rule, node, None))).collect()
    }

    fn charge(&mut self, rule: usize, node: usize, sign: i32) {
        let (load, mut change) = (&mut self.loads[node], self.costs[rule]);
        for feed in &self.cluster.rules[rule].feeds {
            let (before, readers) = (load.readers[*feed], &mut load.readers[*feed]);
            *readers = before.saturating_add_signed(sign);
            load.readers_cpu[*feed] += self.costs[rule].cpu * f64::from(sign);
            if before == 0 || *readers == 0 {
                change = change + self.cluster.feeds[*feed].unwrap_or_default().cost;
            }
        }
        load.demand = load.demand + change * f64::from(sign);
        load.estimate += self.estimates[rule] * f64::from(sign);
        load.rules = load.rules.saturating_add_signed(sign as isize);
    }
}

/// A feed that nobody has read yet is taken to be an average one.
fn estimates(cluster: &Cluster) -> Vec<f64> {
    let known = Vec::from_iter(cluster.feeds.iter().flatten().map(|feed| feed.rows_per_second));
    let usual = known.iter().sum::<f64>() / known.len().max(1) as f64;
    let rate = |feed: &usize| cluster.feeds[*feed].map_or(usual, |feed| feed.rows_per_second).max(1.0);
    cluster.rules.iter().map(|rule| rule.weight * rule.feeds.iter().map(rate).sum::<f64>()).collect()
}

/// The item whose key is least, or the first of those that tie.
pub fn least<T, K: PartialOrd>(keyed: impl Iterator<Item = (K, T)>) -> Option<T> {
    keyed.reduce(|best, next| if next.0 < best.0 { next } else { best }).map(|(_, item)| item)
}
