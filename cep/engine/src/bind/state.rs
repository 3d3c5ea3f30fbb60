//! The ways to read a feed: as events, or as the rows that stand.

use arrow::datatypes::DataType;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::Result;
use super::expand::find;
use super::relation::Relation;
use super::source::look_up;
use crate::plan::{Column, OverFunction, Scalar, SortKey, Standing, Step};
use crate::syntax::{StateCall, StateKind};
use crate::{Feed, RuleError, Versions};

impl Binder<'_> {
    /// A feed's bare name.
    pub(super) fn current(&mut self, feed: &Feed, written: &Ident) -> Result<Relation> {
        match self.catalog.versions.get(&feed.name) {
            Some(versions) => Ok(self.current_versions(feed, versions, written)?.0),
            None => self.events(feed, feed, written),
        }
    }

    pub(super) fn state(&mut self, call: &StateCall) -> Result<Relation> {
        let (catalog, written) = (self.catalog, &call.feed);
        let Some((_, feed)) = look_up(&catalog.feeds, &self.own_name(written)) else {
            let error = RuleError::at(written.span, format!("no feed is named `{}`", written.value));
            return Err(error.suggest_among(&written.value, catalog.feeds.keys().map(String::as_str)));
        };
        let mut relation = match (call.kind, catalog.versions.get(&feed.name)) {
            (StateKind::Latest, _) => self.latest(feed, call)?,
            (StateKind::FirstVersions, _) => self.events(feed, feed, written)?,
            (StateKind::Versions, Some(versions)) => self.events(&versions.stream, feed, written)?,
            (StateKind::Versions, None) => {
                let error = RuleError::at(call.span, format!("the rows of `{}` are never revised", written.value));
                return Err(error.suggest(format!("read `{}` itself", written.value)));
            }
        };
        relation.qualify(&written.value);
        Ok(relation)
    }

    /// Refuses a form that needs events, if the rule is a condition.
    pub(super) fn require_events(&self, span: Span, form: &str) -> Result<()> {
        if !self.is_condition {
            return Ok(());
        }
        let error = RuleError::at(span, format!("{form} is about events, and this rule is about rows that change"));
        Err(match &self.updating_feed {
            Some(feed) => error.suggest(choice_of_versions(feed)),
            None => error.suggest("use it in a rule that reads neither LATEST nor CURRENT_TIMESTAMP"),
        })
    }

    /// In a condition, each stands from its time on.
    fn events(&mut self, stream: &Feed, owner: &Feed, written: &Ident) -> Result<Relation> {
        let mut relation = self.feed(stream, owner, written)?;
        if self.is_condition {
            stand(&mut relation, None, None);
        }
        Ok(relation)
    }

    /// Also gives the column of each version's time.
    fn current_versions(&mut self, feed: &Feed, versions: &Versions, written: &Ident) -> Result<(Relation, Column)> {
        if !self.is_condition {
            let message =
                format!("the rows of `{}` change, and windows, OVER, ASOF and patterns need events", written.value);
            return Err(RuleError::at(written.span, message).suggest(choice_of_versions(&written.value)));
        }
        (self.reads_state, self.updating_feed) = (true, Some(written.value.clone()));
        let mut relation = self.feed(&versions.stream, feed, written)?;
        let keys = versions.key.iter().map(|name| field(&relation, name, written.span)).collect::<Result<_>>()?;
        let change = field(&relation, Versions::CHANGE, written.span)?;
        let version_time = field(&relation, &versions.stream.time_column, written.span)?;
        stand(&mut relation, Some(keys), Some(versions.disorder));
        let expr = change.expr().not_eq(lit(Versions::DELETE));
        relation.node.filter(Scalar { expr, data_type: DataType::Boolean, columns: vec![change] });
        relation.names.retain(|own| feed.schema.column_with_name(&own.name).is_some());
        Ok((relation, version_time))
    }

    fn latest(&mut self, feed: &Feed, call: &StateCall) -> Result<Relation> {
        if !self.is_condition {
            return Err(RuleError::at(call.span, "LATEST gives rows that change, and this rule needs events")
                .suggest("match each event to the latest row at its time with ASOF JOIN"));
        }
        self.reads_state = true;
        let (catalog, written) = (self.catalog, &call.feed);
        let Some(versions) = catalog.versions.get(&feed.name) else {
            let mut relation = self.feed(feed, feed, written)?;
            let keys = self.entity(&relation, feed, call)?;
            stand(&mut relation, Some(keys), None);
            return Ok(relation);
        };
        // When the latest row is deleted, the one before it is the latest again.
        let (mut relation, version_time) = self.current_versions(feed, versions, written)?;
        let keys = self.entity(&relation, feed, call)?;
        let times = [field(&relation, &feed.time_column, written.span)?, version_time];
        let order = times.map(|column| SortKey { column, is_descending: true, nulls_first: false });
        self.keep_top(&mut relation, keys, order.into(), OverFunction::RowNumber, 1..=1);
        Ok(relation)
    }

    fn entity(&self, relation: &Relation, feed: &Feed, call: &StateCall) -> Result<Vec<Column>> {
        let column = |name| Ok(find(std::slice::from_ref(name), &[&relation.names])?.column.clone());
        match (&call.partition_by[..], self.catalog.entities.get(&feed.name)) {
            ([], Some(fields)) => fields.iter().map(|name| field(relation, name, call.span)).collect(),
            ([], None) => {
                let name = &call.feed.value;
                Err(RuleError::at(call.span, format!("`{name}` does not say which rows report on one thing"))
                    .suggest(format!("write LATEST({name} PARTITION BY field)")))
            }
            (written, _) => written.iter().map(column).collect(),
        }
    }
}

fn choice_of_versions(feed: &str) -> String {
    format!("read FIRST_VERSIONS({feed}) for each row as it first came, or VERSIONS({feed}) for every version")
}

fn field(relation: &Relation, name: &str, span: Span) -> Result<Column> {
    Ok(find(&[Ident::with_quote_and_span('`', span, name)], &[&relation.names])?.column.clone())
}

fn stand(relation: &mut Relation, keys: Option<Vec<Column>>, forgets_after: Option<i64>) {
    relation.node.then(Step::Standing(Standing { keys, forgets_after, conditions: Vec::new() }));
    relation.clocks.clear();
}
