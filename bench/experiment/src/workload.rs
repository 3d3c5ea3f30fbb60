//! What the policies are put through. Real and simulated runs differ only in their [`Scale`].
//!
//! Every feed sends a message each second. Its rows follow its rank by Zipf's law, give or take a tenth.

use std::ops::Range;

use citypro_model::load::Resources;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

/// Not scored: rules are placed before any row has flowed, and so with nothing measured.
pub const WARM_UP_SECONDS: usize = 20;
pub const PHASE_SECONDS: usize = 25;
/// Between rounds of balancing, and between checkpoints.
pub const ROUND_SECONDS: usize = 2;
/// The part of the cluster's CPU that the rules need, if each feed is read only once.
const UTILISATION: f64 = 0.8;
/// A join's second feed is among the next few, as those of one agency would be.
const NEIGHBOURS: usize = 3;

pub struct Scale {
    pub nodes: usize,
    /// Of the smallest node. They have once, twice and three times as much, in turn.
    pub cores: f64,
    pub feeds: usize,
    pub rules: usize,
}

/// Four of these clusters run at once, so together they take under half a core.
pub const REAL: Scale = Scale { nodes: 3, cores: 0.02, feeds: 6, rules: 90 };
pub const SIMULATED: Scale = Scale { nodes: 100, cores: 2.0, feeds: 500, rules: 100_000 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rates {
    /// The feeds' ranks are shuffled after the warm-up, and twice more.
    Shifting,
    Steady,
}

/// What something takes for each message, and for each row in it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Linear {
    pub per_message: Resources,
    pub per_row: Resources,
}

impl Linear {
    #[inline]
    pub fn at(&self, rows: f64) -> Resources {
        self.per_message + self.per_row * rows
    }
}

/// As measured from the engine.
#[derive(Debug, Clone, Default)]
pub struct Costs {
    pub kinds: Vec<Kind>,
    pub reading: Linear,
}

/// A form of rule, with one selectivity.
#[derive(Debug, Clone)]
pub struct Kind {
    pub feeds: usize,
    /// Its plan's.
    pub weight: u32,
    /// For each of its feeds.
    pub cost: Linear,
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub kind: usize,
    pub feeds: Vec<usize>,
}

pub struct Workload {
    pub nodes: Vec<Resources>,
    pub rules: Vec<Rule>,
    /// By second, and then by feed.
    pub rows: Vec<Vec<f64>>,
}

impl Workload {
    pub fn new(scale: &Scale, rates: Rates, costs: &Costs, seed: u64) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let node = |index: usize| {
            let size = (index % 3 + 1) as f64;
            Resources { cpu: scale.cores * size, memory: size * f64::from(1 << 30) * 4.0, network: 1e9 / 8.0 }
        };
        let rules = (0..scale.rules).map(|_| {
            let (kind, first) = (random.random_range(0..costs.kinds.len()), random.random_range(0..scale.feeds));
            let second = (first + random.random_range(1..=NEIGHBOURS)) % scale.feeds;
            Rule { kind, feeds: [first, second][..costs.kinds[kind].feeds].to_vec() }
        });
        let mut workload =
            Self { nodes: (0..scale.nodes).map(node).collect(), rules: rules.collect(), rows: Vec::new() };

        let phases: &[usize] = match rates {
            Rates::Shifting => &[WARM_UP_SECONDS, PHASE_SECONDS, PHASE_SECONDS, PHASE_SECONDS],
            Rates::Steady => &[WARM_UP_SECONDS + PHASE_SECONDS],
        };
        let mut popularity = Vec::from_iter((1..=scale.feeds).map(|rank| 1.0 / rank as f64));
        for seconds in phases {
            popularity.shuffle(random);
            let rows = workload.rows_to_fill(&popularity, costs);
            let mut second =
                || popularity.iter().map(|part| (part * rows * random.random_range(0.9..1.1)).round()).collect();
            workload.rows.extend((0..*seconds).map(|_| second()));
        }
        workload
    }

    /// The rows a second, for a popularity of 1, that bring the cluster to its utilisation.
    fn rows_to_fill(&self, popularity: &[f64], costs: &Costs) -> f64 {
        let of_rules =
            self.rules.iter().flat_map(|rule| rule.feeds.iter().map(|feed| (&costs.kinds[rule.kind].cost, *feed)));
        let all = of_rules.chain((0..popularity.len()).map(|feed| (&costs.reading, feed)));
        let (fixed, varying) = all.fold((0.0, 0.0), |(fixed, varying), (cost, feed)| {
            (fixed + cost.per_message.cpu, varying + cost.per_row.cpu * popularity[feed])
        });
        // On a machine so slow that messages alone would fill it, there must still be rows to shift.
        (self.intended_cores() - fixed).max(self.intended_cores() / 5.0) / varying
    }

    pub fn intended_cores(&self) -> f64 {
        UTILISATION * self.nodes.iter().map(|node| node.cpu).sum::<f64>()
    }

    pub fn seconds(&self) -> Range<usize> {
        0..self.rows.len()
    }

    /// The rows that this second brings the rule.
    #[inline]
    pub fn arriving(&self, rule: &Rule, second: usize) -> f64 {
        rule.feeds.iter().map(|feed| self.rows[second][*feed]).sum()
    }
}
