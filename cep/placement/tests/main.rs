//! Tests of `citypro-placement`.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use citypro_model::api::Policy;
use citypro_model::load::{FeedLoad, Resource, Resources};
use citypro_placement::{Cluster, Move, PolicyState, Rule, STRAINED_ROUNDS_TO_MOVE, balance, place};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

fn node(cpu: f64) -> Resources {
    Resources { cpu, memory: 1e9, network: 1e8 }
}

fn rule(node: Option<usize>, feed: usize, cpu: f64) -> Rule {
    Rule {
        node,
        feeds: vec![feed],
        cost: Some(Resources { cpu, ..Resources::default() }),
        weight: 1.0,
        ..Rule::default()
    }
}

fn cluster(cores: &[f64], rules: impl IntoIterator<Item = Rule>) -> Cluster {
    Cluster {
        nodes: cores.iter().copied().map(node).collect(),
        feeds: vec![None; 60],
        rules: rules.into_iter().collect(),
    }
}

fn apply(cluster: &mut Cluster, moves: &[Move]) {
    moves.iter().for_each(|decided| cluster.rules[decided.rule].node = Some(decided.to));
}

fn placed(policy: Policy, mut cluster: Cluster) -> Vec<usize> {
    let (moves, _) = place(policy, &cluster, PolicyState::default());
    apply(&mut cluster, &moves);
    cluster.rules.iter().map(|rule| rule.node.unwrap()).collect()
}

/// The moves of the first round that makes any.
fn balanced(policy: Policy, cluster: &mut Cluster) -> Vec<Move> {
    let (mut moves, mut memory) = (Vec::new(), PolicyState::default());
    for _ in 0..STRAINED_ROUNDS_TO_MOVE {
        if moves.is_empty() {
            (moves, memory) = balance(policy, cluster, memory);
        }
    }
    apply(cluster, &moves);
    moves
}

fn shares(cluster: &Cluster, node: usize) -> [f64; 3] {
    let rules = cluster.rules.iter().filter(|rule| rule.node == Some(node));
    let feeds = BTreeSet::from_iter(rules.clone().flat_map(|rule| &rule.feeds));
    let reading = feeds.into_iter().filter_map(|feed| Some(cluster.feeds[*feed]?.cost));
    let shares = rules.filter_map(|rule| rule.cost).chain(reading).sum::<Resources>().shares_of(cluster.nodes[node]);
    Resource::ALL.map(|resource| shares.of(resource))
}

fn percents(cluster: &Cluster, resource: usize) -> Vec<u32> {
    (0..cluster.nodes.len()).map(|node| (shares(cluster, node)[resource] * 100.0).round() as u32).collect()
}

#[test]
fn round_robin_takes_turns_across_calls_and_never_moves_a_rule() {
    let mut cluster = cluster(&[1.0; 3], vec![rule(None, 0, 0.9); 2]);
    let (moves, memory) = place(Policy::RoundRobin, &cluster, PolicyState::default());
    apply(&mut cluster, &moves);
    cluster.rules.extend(vec![rule(None, 0, 0.9); 2]);
    let (more, _) = place(Policy::RoundRobin, &cluster, memory);
    assert_eq!(Vec::from_iter(moves.iter().chain(&more).map(|decided| decided.to)), [0, 1, 2, 0]);
    apply(&mut cluster, &more);
    assert_eq!([Policy::RoundRobin, Policy::Sctxpf].map(|policy| balanced(policy, &mut cluster)), [[], []]);
}

#[test]
fn sctxpf_keeps_a_feed_together_until_its_node_has_too_many_rules() {
    let rules = [0, 1, 1, 0, 0, 0, 0].map(|feed| rule(None, feed, 0.0));
    assert_eq!(placed(Policy::Sctxpf, cluster(&[1.0; 2], rules)), [0, 1, 1, 0, 0, 0, 1]);
}

#[test]
fn visiri_also_minds_estimated_cost_and_sheds_only_an_overload() {
    let rules = [Rule { weight: 50.0, ..rule(Some(0), 0, 0.0) }, rule(Some(1), 1, 0.0), rule(None, 0, 0.0)];
    let targets = [Policy::Sctxpf, Policy::Visiri].map(|policy| placed(policy, cluster(&[1.0; 2], rules.clone()))[2]);
    assert_eq!(targets, [0, 1]);

    assert_eq!(balanced(Policy::Visiri, &mut cluster(&[1.0; 2], vec![rule(Some(0), 0, 0.08); 10])), []);
    let mut overloaded = cluster(&[1.0; 2], vec![rule(Some(0), 0, 0.08); 15]);
    balanced(Policy::Visiri, &mut overloaded);
    assert_eq!(percents(&overloaded, 0), [88, 32]);
}

#[test]
fn new_rules_fill_nodes_by_their_size_and_keep_each_feed_on_few() {
    let rules = (0..600).map(|number| Rule { cost: None, ..rule(None, number % 60, 0.0) });
    let nodes = placed(Policy::Adaptive, cluster(&[1.0, 2.0, 3.0], rules));
    let counts = [0, 1, 2].map(|node| nodes.iter().filter(|placed| **placed == node).count());
    assert!(counts[0].abs_diff(100) <= 10 && counts[2].abs_diff(300) <= 15, "{counts:?}");
    let readers = BTreeSet::from_iter(nodes.iter().enumerate().map(|(number, node)| (node, number % 60)));
    assert!(readers.len() <= 63, "{readers:?}");
}

#[test]
fn the_few_rules_that_even_things_out_go_to_a_node_that_reads_their_feed_but_does_not_lean_on_it() {
    let hot = [0.3, 0.2].into_iter().chain([0.02; 20]).map(|cpu| rule(Some(0), 0, cpu));
    let others =
        |on_the_feed| [rule(Some(1), 1, 1.2), rule(Some(2), 0, on_the_feed), rule(Some(2), 2, 1.3 - on_the_feed)];
    let [mut reading, mut leaning] = [0.01, 1.0].map(|cpu| cluster(&[1.0, 4.0, 4.0], hot.clone().chain(others(cpu))));
    assert_eq!(balanced(Policy::Adaptive, &mut leaning)[0].to, 1);
    let moves = balanced(Policy::Adaptive, &mut reading);
    assert_eq!((moves[0].rule, moves[0].to), (0, 2));
    assert_eq!(moves[0].strain.unwrap().to_string(), "its worker needed 90% of its CPU, and the new one 32%");
    assert!(moves.len() <= 4, "{moves:?}");
    assert!(percents(&reading, 0).iter().all(|percent| (35..=41).contains(percent)), "{:?}", percents(&reading, 0));
}

#[test]
fn nothing_moves_between_nodes_that_are_all_overloaded() {
    let overloaded = cluster(&[1.0; 2], (0..40).map(|n| rule(Some(n % 2), 0, [0.06, 0.15][n % 2])));
    assert_eq!([Policy::Adaptive, Policy::Visiri].map(|policy| balanced(policy, &mut overloaded.clone())), [[], []]);
}

#[test]
fn a_spike_of_one_round_moves_nothing_unless_it_is_acute() {
    let [calm, spike, acute] =
        [0.04, 0.09, 0.2].map(|cpu| cluster(&[1.0; 2], (0..20).map(|n| rule(Some(n % 2), 0, [0.04, cpu][n % 2]))));
    [&spike, &calm, &spike, &calm].into_iter().fold(PolicyState::default(), |memory, cluster| {
        let (moves, memory) = balance(Policy::Adaptive, cluster, memory);
        assert_eq!(moves, []);
        memory
    });
    assert_ne!(balance(Policy::Adaptive, &acute, PolicyState::default()).0, []);
}

#[test]
fn state_that_is_slow_to_carry_and_rules_that_are_settling_stay() {
    let heavy = Rule { cost: Some(Resources { cpu: 0.3, memory: 1e8, network: 0.0 }), ..rule(Some(0), 0, 0.0) };
    let settling = Rule { is_settling: true, ..rule(Some(0), 0, 0.3) };
    let mut cluster = cluster(&[1.0; 2], [heavy, settling, rule(Some(0), 0, 0.2)]);
    cluster.nodes[0].network = 1e6;
    assert_eq!(Vec::from_iter(balanced(Policy::Adaptive, &mut cluster).iter().map(|decided| decided.rule)), [2]);
}

#[test]
fn memory_is_balanced_and_a_feeds_readers_leave_a_full_network_together() {
    let large = Rule { cost: Some(Resources { memory: 2e8, ..Resources::default() }), ..rule(Some(0), 0, 0.0) };
    let mut cramped = cluster(&[1.0; 2], vec![large; 4]);
    balanced(Policy::Adaptive, &mut cramped);
    assert_eq!(percents(&cramped, 1), [40, 40]);

    let mut saturated = cluster(&[1.0; 2], (0..6).map(|number| rule(Some(0), number % 2, 0.001)));
    saturated
        .feeds
        .fill(Some(FeedLoad { cost: Resources { network: 4e7, ..Resources::default() }, rows_per_second: 1.0 }));
    assert_eq!(balanced(Policy::Adaptive, &mut saturated).len(), 3);
    assert_eq!(percents(&saturated, 2), [40, 40]);
}

fn random_cluster(random: &mut StdRng) -> Cluster {
    let cores = Vec::from_iter((0..random.random_range(1..7)).map(|_| random.random_range(0.5..4.0)));
    let rules = Vec::from_iter((0..random.random_range(0..120)).map(|_| {
        let cost = Resources {
            cpu: random.random::<f64>().powi(6),
            memory: random.random::<f64>().powi(8) * 3e8,
            network: 0.0,
        };
        let node = Some(random.random_range(0..cores.len())).filter(|_| random.random_bool(0.8));
        let barred = (0..cores.len()).filter(|other| Some(*other) != node && random.random_bool(0.2)).collect();
        let feeds = BTreeSet::from([random.random_range(0..8), random.random_range(0..8)]).into_iter().collect();
        Rule { node, feeds, cost: Some(cost), weight: random.random_range(1.0..20.0), is_settling: false, barred }
    }));
    let mut cluster = cluster(&cores, rules);
    cluster.feeds.fill_with(|| {
        let cost = Resources { cpu: 0.01, memory: 0.0, network: random.random_range(0.0..2e7) };
        Some(FeedLoad { cost, rows_per_second: random.random_range(0.0..1e3) })
    });
    cluster
}

#[test]
fn every_policy_places_each_rule_once_and_only_where_it_can_run() {
    for (seed, policy) in (0..200).flat_map(|seed| Policy::ALL.map(|policy| (seed, policy))) {
        let mut cluster = random_cluster(&mut StdRng::seed_from_u64(seed));
        let (first, _) = place(policy, &cluster, PolicyState::default());
        assert!(first.iter().all(|decided| cluster.rules[decided.rule].node.is_none()), "seed {seed}");
        apply(&mut cluster, &first);
        let later = balanced(policy, &mut cluster);
        for moves in [first, later] {
            assert_eq!(BTreeSet::from_iter(moves.iter().map(|decided| decided.rule)).len(), moves.len(), "seed {seed}");
        }
        for rule in &cluster.rules {
            let is_right =
                rule.node.map_or(rule.barred.len() == cluster.nodes.len(), |node| !rule.barred.contains(&node));
            assert!(is_right, "seed {seed}, {policy}: {rule:?}");
        }
    }
}

#[test]
fn under_a_steady_load_the_busiest_share_never_rises_and_moves_come_to_an_end() {
    let busiest =
        |cluster: &Cluster| (0..cluster.nodes.len()).flat_map(|node| shares(cluster, node)).fold(0.0, f64::max);
    for seed in 0..200 {
        let mut cluster = random_cluster(&mut StdRng::seed_from_u64(seed));
        let has_ended = (0..12).any(|_| {
            let (before, moves) = (busiest(&cluster), balanced(Policy::Adaptive, &mut cluster));
            assert!(busiest(&cluster) <= before + 1e-9, "seed {seed}");
            moves.is_empty()
        });
        assert!(has_ended, "seed {seed}");
    }
}
