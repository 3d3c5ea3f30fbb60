//! Decides which worker runs which rule. Pure functions, from measurements to moves.
//!
//! After Fardbastani and Sharifi, "Scalable complex event processing using adaptive load balancing", JSS 2019. The
//! formulas and thresholds are this project's.

#![warn(missing_docs)]

mod adaptive;
mod allocation;
mod baselines;

use std::fmt;

use citypro_model::api::Policy;
use citypro_model::load::{FeedLoad, Resource, Resources};

use crate::allocation::Allocation;

/// Strain must be seen in this many rounds running before it moves anything.
pub const STRAINED_ROUNDS_TO_MOVE: u32 = 2;
/// A node that needs this share of a resource is beyond what noise explains, and is not made to wait.
const ACUTE: f64 = 1.5;
/// A rule that has moved stays for this many rounds.
pub const SETTLING_ROUNDS: u32 = 3;

/// All that a policy knows. Nodes, feeds and rules are named by their indexes here.
#[derive(Debug, Clone, Default)]
pub struct Cluster {
    /// The capacity of each node that takes rules.
    pub nodes: Vec<Resources>,
    /// What a node pays to read each feed, if any has measured that.
    pub feeds: Vec<Option<FeedLoad>>,
    /// The rules.
    pub rules: Vec<Rule>,
}

/// A rule, and where it is.
#[derive(Debug, Clone, Default)]
pub struct Rule {
    /// `None` if it needs one.
    pub node: Option<usize>,
    /// The feeds that it reads.
    pub feeds: Vec<usize>,
    /// As measured, apart from reading its feeds.
    pub cost: Option<Resources>,
    /// Its cost for each row, as estimated from its plan.
    pub weight: f64,
    /// It has moved lately, and is left alone.
    pub is_settling: bool,
    /// Nodes that cannot run it, such as those of another engine.
    pub barred: Vec<usize>,
}

/// What a policy carries from one call to the next. Losing it only delays a move.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PolicyState {
    strained_rounds: u32,
    next_node: usize,
}

/// A rule's first node, or another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Move {
    /// The rule.
    pub rule: usize,
    /// Its new node.
    pub to: usize,
    /// Absent for a rule that had no node.
    pub strain: Option<Strain>,
}

/// The measurement that made a rule move.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Strain {
    /// The one that was short.
    pub resource: Resource,
    /// The share of it that the rule's old node needed.
    pub from: f64,
    /// The same of its new node.
    pub to: f64,
}

impl fmt::Display for Strain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.resource.name();
        let from = self.from * 100.0;
        let to = self.to * 100.0;
        write!(out, "its worker needed {from:.0}% of its {resource}, and the new one {to:.0}%")
    }
}

/// Gives a node to each rule that has none, if there is one that can run it.
pub fn place(policy: Policy, cluster: &Cluster, mut memory: PolicyState) -> (Vec<Move>, PolicyState) {
    let unplaced = Vec::from_iter((0..cluster.rules.len()).filter(|rule| cluster.rules[*rule].node.is_none()));
    if unplaced.is_empty() {
        return (Vec::new(), memory);
    }
    let allocation = &mut Allocation::new(cluster);
    let moves = match policy {
        Policy::Adaptive => adaptive::place(allocation, unplaced),
        Policy::RoundRobin => allocation
            .place_each(unplaced, |allocation, rule| baselines::next_in_turn(allocation, rule, &mut memory.next_node)),
        Policy::Sctxpf => allocation.place_each(unplaced, baselines::sctxpf),
        Policy::Visiri => allocation.place_each(unplaced, baselines::visiri),
    };
    (moves, memory)
}

/// One round of balancing, to be called at a steady interval.
pub fn balance(policy: Policy, cluster: &Cluster, memory: PolicyState) -> (Vec<Move>, PolicyState) {
    type Remedy = (fn(&Allocation) -> bool, fn(&mut Allocation) -> Vec<Move>);
    let (is_strained, relieve): Remedy = match policy {
        Policy::Adaptive => (adaptive::is_uneven, adaptive::even_out),
        Policy::Visiri => (baselines::has_overloaded_node, baselines::shed_overload),
        Policy::RoundRobin | Policy::Sctxpf => return (Vec::new(), memory),
    };
    let allocation = &mut Allocation::new(cluster);
    let strained_rounds = if is_strained(allocation) { memory.strained_rounds.saturating_add(1) } else { 0 };
    let is_acute = allocation.nodes().any(|node| allocation.shares(node).peak() > ACUTE);
    let moves = if strained_rounds >= if is_acute { 1 } else { STRAINED_ROUNDS_TO_MOVE } {
        relieve(allocation)
    } else {
        Vec::new()
    };
    (moves, PolicyState { strained_rounds, ..memory })
}
