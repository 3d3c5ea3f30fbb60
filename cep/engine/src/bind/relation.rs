//! A part of a plan, with the names of its columns and what is known of their times.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::{Ident, TableAlias};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::diagnostics::Result;
use crate::RuleError;
use crate::plan::{Clock, Column, Grid, Node, SortKey, Step};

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

/// A name without quotes matches in any case.
pub fn names(written: &Ident, name: &str) -> bool {
    written.value == name || (written.quote_style.is_none() && written.value.to_lowercase() == name.to_lowercase())
}
