//! What an instant has done to a condition's results, once the changes that cancel out are gone.

use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::change::{Bag, Change, Values, instants};
use crate::data::{Batch, BatchBuilder, Origin, OriginRef};
use crate::memory;
use crate::operators::types;
use crate::output::Movement;
use crate::plan::Column;

pub struct Results {
    types: Vec<DataType>,
    /// With its size.
    pub standing: (Bag<Values>, usize),
}

impl Results {
    pub fn new(columns: &[Column]) -> Self {
        Self { types: types(columns), standing: Default::default() }
    }

    pub fn bytes(&self) -> usize {
        self.standing.1
    }

    /// Within an instant, results enter before any leaves. So one whose values change is never seen to be absent.
    pub fn apply(&mut self, changes: &[Change]) -> Batch {
        let ((standing, bytes), mut batch) = (&mut self.standing, BatchBuilder::new(&self.types));
        let mut net = IndexMap::<&Values, (i64, &Origin), RandomState>::default();
        for instant in instants(changes) {
            for Change { weight, record, .. } in instant {
                let (sum, origin) = net.entry(&record.values).or_insert((0, &record.origin));
                *sum += weight;
                if *weight > 0 {
                    *origin = &record.origin;
                }
            }
            net.sort_by_cached_key(|_, (sum, _)| *sum < 0);
            for (values, (sum, origin)) in net.drain(..).filter(|(_, (sum, _))| *sum != 0) {
                let before = standing.add(values.clone(), sum, bytes);
                let movement = if sum > 0 { Movement::Enter } else { Movement::Leave };
                for copy in before.min(before + sum)..before.max(before + sum) {
                    batch.columns.iter_mut().zip(values.iter()).for_each(|(column, value)| column.push(value));
                    batch.times.push(instant[0].time);
                    batch.origins.push(OriginRef { branch: movement.branch(copy.cast_unsigned()), ..origin.view() });
                }
                memory::need(0);
            }
        }
        batch.take().unwrap_or_else(|| Batch::from_rows(&self.types, Vec::new()))
    }
}
