//! A view with its inputs.

use std::ops::Range;

use datafusion::common::{Result, internal_err};

use super::View;
use super::change::Change;
use super::join::Joining;
use super::passed::Deadlines;
use super::rank::Ranking;
use super::rowwise::{Extension, Selection, Union};
use super::standing::StandingRows;
use super::table::TableRows;
use super::totals::Totals;
use crate::memory;
use crate::operators::{Context, positions};
use crate::plan::{Node, Scalar, Step};

pub struct Stage {
    view: Box<dyn View>,
    inputs: Vec<Stage>,
    /// The columns that are handed on.
    kept: Vec<usize>,
}

impl Stage {
    pub fn new(node: &Node) -> Result<Self> {
        Self::build(node, &[])
    }

    /// `filters` are those that its rows meet before any other step reads them.
    fn build(node: &Node, filters: &[&Scalar]) -> Result<Self> {
        let input = node.inputs.first().map_or(&[][..], |input| &input.columns);
        let view: Box<dyn View> = match &node.step {
            Step::Standing(standing) => Box::new(StandingRows::new(standing, node)?),
            Step::Table { name, fields } => Box::new(TableRows::new(name, fields)),
            Step::Filter(conditions) => Box::new(Selection::new(conditions, input)?),
            Step::Extend(scalars) => Box::new(Extension::new(scalars, input)?),
            Step::Union(columns) => Box::new(Union::new(columns, &node.inputs)?),
            Step::Passed(passed) => Box::new(Deadlines::new(passed, input)?),
            Step::Join(join) => Box::new(Joining::new(&join.matching, node)?),
            Step::Group(group) => Box::new(Totals::new(group, input)?),
            Step::Over(over) => Box::new(Ranking::new(over, input, filters)?),
            other => return internal_err!("a condition has no step {other:?}"),
        };
        let (inputs, filters) = match &node.step {
            Step::Standing(_) => (&[][..], Vec::new()),
            Step::Filter(conditions) => (&node.inputs[..], filters.iter().copied().chain(conditions).collect()),
            Step::Extend(_) => (&node.inputs[..], filters.to_vec()),
            _ => (&node.inputs[..], Vec::new()),
        };
        let inputs = inputs.iter().map(|input| Self::build(input, &filters)).collect::<Result<_>>()?;
        Ok(Self { view, inputs, kept: positions(&node.produced(), &node.columns)? })
    }

    pub fn read(&mut self, context: &mut Context) -> Result<Option<i64>> {
        let own = self.view.read(context)?;
        self.inputs
            .iter_mut()
            .try_fold(own, |earliest, input| Ok(earliest.into_iter().chain(input.read(context)?).min()))
    }

    pub fn end_of_chunk(&self) -> i64 {
        self.inputs.iter().map(Self::end_of_chunk).fold(self.view.end_of_chunk(), i64::min)
    }

    pub fn apply(&mut self, span: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        let inputs = self.inputs.iter_mut().map(|input| input.apply(span, context)).collect::<Result<_>>()?;
        let mut changes = self.view.apply(inputs, span, context)?;
        for Change { record, .. } in changes.iter_mut().filter(|change| change.record.values.len() > self.kept.len()) {
            record.values = record.pick(&self.kept);
        }
        memory::need(0);
        Ok(changes)
    }

    pub fn walk(&self) -> Vec<&dyn View> {
        std::iter::once(&*self.view).chain(self.inputs.iter().flat_map(Self::walk)).collect()
    }

    /// `states` are in the order of [`Self::walk`]. Only those that are not empty count, as for other operators.
    pub fn restore(&mut self, states: &mut dyn Iterator<Item = &[u8]>) -> postcard::Result<()> {
        if !self.view.save()?.is_empty() {
            let mut held = states.filter(|state| !state.is_empty());
            self.view.restore(held.next().ok_or(postcard::Error::DeserializeUnexpectedEnd)?)?;
        }
        self.inputs.iter_mut().try_for_each(|input| input.restore(states))
    }
}
