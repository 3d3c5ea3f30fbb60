//! The policies that the paper compares its own with.
//!
//! They were described for equal nodes. Here counts and costs are taken for each core, so that they suit unequal ones.

use citypro_model::load::{Resource, Shares};

use crate::allocation::{Allocation, least};
use crate::{Move, Strain};

/// How far above the least loaded node another may be, as a part of the mean, and still be chosen for its feeds.
const MARGIN: f64 = 0.1;
/// VISIRI sheds rules from a node that needs more than this share of any resource.
const OVERLOADED: f64 = 0.95;
/// It stops at this one.
const RELIEVED: f64 = 0.9;

pub fn next_in_turn(allocation: &Allocation, rule: usize, next_node: &mut usize) -> Option<usize> {
    let node =
        allocation.nodes_for(rule).find(|node| node >= next_node).or_else(|| allocation.nodes_for(rule).next())?;
    *next_node = node + 1;
    Some(node)
}

pub fn sctxpf(allocation: &mut Allocation, rule: usize) -> Option<usize> {
    sharing_most_feeds(allocation, rule, with_fewest_rules(allocation, rule))
}

pub fn visiri(allocation: &mut Allocation, rule: usize) -> Option<usize> {
    let estimate = |node: usize| allocation.loads[node].estimate;
    let candidates =
        within_margin(allocation, with_fewest_rules(allocation, rule), allocation.estimates[rule], estimate);
    sharing_most_feeds(allocation, rule, candidates)
}

fn with_fewest_rules(allocation: &Allocation, rule: usize) -> Vec<usize> {
    within_margin(allocation, allocation.nodes_for(rule).collect(), 1.0, |node| allocation.loads[node].rules as f64)
}

/// The margin is a part of the mean, and never less than what the rule itself adds.
fn within_margin(
    allocation: &Allocation,
    mut nodes: Vec<usize>,
    own: f64,
    amount: impl Fn(usize) -> f64,
) -> Vec<usize> {
    let cores = |node: usize| allocation.cluster.nodes[node].cpu;
    let mean = allocation.nodes().map(&amount).sum::<f64>() / allocation.nodes().map(cores).sum::<f64>();
    let lowest = nodes.iter().map(|node| amount(*node) / cores(*node)).fold(f64::INFINITY, f64::min);
    nodes.retain(|node| amount(*node) / cores(*node) <= lowest + (MARGIN * mean).max(own / cores(*node)));
    nodes
}

fn sharing_most_feeds(allocation: &Allocation, rule: usize, nodes: Vec<usize>) -> Option<usize> {
    let rules_per_core = |node: usize| allocation.loads[node].rules as f64 / allocation.cluster.nodes[node].cpu;
    least(nodes.into_iter().map(|node| ((allocation.new_feeds(rule, node), rules_per_core(node)), node)))
}

pub fn has_overloaded_node(allocation: &Allocation) -> bool {
    allocation.nodes().any(|node| allocation.shares(node).peak() > OVERLOADED)
}

/// VISIRI measures nodes and not rules, so it takes a rule to use the part of its node that its estimate suggests.
pub fn shed_overload(allocation: &mut Allocation) -> Vec<Move> {
    let (nodes, mut moves) = (&allocation.cluster.nodes, Vec::new());
    let measured = Vec::from_iter(allocation.nodes().map(|node| allocation.shares(node)));
    let mut utilisation = Vec::from_iter(measured.iter().copied().map(Shares::peak));
    for (from, mut rules) in
        allocation.movable().into_iter().enumerate().filter(|(node, _)| measured[*node].peak() > OVERLOADED)
    {
        let resource = least(Resource::ALL.into_iter().map(|resource| (-measured[from].of(resource), resource)))
            .unwrap_or(Resource::Cpu);
        let size = |node: usize| nodes[node].of(resource);
        let use_per_estimate = utilisation[from] * size(from) / allocation.loads[from].estimate;
        rules.sort_by(|a, b| allocation.estimates[*b].total_cmp(&allocation.estimates[*a]));
        for rule in rules {
            if utilisation[from] <= RELIEVED {
                break;
            }
            let share_on = |node: usize| allocation.estimates[rule] * use_per_estimate / size(node);
            let others = allocation.nodes_for(rule).filter(|node| *node != from && utilisation[*node] < OVERLOADED);
            let Some(to) = least(others.map(|node| (utilisation[node] + share_on(node), node))) else { continue };
            let after = (utilisation[from] - share_on(from), utilisation[to] + share_on(to));
            if after.1 <= after.0.max(RELIEVED) {
                let strain = Strain { resource, from: measured[from].of(resource), to: measured[to].of(resource) };
                (utilisation[from], utilisation[to]) = after;
                moves.push(allocation.make_move(rule, to, Some(strain)));
            }
        }
    }
    moves
}
