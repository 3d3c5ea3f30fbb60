//! A part of a plan, with the names of its columns and what is known of their times.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use citypro_sql::pseudonyms::kind_of;
use datafusion::sql::sqlparser::ast::{Ident, TableAlias};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::scalar::explain;
use super::{Binder, Result, names};
use crate::RuleError;
use crate::data::storable;
use crate::plan::{Clock, Column, Grid, JoinKind, Node, Scalar, SortKey, Step};

#[derive(Clone)]
pub struct Relation {
    pub node: Node,
    pub names: Vec<Name>,
    /// The columns that have a watermark.
    pub clocks: BTreeMap<Column, Clock>,
    /// Whether it is made of reference tables alone.
    pub is_table: bool,
}

#[derive(Debug, Clone)]
pub struct Name {
    pub qualifier: Option<String>,
    pub name: String,
    pub column: Column,
    /// The second copy of a `USING` column, which only a qualified name reaches.
    pub is_hidden: bool,
}

/// The two ends of a window, which stay related however far they travel.
pub struct WindowColumns {
    pub start: Column,
    pub end: Column,
    /// A session has none.
    pub grid: Option<Grid>,
}

impl Name {
    pub fn new(name: impl Into<String>, column: Column) -> Self {
        Self { qualifier: None, name: name.into(), column, is_hidden: false }
    }

    pub fn is_qualified_by(&self, qualifier: &Ident) -> bool {
        self.qualifier.as_ref().is_some_and(|own| names(qualifier, own))
    }
}

impl Relation {
    pub fn qualify(&mut self, qualifier: &str) {
        self.names.iter_mut().for_each(|name| name.qualifier = Some(qualifier.into()));
    }

    pub fn alias(&mut self, alias: &TableAlias) -> Result<()> {
        self.qualify(&alias.name.value);
        self.rename(&alias.name, &alias.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>())
    }

    pub fn rename(&mut self, owner: &Ident, columns: &[Ident]) -> Result<()> {
        if !columns.is_empty() && columns.len() != self.names.len() {
            let message = format!("`{}` names {} columns, and has {}", owner.value, columns.len(), self.names.len());
            return Err(RuleError::at(owner.span, message));
        }
        self.names.iter_mut().zip(columns).for_each(|(name, column)| name.name = column.value.clone());
        Ok(())
    }

    /// The columns under distinct names, since a result is stored as an object.
    pub fn results(&self) -> Vec<(String, Column)> {
        let mut results: Vec<(String, Column)> = Vec::new();
        for Name { name, column, .. } in &self.names {
            let is_free = |name: &String| results.iter().all(|(taken, _)| taken != name);
            let free = std::iter::once(name.clone()).chain((2..).map(|copy| format!("{name}_{copy}"))).find(is_free);
            results.extend(free.map(|name| (name, column.clone())));
        }
        results
    }

    /// Rows are about to be held, after which nothing upstream says how early they can be.
    pub fn hold(&mut self) {
        self.clocks.retain(|_, clock| {
            clock.after_earliest = None;
            clock.offsets.is_some()
        });
    }

    pub fn sort(&mut self, then_by: Vec<SortKey>) {
        if !(then_by.is_empty() && self.node.is_ordered()) {
            self.node.then(Step::Sort(then_by));
            self.hold();
        }
    }

    /// Says which columns could serve where `column` has no watermark.
    pub fn not_a_time(&self, span: Span, name: impl std::fmt::Display) -> RuleError {
        let error =
            RuleError::at(span, format!("`{name}` is not an event time, so no watermark says when it has passed"));
        match self.time_names()[..] {
            _ if self.is_table => error.suggest("a reference table has none; read a feed"),
            [] => error.suggest("select the feed's time, or `window_end`, in the view that this reads"),
            ref times => error.suggest(format!("use `{}`", times.join("` or `"))),
        }
    }

    pub fn time_names(&self) -> Vec<&str> {
        self.names.iter().filter(|name| self.clocks.contains_key(&name.column)).map(|name| name.name.as_str()).collect()
    }
}

impl Binder<'_> {
    /// A column of `relation` that holds `scalar`.
    pub(super) fn materialise(&mut self, relation: &mut Relation, scalar: Scalar, span: Span) -> Result<Column> {
        if let Some(column) = scalar.column(&scalar.expr) {
            return Ok(column.clone());
        }
        let data_type = storable(&scalar.data_type).ok_or_else(|| {
            RuleError::at(span, format!("a rule cannot hold values of type {}", scalar.data_type))
                .suggest("CAST it to text")
        })?;
        let is_untyped = scalar.data_type == DataType::Null;
        if let Step::Extend(scalars) = &relation.node.step
            && let Some((column, _)) = scalars.iter().find(|(_, known)| known.expr == scalar.expr)
        {
            return Ok(column.clone());
        }
        let column = self.new_column(data_type.clone());
        self.kinds.insert(column.id.clone(), kind_of(&scalar.expr, self).map_err(|error| explain(span, &error))?);
        self.untyped.extend(is_untyped.then(|| column.clone()));
        relation.clocks.extend(relation.clock_of(&scalar).map(|clock| (column.clone(), clock)));
        let Node { step, inputs, columns } = &mut relation.node;
        match step {
            Step::Extend(scalars) if scalar.reads_only(&inputs[0].columns) => {
                scalars.push((column.clone(), Scalar { data_type, ..scalar }));
                columns.push(column.clone());
            }
            _ => relation.node.then(Step::Extend(vec![(column.clone(), Scalar { data_type, ..scalar })])),
        }
        Ok(column)
    }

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
