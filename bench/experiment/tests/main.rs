//! Tests of `citypro-experiment`, on runs whose scores can be worked out by hand.

use citypro_experiment::simulation::simulate;
use citypro_experiment::workload::{Costs, Kind, Linear, Rates, Rule, Scale, Workload};
use citypro_model::api::Policy;
use citypro_model::load::Resources;

const SCALE: Scale = Scale { nodes: 3, cores: 10.0, feeds: 12, rules: 90 };

/// A row costs a rule a millisecond, and is 10 bytes.
fn costs() -> Costs {
    let per_row = |cpu, network| Linear { per_row: Resources { cpu, memory: 0.0, network }, ..Linear::default() };
    Costs { kinds: vec![Kind { feeds: 1, weight: 1, cost: per_row(1e-3, 0.0) }], reading: per_row(0.0, 10.0) }
}

#[test]
fn a_node_with_twice_its_share_does_half_and_a_bounded_queue_loses_the_rest() {
    let nodes = [0.5, 2.0].map(|cpu| Resources { cpu, memory: 1e9, network: 1e9 }).to_vec();
    let workload = Workload { nodes, rules: vec![Rule { kind: 0, feeds: vec![0] }; 20], rows: vec![vec![100.0]; 60] };
    let score = simulate(Policy::RoundRobin, &workload, &costs(), 0);
    let figures = [score.offered, score.throughput, score.loss, score.imbalance * 100.0, score.network, score.moves];
    assert_eq!(figures.map(f64::round), [2000.0, 1500.0, 500.0, 50.0, 1500.0, 0.0]);

    let score = simulate(Policy::Adaptive, &workload, &costs(), 0);
    assert_eq!([score.throughput, score.loss, score.moves].map(f64::round), [2000.0, 0.0, 0.0]);
}

#[test]
fn rates_shift_between_feeds_and_keep_the_cluster_four_fifths_busy() {
    let workload = Workload::new(&SCALE, Rates::Shifting, &costs(), 1);
    for second in workload.seconds() {
        let cpu: f64 = workload.rules.iter().map(|rule| workload.arriving(rule, second) * 1e-3).sum();
        assert!((0.71..0.89).contains(&(cpu / 60.0)), "{cpu}");
    }
    assert!(workload.rows[0].iter().zip(&workload.rows[94]).any(|(first, last)| *last > 2.0 * first));
    assert_eq!(workload.rows, Workload::new(&SCALE, Rates::Shifting, &costs(), 1).rows);
}
