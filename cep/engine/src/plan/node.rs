//! The tree of steps, and the two rewritings that it gets: conditions move down, and unused columns go.

use std::collections::BTreeSet;

use super::{Column, JoinKind, Matching, Passed, Scalar, SortKey, Step, Windows};

#[derive(Debug, Clone)]
pub struct Node {
    pub step: Step,
    pub inputs: Vec<Node>,
    /// The columns that it hands on: some of [`Self::produced`].
    pub columns: Vec<Column>,
}

impl Node {
    pub fn new(step: Step, inputs: Vec<Self>) -> Self {
        let mut node = Self { step, inputs, columns: Vec::new() };
        node.columns = node.produced();
        node
    }

    /// Puts `step` on top of this node.
    pub fn then(&mut self, step: Step) {
        let input = std::mem::replace(self, Self::new(Step::Union(Vec::new()), Vec::new()));
        *self = Self::new(step, vec![input]);
    }

    /// The columns of the operator's own output, in order.
    pub fn produced(&self) -> Vec<Column> {
        fn named<T>(pairs: &[(Column, T)]) -> Vec<Column> {
            pairs.iter().map(|(column, _)| column.clone()).collect()
        }
        let input = |index: usize| self.inputs[index].columns.clone();
        let extended = |added: Vec<Column>| [input(0), added].concat();
        match &self.step {
            Step::Scan { fields, .. } | Step::Table { fields, .. } => named(fields),
            Step::Union(columns) => named(columns),
            Step::Ticks { tick, .. } => vec![tick.clone()],
            Step::Group(group) => [group.keys.clone(), named(&group.aggregates)].concat(),
            Step::Filter(_) | Step::Retime { .. } | Step::Sort(_) | Step::Changes | Step::Standing(_) => input(0),
            Step::Passed(passed) => extended(vec![passed.flag.clone()]),
            Step::Extend(scalars) => extended(named(scalars)),
            Step::Windows(windows) => extended(vec![windows.start.clone(), windows.end.clone()]),
            Step::Sessions(sessions) => extended(vec![sessions.start.clone(), sessions.end.clone()]),
            Step::Over(over) => extended(named(&over.calls)),
            Step::Lead(lead) => extended(named(&lead.calls)),
            Step::Recognize(recognize) => extended(named(&recognize.measures)),
            Step::AsOf { .. } => extended(input(1)),
            Step::Join(super::Join { matching, .. }) | Step::Lookup(matching) => match &matching.kind {
                JoinKind::Inner | JoinKind::Left => extended(input(1)),
                JoinKind::Anti => input(0),
                JoinKind::Mark(mark) => extended(vec![mark.clone()]),
            },
        }
    }

    /// Applies a condition as early as it gives the same rows, so that they are never held or multiplied.
    pub fn filter(&mut self, condition: Scalar) {
        if let Some(input) = self.input_to_filter(&condition) {
            return self.inputs[input].filter(condition);
        }
        match &mut self.step {
            Step::Filter(conditions) | Step::Standing(super::Standing { conditions, .. }) => conditions.push(condition),
            _ => self.then(Step::Filter(vec![condition])),
        }
    }

    /// Adds a timer below any join that it can, so that a filter on its flag can end a row before the join holds it.
    pub fn time(&mut self, passed: Passed) {
        let Some(input) = self.input_to_time(&passed.threshold) else { return self.then(Step::Passed(passed)) };
        self.inputs[input].time(passed);
        self.columns = self.produced();
    }

    fn input_to_time(&self, threshold: &Scalar) -> Option<usize> {
        match &self.step {
            Step::Join(_) => self.input_to_filter(threshold),
            Step::Filter(_) | Step::Extend(_) | Step::Passed(_) => self.inputs[0].input_to_time(threshold).map(|_| 0),
            _ => None,
        }
    }

    /// The input that can be filtered in place of the output.
    fn input_to_filter(&self, condition: &Scalar) -> Option<usize> {
        let candidates = match &self.step {
            // Conditions that end up together keep their written order, since one may guard the next.
            Step::Filter(_) => return self.inputs[0].input_to_filter(condition).map(|_| 0),
            Step::Extend(_) | Step::Retime { .. } | Step::Sort(_) | Step::Windows(_) | Step::AsOf { .. } => 1,
            Step::Passed(_) => 1,
            Step::Join(super::Join { matching, .. }) | Step::Lookup(matching) => {
                1 + usize::from(matching.kind == JoinKind::Inner)
            }
            _ => 0,
        };
        self.inputs[..candidates].iter().position(|input| condition.reads_only(&input.columns))
    }

    /// Whether rows come out in the order of [`Step::Sort`], with those of one time in one batch.
    pub fn is_ordered(&self) -> bool {
        match &self.step {
            Step::Sort(then_by) => then_by.is_empty(),
            Step::Sessions(_) | Step::Group(_) => true,
            Step::Filter(_) | Step::Extend(_) | Step::Over(_) => self.inputs[0].is_ordered(),
            _ => false,
        }
    }

    /// Puts the rows of each window in order, which can be done before hopping windows copy them.
    pub fn sort_within_windows(&mut self) {
        match &self.step {
            Step::Windows(_) | Step::Filter(_) | Step::Extend(_) if self.leads_to_windows() => {
                self.inputs[0].sort_within_windows();
            }
            _ if self.is_ordered() => {}
            _ => self.then(Step::Sort(Vec::new())),
        }
    }

    fn leads_to_windows(&self) -> bool {
        match &self.step {
            Step::Filter(_) | Step::Extend(_) => self.inputs[0].leads_to_windows(),
            step => matches!(step, Step::Windows(_)),
        }
    }

    /// If this node gives the hopping windows that end at `end` and nothing on the way reads their bounds, makes it give
    /// each row once instead, in a slice as long as the slide. Says whether it did.
    pub fn slice_windows(&mut self, end: &Column, also_read: &[&Column]) -> bool {
        match &mut self.step {
            Step::Windows(Windows { start, end: own, grid }) => {
                let is_read = also_read.iter().any(|column| *column == start || *column == own);
                let divides = grid.size > grid.slide && grid.size % grid.slide == 0;
                let is_sliced = own == end && divides && !is_read;
                if is_sliced {
                    grid.size = grid.slide;
                }
                is_sliced
            }
            step @ (Step::Filter(_) | Step::Extend(_)) => {
                self.inputs[0].slice_windows(end, &[also_read, &step.reads()].concat())
            }
            _ => false,
        }
    }

    /// Drops whatever `needed` does not depend on.
    pub fn prune(&mut self, needed: &BTreeSet<Column>) {
        fn keep<T>(pairs: &mut Vec<(Column, T)>, needed: &BTreeSet<Column>) {
            pairs.retain(|(column, _)| needed.contains(column));
        }
        match &mut self.step {
            Step::Scan { fields, .. } | Step::Table { fields, .. } => keep(fields, needed),
            Step::Extend(scalars) => keep(scalars, needed),
            Step::Union(columns) => keep(columns, needed),
            Step::Group(group) => keep(&mut group.aggregates, needed),
            Step::Recognize(recognize) => keep(&mut recognize.measures, needed),
            _ => {}
        }
        if matches!(&self.step, Step::Extend(scalars) if scalars.is_empty()) {
            *self = self.inputs.remove(0);
            return self.prune(needed);
        }
        let below = needed.iter().chain(self.step.reads()).cloned().collect();
        self.inputs.iter_mut().for_each(|input| input.prune(&below));
        self.columns = self.produced().into_iter().filter(|column| needed.contains(column)).collect();
    }

    pub fn depth(&self) -> usize {
        1 + self.inputs.iter().map(Self::depth).max().unwrap_or(0)
    }

    /// This node and all below it, inputs first.
    pub fn walk(&self) -> Vec<&Self> {
        self.inputs.iter().flat_map(Self::walk).chain([self]).collect()
    }

    /// As [`Self::walk`], without the nodes that only prepare a reference table.
    pub fn walk_streams(&self) -> Vec<&Self> {
        self.streams().iter().flat_map(Self::walk_streams).chain([self]).collect()
    }

    /// The inputs along which rows flow while the rule runs.
    pub fn streams(&self) -> &[Self] {
        if matches!(self.step, Step::Lookup(_)) { &self.inputs[..1] } else { &self.inputs }
    }
}

impl Step {
    fn reads(&self) -> Vec<&Column> {
        fn of_keys(keys: &[SortKey]) -> impl Iterator<Item = &Column> {
            keys.iter().map(|key| &key.column)
        }
        match self {
            Self::Scan { .. } | Self::Table { .. } | Self::Windows(_) | Self::Ticks { .. } => Vec::new(),
            Self::Changes => Vec::new(),
            Self::Standing(standing) => {
                let conditions = standing.conditions.iter().flat_map(|condition| &condition.columns);
                standing.keys.iter().flatten().chain(conditions).collect()
            }
            Self::Passed(passed) => passed.threshold.columns.iter().collect(),
            Self::Filter(conditions) => conditions.iter().flat_map(|condition| &condition.columns).collect(),
            Self::Extend(scalars) => scalars.iter().flat_map(|(_, scalar)| &scalar.columns).collect(),
            Self::Union(columns) => columns.iter().flat_map(|(_, sources)| sources).collect(),
            Self::Retime { column, .. } => vec![column],
            Self::Sort(keys) => of_keys(keys).collect(),
            Self::Sessions(sessions) => sessions.keys.iter().collect(),
            Self::Group(group) => group.keys.iter().chain(group.aggregates.iter().map(|(_, call)| &call.1)).collect(),
            Self::Over(over) => {
                let arguments = over.calls.iter().flat_map(|(_, call)| &call.arguments);
                over.keys.iter().chain(of_keys(&over.order)).chain(arguments).collect()
            }
            Self::Lead(lead) => {
                lead.keys.iter().chain(lead.calls.iter().flat_map(|(_, call)| &call.arguments)).collect()
            }
            Self::AsOf { keys, .. } => keys.iter().flat_map(|(left, right)| [left, right]).collect(),
            Self::Join(super::Join { matching, .. }) | Self::Lookup(matching) => matching.reads(),
            Self::Recognize(recognize) => {
                let flags = recognize.variables.iter().flat_map(|variable| &variable.flag);
                recognize.keys.iter().chain(flags).chain(recognize.reads_later()).collect()
            }
        }
    }
}

impl Matching {
    fn reads(&self) -> Vec<&Column> {
        let keys = self.keys.iter().flat_map(|(left, right)| [left, right]);
        let places = self.near.iter().flat_map(|near| [&near.left, &near.right]);
        keys.chain(places).chain(self.conditions.iter().flat_map(|condition| &condition.columns)).collect()
    }
}
