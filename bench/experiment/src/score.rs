//! Scores a run, real or simulated, from what is seen of it each second. An event is one row given to one rule.

use citypro_model::load::{Shares, imbalance};

use crate::workload::{WARM_UP_SECONDS, Workload};

/// The queue that is imagined before each rule holds this many seconds of its input, at its latest rate.
pub const QUEUE_SECONDS: usize = 5;

/// A run at the end of one second. Counts are since its start.
#[derive(Default)]
pub struct Observation {
    /// By rule. Work that is repeated after a move counts once.
    pub events_done: Vec<f64>,
    /// By node, the share of each resource that it needs.
    pub shares: Vec<Shares>,
    /// Of messages and of restored state.
    pub received_bytes: f64,
    pub moves: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Score {
    /// Events a second, as are the next two.
    pub offered: f64,
    pub throughput: f64,
    /// What a bounded queue would have dropped. CityPro itself drops nothing.
    pub loss: f64,
    pub imbalance: f64,
    /// Bytes a second.
    pub network: f64,
    pub moves: f64,
    /// The part of the whole cluster's CPU that keeping up would take.
    pub cpu_needed: f64,
    /// By second, with the warm-up.
    pub course: Vec<Moment>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    pub imbalance: f64,
    /// The events that wait, in seconds of the mean input so far.
    pub backlog_seconds: f64,
    pub moves: f64,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    done: f64,
    queued: f64,
    scored_offered: f64,
    scored_done: f64,
}

pub struct Scorer<'a> {
    workload: &'a Workload,
    rules: Vec<Tally>,
    offered: f64,
    lost: f64,
    cpu_seconds_needed: f64,
    /// At the end of the warm-up, and at the latest second.
    bytes_and_moves: [(f64, usize); 2],
    course: Vec<Moment>,
}

impl<'a> Scorer<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let (rules, bytes_and_moves) = (vec![Tally::default(); workload.rules.len()], Default::default());
        Self { workload, rules, offered: 0.0, lost: 0.0, cpu_seconds_needed: 0.0, bytes_and_moves, course: Vec::new() }
    }

    pub fn observe(&mut self, seen: &Observation) {
        let (second, mut all_done) = (self.course.len(), 0.0);
        let is_scored = second >= WARM_UP_SECONDS;
        for ((rule, tally), done) in self.workload.rules.iter().zip(&mut self.rules).zip(&seen.events_done) {
            let (arrived, served) = (self.workload.arriving(rule, second), (done - tally.done).max(0.0));
            // A fall in the rate drops nothing that is already queued.
            let room = tally.queued.max(arrived * QUEUE_SECONDS as f64);
            let waiting = (tally.queued + arrived - served).max(0.0);
            (tally.queued, tally.done) = (waiting.min(room), tally.done + served);
            (self.offered, all_done) = (self.offered + arrived, all_done + tally.done);
            if is_scored {
                self.lost += waiting - tally.queued;
                tally.scored_offered += arrived;
                tally.scored_done += served;
            }
        }
        if is_scored {
            self.cpu_seconds_needed +=
                seen.shares.iter().zip(&self.workload.nodes).map(|(shares, node)| shares.cpu * node.cpu).sum::<f64>();
        }
        self.bytes_and_moves[usize::from(is_scored)] = (seen.received_bytes, seen.moves);
        let backlog_seconds = (self.offered - all_done).max(0.0) / self.offered * (second + 1) as f64;
        self.course.push(Moment { imbalance: imbalance(&seen.shares), backlog_seconds, moves: seen.moves as f64 });
    }

    pub fn finish(self) -> Score {
        let (scored, [first, last]) = (&self.course[WARM_UP_SECONDS..], self.bytes_and_moves);
        let seconds = scored.len() as f64;
        // Working off the warm-up's backlog earns nothing beyond keeping up.
        let done = self.rules.iter().map(|tally| tally.scored_done.min(tally.scored_offered));
        Score {
            offered: self.rules.iter().map(|tally| tally.scored_offered).sum::<f64>() / seconds,
            throughput: done.sum::<f64>() / seconds,
            loss: self.lost / seconds,
            imbalance: scored.iter().map(|moment| moment.imbalance).sum::<f64>() / seconds,
            network: (last.0 - first.0) / seconds,
            moves: (last.1 - first.1) as f64,
            cpu_needed: self.cpu_seconds_needed
                / seconds
                / self.workload.nodes.iter().map(|node| node.cpu).sum::<f64>(),
            course: self.course,
        }
    }
}

impl Score {
    /// Of runs of one length.
    pub fn mean(runs: &[Self]) -> Self {
        let mean = |figure: &dyn Fn(&Self) -> f64| runs.iter().map(figure).sum::<f64>() / runs.len() as f64;
        let moment = |second: usize| Moment {
            imbalance: mean(&|run| run.course[second].imbalance),
            backlog_seconds: mean(&|run| run.course[second].backlog_seconds),
            moves: mean(&|run| run.course[second].moves),
        };
        Self {
            offered: mean(&|run| run.offered),
            throughput: mean(&|run| run.throughput),
            loss: mean(&|run| run.loss),
            imbalance: mean(&|run| run.imbalance),
            network: mean(&|run| run.network),
            moves: mean(&|run| run.moves),
            cpu_needed: mean(&|run| run.cpu_needed),
            course: (0..runs.first().map_or(0, |run| run.course.len())).map(moment).collect(),
        }
    }
}
