//! A cluster as queues of work, a second at a time, under the real policies.
//!
//! A node works off the same part of every queue that it has, as far as its CPU and its network allow. A rule that
//! moves takes its queue along, stands still for a second, repeats the work since its checkpoint, and has its new node
//! fetch its state and read its feeds again from there. Policies see costs averaged as a worker averages them, with an
//! error of up to a tenth.

use std::collections::BTreeMap;

use citypro_model::api::Policy;
use citypro_model::load::{FeedLoad, Resources};
use citypro_placement::{Cluster, Move, PolicyState, Rule, SETTLING_ROUNDS};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::score::{Observation, Score, Scorer};
use crate::workload::{Costs, ROUND_SECONDS, Workload};

/// On average, a checkpoint is half an interval old.
const REPEATED_SECONDS: f64 = ROUND_SECONDS as f64 / 2.0;
/// Drawing an error for every rule in every round would take longer than the rest of the simulation.
const ERRORS_DRAWN: usize = 1009;

#[derive(Clone, Copy, Default)]
struct Queue {
    cpu: f64,
    events: f64,
    /// What the latest second brought.
    demand: Resources,
    averaged: Resources,
    moved_at: Option<usize>,
}

struct Simulation<'a> {
    workload: &'a Workload,
    costs: &'a Costs,
    cluster: Cluster,
    /// By rule.
    queues: Vec<Queue>,
    /// By node, the reading that it has yet to do.
    unread: Vec<Resources>,
    /// By feed.
    averaged_rows: Vec<f64>,
    seen: Observation,
}

pub fn simulate(policy: Policy, workload: &Workload, costs: &Costs, seed: u64) -> Score {
    let (mut simulation, mut scorer) = (Simulation::new(workload, costs), Scorer::new(workload));
    let (first, mut memory) = citypro_placement::place(policy, &simulation.cluster, PolicyState::default());
    first.iter().for_each(|placed| simulation.cluster.rules[placed.rule].node = Some(placed.to));
    let mut random = StdRng::seed_from_u64(seed);
    for second in workload.seconds() {
        simulation.pass(second);
        scorer.observe(&simulation.seen);
        if (second + 1) % ROUND_SECONDS == 0 {
            simulation.measure(second, &mut random);
            let moves;
            (moves, memory) = citypro_placement::balance(policy, &simulation.cluster, memory);
            simulation.carry_out(&moves, second);
        }
    }
    scorer.finish()
}

impl<'a> Simulation<'a> {
    fn new(workload: &'a Workload, costs: &'a Costs) -> Self {
        let rules = workload.rules.iter().map(|rule| Rule {
            feeds: rule.feeds.clone(),
            weight: costs.kinds[rule.kind].weight.into(),
            ..Rule::default()
        });
        let (count, averaged_rows) = (workload.rules.len(), workload.rows[0].clone());
        Self {
            cluster: Cluster {
                nodes: workload.nodes.clone(),
                feeds: vec![None; averaged_rows.len()],
                rules: rules.collect(),
            },
            queues: vec![Queue::default(); count],
            unread: vec![Resources::default(); workload.nodes.len()],
            seen: Observation { events_done: vec![0.0; count], ..Observation::default() },
            averaged_rows,
            workload,
            costs,
        }
    }

    fn pass(&mut self, second: usize) {
        let (nodes, rows) = (&self.workload.nodes, &self.workload.rows[second]);
        let kept = if second == 0 { 0.0 } else { (-1.0 / ROUND_SECONDS as f64).exp() };
        self.averaged_rows
            .iter_mut()
            .zip(rows)
            .for_each(|(average, rows)| *average = *average * kept + rows * (1.0 - kept));

        let (mut demand, mut waiting_cpu) = (vec![Resources::default(); nodes.len()], vec![0.0; nodes.len()]);
        let mut is_read = vec![vec![false; rows.len()]; nodes.len()];
        let is_running = |queue: &Queue| queue.moved_at.is_none_or(|moved_at| second > moved_at + 1);
        for ((rule, queue), placed) in self.workload.rules.iter().zip(&mut self.queues).zip(&self.cluster.rules) {
            let Some(node) = placed.node else { continue };
            queue.demand = rule.feeds.iter().map(|feed| self.costs.kinds[rule.kind].cost.at(rows[*feed])).sum();
            queue.averaged = queue.averaged * kept + queue.demand * (1.0 - kept);
            (queue.cpu, queue.events) =
                (queue.cpu + queue.demand.cpu, queue.events + self.workload.arriving(rule, second));
            demand[node] = demand[node] + queue.demand;
            waiting_cpu[node] += if is_running(queue) { queue.cpu } else { 0.0 };
            rule.feeds.iter().for_each(|feed| is_read[node][*feed] = true);
        }

        self.seen.shares.clear();
        let mut parts_done = Vec::new();
        for (node, capacity) in nodes.iter().enumerate() {
            let read = rows.iter().zip(&is_read[node]).filter(|(_, is_read)| **is_read);
            let reading: Resources = read.map(|(rows, _)| self.costs.reading.at(*rows)).sum();
            let unread = self.unread[node] + reading;
            let part =
                (capacity.cpu / (waiting_cpu[node] + unread.cpu)).min(capacity.network / unread.network).min(1.0);
            self.seen.received_bytes += unread.network * part;
            self.seen.shares.push((demand[node] + reading).shares_of(*capacity));
            self.unread[node] = unread * (1.0 - part);
            parts_done.push(part);
        }
        for ((queue, placed), done) in self.queues.iter_mut().zip(&self.cluster.rules).zip(&mut self.seen.events_done) {
            let part = placed.node.filter(|_| is_running(queue)).map_or(0.0, |node| parts_done[node]);
            *done += queue.events * part;
            (queue.cpu, queue.events) = (queue.cpu * (1.0 - part), queue.events * (1.0 - part));
        }
    }

    fn measure(&mut self, second: usize, random: &mut StdRng) {
        let errors = Vec::from_iter((0..ERRORS_DRAWN).map(|_| random.random_range(0.9..1.1)));
        for ((rule, queue), error) in self.cluster.rules.iter_mut().zip(&self.queues).zip(errors.iter().cycle()) {
            rule.cost = Some(queue.averaged * *error);
            rule.is_settling = queue.moved_at.is_some_and(|at| second < at + ROUND_SECONDS * SETTLING_ROUNDS as usize);
        }
        for (feed, rows) in self.cluster.feeds.iter_mut().zip(&self.averaged_rows) {
            *feed = Some(FeedLoad { cost: self.costs.reading.at(*rows), rows_per_second: *rows });
        }
    }

    fn carry_out(&mut self, moves: &[Move], second: usize) {
        let mut read_again = BTreeMap::<(usize, usize), f64>::new();
        for &Move { rule, to, .. } in moves {
            let queue = &mut self.queues[rule];
            (queue.cpu, queue.moved_at) = (queue.cpu + queue.demand.cpu * REPEATED_SECONDS, Some(second));
            self.unread[to].network += queue.demand.memory;
            self.cluster.rules[rule].node = Some(to);
            for feed in &self.workload.rules[rule].feeds {
                let seconds = read_again.entry((to, *feed)).or_default();
                *seconds = seconds.max(queue.cpu / queue.demand.cpu);
            }
        }
        for ((node, feed), seconds) in read_again {
            self.unread[node] = self.unread[node] + self.costs.reading.at(self.averaged_rows[feed]) * seconds;
        }
        self.seen.moves += moves.len();
    }
}
