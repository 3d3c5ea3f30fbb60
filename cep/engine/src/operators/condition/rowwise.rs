//! The views that remember nothing, and how expressions read changes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::View;
use super::change::{Change, merge};
use crate::data::{Cells, to_array};
use crate::operators::evaluate::{Conditions, Expression};
use crate::operators::stateless::sources_in_each;
use crate::operators::{Context, Health};
use crate::plan::{Column, Node, Scalar};

/// The type of each column that is read. No other is worth building.
pub struct ReadColumns(Vec<Option<DataType>>);

impl ReadColumns {
    pub fn new<'a>(read: impl Iterator<Item = &'a Column> + Clone, input: &[Column]) -> Self {
        Self(input.iter().map(|own| read.clone().any(|read| read == own).then(|| own.data_type.clone())).collect())
    }

    pub fn of(&self, changes: &[Change]) -> Vec<ArrayRef> {
        let column = |(index, data_type): (usize, &Option<DataType>)| match data_type {
            Some(data_type) => to_array(data_type, changes.iter().map(|change| &change.record.values[index])),
            None => Arc::new(NullArray::new(changes.len())),
        };
        self.0.iter().enumerate().map(column).collect()
    }
}

pub struct Selection(ReadColumns, Conditions);

impl Selection {
    pub fn new(conditions: &[Scalar], input: &[Column]) -> Result<Self> {
        let read = ReadColumns::new(conditions.iter().flat_map(|condition| &condition.columns), input);
        Ok(Self(read, Conditions::new(conditions, input)?))
    }

    pub fn passing(&self, changes: &[Change], health: &mut Health) -> Result<impl Iterator<Item = usize> + use<>> {
        let passing = match changes {
            [] => Vec::new(),
            _ => self.1.passing(&self.0.of(changes), changes.len(), health)?,
        };
        Ok(passing.into_iter().map(|index| index as usize))
    }
}

impl View for Selection {
    fn apply(&mut self, inputs: Vec<Vec<Change>>, _: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        Ok(self.passing(&inputs[0], context.health)?.map(|index| inputs[0][index].clone()).collect())
    }
}

pub struct Formula(ReadColumns, Expression);

impl Formula {
    pub fn new(scalar: &Scalar, input: &[Column]) -> Result<Self> {
        Ok(Self(ReadColumns::new(scalar.columns.iter(), input), Expression::new(scalar, input)?))
    }

    /// Nothing if there are no changes.
    pub fn values(&self, changes: &[Change], health: &mut Health) -> Result<Option<Cells>> {
        let values = || Ok(Cells::new(&self.1.evaluate_each(&self.0.of(changes), changes.len(), health)?));
        (!changes.is_empty()).then(values).transpose()
    }
}

pub struct Extension(Vec<Formula>);

impl Extension {
    pub fn new(scalars: &[(Column, Scalar)], input: &[Column]) -> Result<Self> {
        scalars.iter().map(|(_, scalar)| Formula::new(scalar, input)).collect::<Result<_>>().map(Self)
    }
}

impl View for Extension {
    fn apply(&mut self, mut inputs: Vec<Vec<Change>>, _: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        let mut changes = inputs.swap_remove(0);
        let added =
            self.0.iter().map(|formula| formula.values(&changes, context.health)).collect::<Result<Vec<_>>>()?;
        for (index, Change { record, .. }) in changes.iter_mut().enumerate() {
            *record = record.extended(added.iter().flatten().map(|cells| cells.value(index)));
        }
        Ok(changes)
    }
}

pub struct Union(Vec<Vec<usize>>);

impl Union {
    pub fn new(columns: &[(Column, Vec<Column>)], inputs: &[Node]) -> Result<Self> {
        sources_in_each(columns, inputs).map(Self)
    }
}

impl View for Union {
    fn apply(&mut self, mut inputs: Vec<Vec<Change>>, _: &Range<i64>, _: &mut Context) -> Result<Vec<Change>> {
        for (changes, sources) in inputs.iter_mut().zip(&self.0) {
            changes.iter_mut().for_each(|Change { record, .. }| record.values = record.pick(sources));
        }
        Ok(merge(inputs))
    }
}
