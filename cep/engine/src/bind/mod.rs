//! From syntax to a plan: resolves names, settles types, and proves that every result can become final.

mod aggregate;
mod bounds;
mod digits;
mod expand;
mod from;
mod group;
mod join;
mod navigation;
mod over;
mod pattern;
mod probe;
mod pseudonyms;
mod relation;
mod scalar;
mod select;
mod source;
mod subquery;
mod vet;
mod window;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::DataType;
use citypro_sql::pseudonyms::Kind;
use datafusion::sql::sqlparser::ast::{Ident, Query, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Span;

pub(crate) use self::bounds::interval_micros;
use self::relation::{Relation, WindowColumns};
use crate::error::cause;
use crate::limits::{MAX_NESTING, MAX_PLAN_DEPTH};
use crate::operators::Stage;
use crate::plan::Column;
use crate::syntax::{self, Script, View};
use crate::{Catalog, Plan, RuleError};

type Result<T> = std::result::Result<T, RuleError>;

/// Checks a rule against the catalogue, and plans it.
pub fn compile(sql: &str, catalog: &Catalog) -> Result<Plan> {
    /// Enough for the deepest tree that the limits allow, in an unoptimised build. It is mapped, and mostly untouched.
    const STACK_BYTES: usize = 128 << 20;
    // Checking a rule computes its constants.
    let account = citypro_sql::memory::Account::new();
    account.allow(crate::limits::MAX_STEP_BYTES);
    let plan = || {
        let script = Rc::new(syntax::parse(sql)?);
        let span = start_of(&script.query);
        let mut binder = Binder::new(catalog, sql, script);
        let relation = binder.script().and_then(|relation| binder.check_unread_views().map(|()| relation));
        let relation = relation.map_err(|error| error.within(span))?;
        if relation.is_table {
            return Err(RuleError::at(span, "the rule reads no feed, so nothing would ever make it run"));
        }
        let results = relation.results();
        let keys = results.iter().map(|(_, column)| binder.kind_of(column).key().map(String::from)).collect();
        let plan = Plan::new(relation.node, results, keys, catalog);
        if plan.root.depth() > MAX_PLAN_DEPTH {
            return Err(RuleError::at(span, format!("the rule takes more than {MAX_PLAN_DEPTH} steps")));
        }
        Stage::new(&plan.root).map_err(|error| RuleError::at(span, cause(&error)))?;
        Ok(plan)
    };
    stacker::grow(STACK_BYTES, || account.charge(plan))
}

struct Binder<'a> {
    catalog: &'a Catalog,
    /// The compiled rule's text. The catalogue may hold that rule too.
    sql: &'a str,
    /// The rule whose text is being bound, which may be one that the compiled rule reads.
    script: Rc<Script>,
    /// The views in scope, the innermost last.
    views: Vec<Rc<View>>,
    read_views: Vec<Rc<View>>,
    /// The rules being expanded, for finding a cycle.
    reading: Vec<String>,
    columns: HashMap<Arc<str>, Column>,
    /// Columns that are a bare `NULL`, and so take any type in a union.
    untyped: BTreeSet<Column>,
    /// By column's id. One that is left out is plain.
    kinds: HashMap<Arc<str>, Kind>,
    windows: Vec<WindowColumns>,
    /// Numbers each batch of new columns. A feed's fields share a number, so that a new field renumbers nothing.
    serial: usize,
    nesting: usize,
    relations: usize,
    terms: usize,
}

impl<'a> Binder<'a> {
    fn new(catalog: &'a Catalog, sql: &'a str, script: Rc<Script>) -> Self {
        let (views, read_views, reading, columns, untyped, kinds, windows) = Default::default();
        Self {
            catalog,
            sql,
            script,
            views,
            read_views,
            reading,
            columns,
            untyped,
            kinds,
            windows,
            serial: 0,
            nesting: 0,
            relations: 0,
            terms: 0,
        }
    }

    fn script(&mut self) -> Result<Relation> {
        let script = self.script.clone();
        self.views = script.views.iter().cloned().map(Rc::new).collect();
        self.query(&script.query)
    }

    fn nested<T>(&mut self, span: Span, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(RuleError::at(span, format!("views and functions are nested more than {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        let bound = bind(self).map_err(|error| error.within(span));
        self.nesting -= 1;
        bound
    }

    fn new_column(&mut self, data_type: DataType) -> Column {
        self.serial += 1;
        self.sibling_column("", data_type)
    }

    /// A column that shares the latest number.
    fn sibling_column(&mut self, name: &str, data_type: DataType) -> Column {
        let column = Column { id: format!("{name}#{}", self.serial).into(), data_type };
        self.columns.insert(column.id.clone(), column.clone());
        column
    }
}

/// A name without quotes matches in any case.
fn names(written: &Ident, name: &str) -> bool {
    written.value == name || (written.quote_style.is_none() && written.value.to_lowercase() == name.to_lowercase())
}

fn start_of(query: &Query) -> Span {
    fn of_body(body: &SetExpr) -> Span {
        match body {
            SetExpr::Select(select) => select.select_token.0.span,
            SetExpr::Query(query) => start_of(query),
            SetExpr::SetOperation { left, .. } => of_body(left),
            _ => Span::new((1, 1).into(), (1, 1).into()),
        }
    }
    of_body(&query.body)
}
