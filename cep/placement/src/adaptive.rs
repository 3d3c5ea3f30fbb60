//! Balancing by what each rule is measured to cost.
//!
//! Every move leaves both of its nodes below what the busier one needed before. So under a steady load the busiest
//! shares only fall, and moves come to an end.

use std::collections::BTreeMap;

use citypro_model::load::{Resource, Resources};

use crate::allocation::{Allocation, least};
use crate::{Move, Strain};

/// A gap between two nodes' shares of a resource that is worth closing.
const UNEVEN: f64 = 0.15;
/// One that is not worth closing further. Noise lives between the two, and moves nothing.
const EVEN: f64 = 0.05;
/// The part of a node's load that may hang on one feed before other nodes are preferred. Keeping a feed's rules together
/// saves network, but lets a surge in that feed fall on one node.
const MOST_EXPOSURE: f64 = 0.2;
/// A move must repay its cost within this many seconds.
const PAYBACK_SECONDS: f64 = 60.0;
/// The cost of planning and restoring a rule, apart from carrying its state.
const RESTART_SECONDS: f64 = 0.01;

/// Keeps each feed's rules together, as far as a node's fair share allows.
pub fn place(allocation: &mut Allocation, mut rules: Vec<usize>) -> Vec<Move> {
    let fair_cpu = allocation.even_shares(rules.iter().map(|rule| allocation.costs[*rule]).sum()).cpu;
    let feeds = |rule: &usize| &allocation.cluster.rules[*rule].feeds;
    rules.sort_by(|a, b| feeds(a).cmp(feeds(b)).then(allocation.costs[*b].cpu.total_cmp(&allocation.costs[*a].cpu)));
    allocation.place_each(rules, |allocation, rule| {
        let choices = Vec::from_iter(allocation.nodes_for(rule)).into_iter().map(|node| {
            let shares = allocation.shares_after(&[rule], node, 1);
            let has_room = shares.cpu <= fair_cpu * (1.0 + EVEN) && shares.peak() <= 1.0;
            let key = if has_room {
                (unfitness(allocation, rule, node, fair_cpu), shares.cpu)
            } else {
                (usize::MAX, if shares.peak() > 1.0 { shares.peak() } else { shares.cpu })
            };
            (key, node)
        });
        least(choices)
    })
}

/// The feeds that the node would have to start reading. It is worse still if the node leans too much on one already.
fn unfitness(allocation: &Allocation, rule: usize, node: usize, even_cpu: f64) -> usize {
    let is_exposed = allocation.exposure(rule, node) > MOST_EXPOSURE * even_cpu;
    allocation.new_feeds(rule, node) + if is_exposed { allocation.cluster.rules[rule].feeds.len() + 1 } else { 0 }
}

/// Between nodes that are all full there is none: moves would add work, and no node could do more.
fn gap(allocation: &Allocation, resource: Resource) -> f64 {
    let shares = allocation.nodes().map(|node| allocation.shares(node).of(resource).min(1.0));
    shares.clone().fold(0.0, f64::max) - shares.fold(f64::INFINITY, f64::min)
}

/// While a node falls behind, a smaller gap is worth closing too.
fn is_uneven_in(allocation: &Allocation, resource: Resource) -> bool {
    let is_overloaded = allocation.nodes().any(|node| allocation.shares(node).of(resource) > 1.0 + EVEN);
    gap(allocation, resource) > if is_overloaded { EVEN } else { UNEVEN }
}

pub fn is_uneven(allocation: &Allocation) -> bool {
    Resource::ALL.into_iter().any(|resource| is_uneven_in(allocation, resource))
}

pub fn even_out(allocation: &mut Allocation) -> Vec<Move> {
    let mut resources = Resource::ALL;
    let mut moves = Vec::new();
    resources.sort_by(|a, b| gap(allocation, *b).total_cmp(&gap(allocation, *a)));
    let measured = Vec::from_iter(allocation.nodes().map(|node| allocation.shares(node)));
    for (resource, may_swap_places) in resources.into_iter().flat_map(|resource| [(resource, false), (resource, true)])
    {
        if !is_uneven_in(allocation, resource) {
            continue;
        }
        let evens = allocation.even_shares(Resources::default());
        let mut sources = Vec::from_iter(allocation.movable().into_iter().enumerate());
        sources.sort_by(|a, b| allocation.shares(b.0).of(resource).total_cmp(&allocation.shares(a.0).of(resource)));
        for (from, rules) in sources {
            let relief = Relief { from, resource, even: evens.of(resource), even_cpu: evens.cpu, may_swap_places };
            for (to, rule) in relief.shed(allocation, rules) {
                let strain = Strain { resource, from: measured[from].of(resource), to: measured[to].of(resource) };
                moves.push(Move { rule, to, strain: Some(strain) });
            }
        }
    }
    moves
}

/// Brings one node's share of one resource down towards the even share.
struct Relief {
    from: usize,
    resource: Resource,
    even: f64,
    even_cpu: f64,
    /// A move may leave its target the busier of the two. Only coarse rules call for that, so it is tried last.
    may_swap_places: bool,
}

impl Relief {
    /// Gives each rule that it has moved, after its new node.
    fn shed(&self, allocation: &mut Allocation, rules: Vec<usize>) -> Vec<(usize, usize)> {
        let mut moved = Vec::new();
        if self.is_done(allocation) {
            return moved;
        }
        for parcel in self.parcels(allocation, rules) {
            if let Some(to) = self.target(allocation, &parcel) {
                moved.extend(parcel.iter().map(|rule| (to, allocation.make_move(*rule, to, None).rule)));
                if self.is_done(allocation) {
                    break;
                }
            }
        }
        moved
    }

    fn is_done(&self, allocation: &Allocation) -> bool {
        allocation.shares(self.from).of(self.resource) <= self.even + if self.may_swap_places { EVEN } else { 0.0 }
    }

    /// What is worth moving, the most worthwhile first. A feed leaves a node's network only with its last reader, so
    /// for that resource the rules of a feed go together.
    fn parcels(&self, allocation: &mut Allocation, mut rules: Vec<usize>) -> Vec<Vec<usize>> {
        let cluster = allocation.cluster;
        rules.retain(|rule| cluster.rules[*rule].cost.is_some());
        let mut parcels = BTreeMap::<_, Vec<usize>>::new();
        for rule in rules {
            let bytes = |feed: &usize| cluster.feeds[*feed].unwrap_or_default().cost.network;
            let heaviest = least(cluster.rules[rule].feeds.iter().map(|feed| (-bytes(feed), *feed)));
            let with_its_feed = heaviest
                .filter(|feed| self.resource == Resource::Network && bytes(feed) > allocation.costs[rule].network);
            parcels.entry(with_its_feed.ok_or(rule)).or_default().push(rule);
        }
        let before = allocation.shares(self.from).of(self.resource);
        let worth = |parcel: Vec<usize>| {
            let relief = before - allocation.shares_after(&parcel, self.from, -1).of(self.resource);
            let carrying =
                |rule: &usize| RESTART_SECONDS + allocation.costs[*rule].memory / cluster.nodes[self.from].network;
            (relief * PAYBACK_SECONDS - parcel.iter().map(carrying).sum::<f64>(), parcel)
        };
        let mut parcels = Vec::from_iter(parcels.into_values().map(worth).filter(|(worth, _)| *worth > 0.0));
        parcels.sort_by(|a, b| b.0.total_cmp(&a.0));
        parcels.into_iter().map(|(_, parcel)| parcel).collect()
    }

    /// Prefers a node that stays near the even share, then one that reads the feeds already, then the idlest.
    fn target(&self, allocation: &mut Allocation, parcel: &[usize]) -> Option<usize> {
        let before = allocation.shares(self.from).of(self.resource);
        let after = allocation.shares_after(parcel, self.from, -1).of(self.resource);
        let most = if self.may_swap_places { before - EVEN } else { after + EVEN / 2.0 };
        let choices = allocation.nodes().filter_map(|node| {
            let is_barred = parcel.iter().any(|rule| allocation.cluster.rules[*rule].barred.contains(&node));
            if is_barred || allocation.shares(node).of(self.resource) >= before.min(1.0) - EVEN {
                return None;
            }
            let shares = allocation.shares_after(parcel, node, 1);
            let share = shares.of(self.resource);
            let unfitness: usize = parcel.iter().map(|rule| unfitness(allocation, *rule, node, self.even_cpu)).sum();
            let preference = if share <= self.even + EVEN / 2.0 { unfitness } else { usize::MAX };
            (share <= most && shares.peak() < before).then_some(((preference, share), node))
        });
        least(choices)
    }
}
