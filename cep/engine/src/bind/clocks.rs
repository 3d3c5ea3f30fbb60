//! Which column is a relation's event time, and what that says of its other times.

use arrow::datatypes::DataType;

use super::binder::Binder;
use super::relation::{Relation, WindowColumns};
use crate::plan::{Clock, Column, Grid, JoinKind, Node, Scalar, Step};

impl Binder<'_> {
    /// Makes `column`, which must have a clock, the rows' event time.
    pub(super) fn retime(&self, relation: &mut Relation, column: &Column) {
        let clock = relation.clocks[column];
        if clock.offsets != Clock::EXACT.offsets {
            relation.node.then(Step::Retime { column: column.clone(), clock });
            self.rebase(relation, column);
        }
    }

    /// As [`Self::retime`], leaving out the rows that have no such time.
    pub(super) fn order_by_time(&self, relation: &mut Relation, column: &Column) {
        let can_give_null_times = |node: &&Node| match &node.step {
            Step::Join(join) => join.matching.kind == JoinKind::Left,
            step => matches!(step, Step::Group(_) | Step::Recognize(_)),
        };
        if relation.node.walk().iter().any(can_give_null_times) {
            let expr = column.expr().is_not_null();
            relation.node.filter(Scalar { expr, data_type: DataType::Boolean, columns: vec![column.clone()] });
        }
        self.retime(relation, column);
    }

    /// Restates the clocks now that `column` is the event time.
    pub(super) fn rebase(&self, relation: &mut Relation, column: &Column) {
        let offsets = relation.clocks[column].offsets;
        relation.hold();
        match offsets {
            Some((least, greatest)) => {
                relation
                    .clocks
                    .values_mut()
                    .for_each(|clock| *clock = clock.plus(greatest.saturating_neg(), least.saturating_neg()));
            }
            None => relation.clocks.clear(),
        }
        relation.clocks.insert(column.clone(), Clock::EXACT);
        for WindowColumns { start, end, grid } in &self.windows {
            match grid.map(|grid| grid.lengths()) {
                Some((least, most)) if column == end => {
                    relation.clocks.insert(start.clone(), Clock::between(-most, -least))
                }
                Some((least, most)) if column == start => {
                    relation.clocks.insert(end.clone(), Clock::between(least, most))
                }
                _ => None,
            };
        }
    }

    /// The best of `keys` to wait on: one that, once passed, gets no more rows.
    ///
    /// A fixed window's start stands for its end, which is the later to pass and so the time of the result.
    pub(super) fn closing_key(&self, relation: &Relation, keys: &[Column]) -> Option<Column> {
        let ends = self.windows.iter().filter(|window| {
            let is_implied = window.grid.is_some() && keys.contains(&window.start);
            (is_implied || keys.contains(&window.end)) && relation.node.columns.contains(&window.end)
        });
        let candidates = ends.map(|window| &window.end).chain(keys).filter(|key| relation.clocks.contains_key(key));
        candidates.min_by_key(|key| relation.clocks[key].offsets.is_none()).cloned()
    }

    /// The grid whose windows start or end at `column`.
    pub(super) fn grid_of(&self, column: &Column) -> Option<Grid> {
        self.windows.iter().find(|window| window.start == *column || window.end == *column)?.grid
    }
}
