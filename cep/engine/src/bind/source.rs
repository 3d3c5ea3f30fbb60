//! What a name in `FROM` stands for: a view, a feed, a reference table or another rule.

use std::rc::Rc;

use arrow::datatypes::{DataType, Schema};
use citypro_sql::pseudonyms::Kinds;
use datafusion::sql::sqlparser::ast::Ident;

use super::binder::Binder;
use super::diagnostics::Result;
use super::relation::{Name, Relation, names};
use crate::data::storable;
use crate::plan::{Clock, Column, Node, Step};
use crate::{Feed, RuleError, syntax};

impl Binder<'_> {
    pub(super) fn script(&mut self) -> Result<Relation> {
        let script = self.script.clone();
        self.views = script.views.iter().cloned().map(Rc::new).collect();
        self.query(&script.query)
    }

    pub(super) fn source(&mut self, name: &Ident) -> Result<Relation> {
        let catalog = self.catalog;
        let own_name = &self.own_name(name);
        let mut relation = if let Some(index) = self.views.iter().rposition(|view| names(name, &view.name.value)) {
            self.view(index)?
        } else if let Some((_, feed)) = look_up(&catalog.feeds, own_name) {
            self.current(feed, name)?
        } else if let Some((table, rows)) = look_up(&catalog.tables, own_name) {
            let fields = self.fields(&rows.schema(), catalog.table_kinds.get(table));
            let step = Step::Table { name: table.clone(), fields: fields.clone() };
            // To a condition, a table is more rows that may change.
            Relation { is_table: !self.is_condition, ..leaf(step, fields) }
        } else if let Some((rule, sql)) = look_up(&catalog.rules, name) {
            self.rule(rule, sql, name)?
        } else {
            let views = self.views.iter().map(|view| &view.name.value);
            let other_rules = catalog.rules.iter().filter(|(_, sql)| *sql != self.sql).map(|(rule, _)| rule);
            let known = views.chain(catalog.feeds.keys()).chain(catalog.tables.keys()).chain(other_rules);
            let error = RuleError::at(name.span, format!("no feed, table, view or rule is named `{}`", name.value));
            return Err(error.suggest_among(&name.value, known.map(String::as_str)));
        };
        relation.qualify(&name.value);
        Ok(relation)
    }

    /// The name that a feed or a table has in plans.
    pub(super) fn own_name(&self, written: &Ident) -> Ident {
        look_up(&self.catalog.aliases, written).map_or_else(|| written.clone(), |(_, own)| Ident::with_quote('"', own))
    }

    /// A mistake in a view is a mistake even if nothing reads the view yet.
    pub(super) fn check_unread_views(&mut self) -> Result<()> {
        for index in (0..self.views.len()).rev() {
            if !self.read_views.iter().any(|read| Rc::ptr_eq(read, &self.views[index])) {
                self.view(index)
                    .map(drop)
                    .or_else(|error| if self.binds_otherwise(index) { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(())
    }

    /// Whether a view would do for the other kind of rule.
    fn binds_otherwise(&mut self, view: usize) -> bool {
        self.is_condition = !self.is_condition;
        let binds = self.catalog.allows_conditions && self.view(view).is_ok();
        self.is_condition = !self.is_condition;
        binds
    }

    /// A view sees only those before it, so none can read itself.
    fn view(&mut self, index: usize) -> Result<Relation> {
        let unseen = self.views.split_off(index);
        self.read_views.push(unseen[0].clone());
        let relation = self.query(&unseen[0].query);
        let named =
            relation.and_then(|mut relation| relation.rename(&unseen[0].name, &unseen[0].columns).map(|()| relation));
        self.views.extend(unseen);
        named
    }

    /// `owner` is the feed itself, or the one whose versions it is.
    pub(super) fn feed(&mut self, feed: &Feed, owner: &Feed, written: &Ident) -> Result<Relation> {
        let fields = self.fields(&feed.schema, self.catalog.feed_kinds.get(&owner.name));
        let is_time = |(column, name): &&(Column, String)| {
            *name == feed.time_column && matches!(column.data_type, DataType::Timestamp(..))
        };
        let Some((time, _)) = fields.iter().find(is_time).cloned() else {
            return Err(RuleError::at(
                written.span,
                format!("feed `{}` has no timestamp `{}`", feed.name, feed.time_column),
            ));
        };
        let step = Step::Scan { feed: feed.name.clone(), time_field: feed.time_column.clone(), fields: fields.clone() };
        Ok(Relation { clocks: [(time, Clock::EXACT)].into(), is_table: false, ..leaf(step, fields) })
    }

    fn fields(&mut self, schema: &Schema, kinds: Option<&Kinds>) -> Vec<(Column, String)> {
        self.serial += 1;
        let usable = schema.fields().iter().filter_map(|field| Some((field.name(), storable(field.data_type())?)));
        let fields: Vec<_> =
            usable.map(|(name, data_type)| (self.sibling_column(name, data_type), name.clone())).collect();
        self.kinds
            .extend(fields.iter().filter_map(|(column, name)| Some((column.id.clone(), kinds?.get(name)?.clone()))));
        fields
    }

    /// Another rule is expanded as a view, so its results come with their watermarks.
    fn rule(&mut self, rule: &str, sql: &str, written: &Ident) -> Result<Relation> {
        if let Some(first) = self.reading.iter().position(|reading| reading == rule) {
            let message =
                format!("rules cannot read one another in a cycle: {} → {rule}", self.reading[first..].join(" → "));
            return Err(RuleError::at(written.span, message).suggest("move what they share into a rule that both read"));
        }
        self.reading.push(rule.into());
        let relation = syntax::parse(sql).and_then(|script| {
            let outer = (std::mem::replace(&mut self.script, Rc::new(script)), std::mem::take(&mut self.views));
            let relation = self.script();
            (self.script, self.views) = outer;
            relation
        });
        self.reading.pop();
        let mut relation = relation.map_err(|inner| RuleError {
            suggestion: inner.suggestion,
            ..RuleError::at(written.span, format!("in rule `{rule}`, line {}: {}", inner.line, inner.message))
        })?;
        relation.names = relation.results().into_iter().map(|(name, column)| Name::new(name, column)).collect();
        Ok(relation)
    }
}

pub fn look_up<'a, T>(map: &'a std::collections::BTreeMap<String, T>, name: &Ident) -> Option<(&'a String, &'a T)> {
    map.get_key_value(&name.value).or_else(|| map.iter().find(|(known, _)| names(name, known)))
}

fn leaf(step: Step, fields: Vec<(Column, String)>) -> Relation {
    let names = fields.into_iter().map(|(column, name)| Name::new(name, column)).collect();
    Relation { node: Node::new(step, Vec::new()), names, clocks: Default::default(), is_table: true }
}
