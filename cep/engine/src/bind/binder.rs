//! What is known while one rule is bound. Each kind of clause adds its methods in a file of its own.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::DataType;
use citypro_sql::pseudonyms::Kind;
use datafusion::sql::sqlparser::tokenizer::Span;

use super::diagnostics::Result;
use super::relation::WindowColumns;
use crate::limits::MAX_NESTING;
use crate::plan::Column;
use crate::syntax::{Script, View};
use crate::{Catalog, RuleError};

pub struct Binder<'a> {
    pub catalog: &'a Catalog,
    /// The compiled rule's text. The catalogue may hold that rule too.
    pub sql: &'a str,
    /// The rule whose text is being bound, which may be one that the compiled rule reads.
    pub script: Rc<Script>,
    /// The views in scope, the innermost last.
    pub views: Vec<Rc<View>>,
    pub read_views: Vec<Rc<View>>,
    /// The rules being expanded, for finding a cycle.
    pub reading: Vec<String>,
    pub columns: HashMap<Arc<str>, Column>,
    /// Columns that are a bare `NULL`, and so take any type in a union.
    pub untyped: BTreeSet<Column>,
    /// By column's id. One that is left out is plain.
    pub kinds: HashMap<Arc<str>, Kind>,
    pub windows: Vec<WindowColumns>,
    /// Numbers each batch of new columns. A feed's fields share a number, so that a new field renumbers nothing.
    pub serial: usize,
    /// Every relation is bound as rows that change.
    pub is_condition: bool,
    /// It has met something that only a condition can read.
    pub reads_state: bool,
    /// The last that it has read as it stands, as that was written.
    pub updating_feed: Option<String>,
    nesting: usize,
    pub relations: usize,
    pub terms: usize,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog, sql: &'a str, script: Rc<Script>) -> Self {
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
            is_condition: false,
            reads_state: false,
            updating_feed: None,
            nesting: 0,
            relations: 0,
            terms: 0,
        }
    }

    pub fn nested<T>(&mut self, span: Span, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(RuleError::at(span, format!("views and functions are nested more than {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        let bound = bind(self).map_err(|error| error.within(span));
        self.nesting -= 1;
        bound
    }

    pub fn new_column(&mut self, data_type: DataType) -> Column {
        self.serial += 1;
        self.sibling_column("", data_type)
    }

    /// A column that shares the latest number.
    pub fn sibling_column(&mut self, name: &str, data_type: DataType) -> Column {
        let column = Column { id: format!("{name}#{}", self.serial).into(), data_type };
        self.columns.insert(column.id.clone(), column.clone());
        column
    }
}
