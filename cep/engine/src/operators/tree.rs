//! An operator with its inputs.

use citypro_model::time::Watermark;
use datafusion::common::{Result, internal_err};

use super::as_of::AsOf;
use super::condition::Condition;
use super::group::Grouping;
use super::join::IntervalJoin;
use super::lead::LeadWindow;
use super::lookup::Lookup;
use super::over::OverWindow;
use super::pattern::Recognizer;
use super::scan::{FeedScan, TableScan};
use super::sessions::SessionWindows;
use super::sort::Sort;
use super::stateless::{Extend, Filter, FixedWindows, Retime, Union};
use super::ticks::Ticks;
use super::{Context, Emit, Operator, Progress, positions};
use crate::data::Batch;
use crate::error::cause;
use crate::memory;
use crate::plan::{Node, Step};

pub struct OperatorTree {
    operator: Box<dyn Operator>,
    inputs: Vec<OperatorTree>,
    /// The operator's columns that are handed on. It gives either all of its columns, or just these.
    kept: Vec<usize>,
}

impl OperatorTree {
    pub fn new(root: &Node) -> Result<Self> {
        Self::build(root, false)
    }

    /// `is_watched` says that something downstream uses this operator's progress, which some find costly to tell.
    fn build(node: &Node, is_watched: bool) -> Result<Self> {
        let input = node.inputs.first().map_or(&[][..], |input| &input.columns);
        let operator: Box<dyn Operator> = match &node.step {
            Step::Scan { feed, time_field, fields } => Box::new(FeedScan::new(feed, time_field, fields)),
            Step::Table { name, fields } => Box::new(TableScan::new(name, fields)),
            Step::Filter(conditions) => Box::new(Filter::new(conditions, node)?),
            Step::Extend(scalars) => Box::new(Extend::new(scalars, input)?),
            Step::Union(columns) => Box::new(Union::new(columns, &node.inputs)?),
            Step::Retime { column, clock } => Box::new(Retime::new(column, *clock, input)?),
            Step::Sort(keys) => Box::new(Sort::new(keys, input)?),
            Step::Windows(windows) => Box::new(FixedWindows(windows.grid)),
            Step::Sessions(sessions) => Box::new(SessionWindows::new(sessions, node, is_watched)?),
            Step::Ticks { period, .. } => Box::new(Ticks::new(*period)),
            Step::Group(group) => Box::new(Grouping::new(group, node)?),
            Step::Over(over) => Box::new(OverWindow::new(over, input)?),
            Step::Lead(lead) => Box::new(LeadWindow::new(lead, node, is_watched)?),
            Step::Join(join) => Box::new(IntervalJoin::new(join, node)?),
            Step::Lookup(matching) => Box::new(Lookup::new(matching, node)?),
            Step::AsOf { keys, is_strict } => Box::new(AsOf::new(keys, *is_strict, node)?),
            Step::Recognize(recognize) => Box::new(Recognizer::new(recognize, node, is_watched)?),
            Step::Changes => {
                let (operator, kept) = (Box::new(Condition::new(node)?), (0..node.columns.len()).collect());
                return Ok(Self { operator, inputs: Vec::new(), kept });
            }
            Step::Standing(_) | Step::Passed(_) => return internal_err!("rows change outside a condition"),
        };
        let only_relays = matches!(node.step, Step::Filter(_) | Step::Extend(_) | Step::Union(_) | Step::Lookup(_));
        let inputs = node.streams().iter().map(|input| Self::build(input, is_watched || !only_relays));
        Ok(Self { operator, inputs: inputs.collect::<Result<_>>()?, kept: positions(&node.produced(), &node.columns)? })
    }

    /// Carries the rows of the context's event up from the leaves.
    pub fn read(&mut self, context: &mut Context, emit: Emit) {
        let Self { operator, inputs, kept } = self;
        let emit: Emit = &mut |context, batch| hand_on(kept, batch, context, emit);
        if inputs.is_empty() {
            let outcome = operator.read(context, emit);
            count_failure(outcome, context);
        }
        for (index, input) in inputs.iter_mut().enumerate() {
            input.read(context, &mut |context, batch| {
                let outcome = operator.push(index, batch, context, emit);
                count_failure(outcome, context);
            });
        }
    }

    /// Carries progress up from the leaves, behind the rows that it makes final.
    pub fn advance(&mut self, context: &mut Context, emit: Emit) -> Progress {
        let Self { operator, inputs, kept } = self;
        let emit: Emit = &mut |context, batch| hand_on(kept, batch, context, emit);
        let mut progress = Vec::with_capacity(inputs.len());
        for (index, input) in inputs.iter_mut().enumerate() {
            progress.push(input.advance(context, &mut |context, batch| {
                let outcome = operator.push(index, batch, context, emit);
                count_failure(outcome, context);
            }));
        }
        let outcome = operator.advance(&progress, context, emit);
        count_failure(outcome, context).unwrap_or(Progress::at(Watermark::NONE))
    }

    pub fn state_bytes(&self) -> usize {
        self.operator.state_bytes() + self.inputs.iter().map(Self::state_bytes).sum::<usize>()
    }

    pub(super) fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn Operator)) {
        visit(&mut *self.operator);
        self.inputs.iter_mut().for_each(|input| input.visit(visit));
    }

    pub fn save(&self, states: &mut Vec<Vec<u8>>) -> postcard::Result<()> {
        states.push(self.operator.save()?);
        self.inputs.iter().try_for_each(|input| input.save(states))
    }

    pub fn state_digests(&self, digests: &mut Vec<u128>) -> postcard::Result<()> {
        digests.push(self.operator.state_digest()?);
        self.inputs.iter().try_for_each(|input| input.state_digests(digests))
    }

    /// `states` are those of the operators that have any, so the others may come and go between saving and restoring.
    pub fn restore(&mut self, states: &mut dyn Iterator<Item = &[u8]>) -> postcard::Result<()> {
        if !self.operator.save()?.is_empty() {
            self.operator.restore(states.next().ok_or(postcard::Error::DeserializeUnexpectedEnd)?)?;
        }
        self.inputs.iter_mut().try_for_each(|input| input.restore(states))
    }
}

fn hand_on(kept: &[usize], mut batch: Batch, context: &mut Context, emit: Emit) {
    memory::need(0);
    batch.narrow(kept);
    if !batch.is_empty() {
        emit(context, batch);
    }
}

/// Operators deal with single rows' faults. What reaches here has cost a whole batch.
fn count_failure<T>(outcome: Result<T>, context: &mut Context) -> Option<T> {
    let count = |error| {
        context.health.fault(cause(&error));
        context.health.degraded = Some(format!("it lost a batch of rows: {}", cause(&error)));
    };
    outcome.map_err(count).ok()
}
