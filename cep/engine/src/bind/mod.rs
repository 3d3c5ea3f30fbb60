//! From syntax to a plan: resolves names, settles types, and proves that every result can become final.

mod aggregate;
mod binder;
mod bounds;
mod clocks;
mod diagnostics;
mod digits;
mod expand;
mod from;
mod function_names;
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

use std::rc::Rc;

use self::binder::Binder;
use self::diagnostics::{Result, start_of};
use crate::error::cause;
use crate::limits::MAX_PLAN_DEPTH;
use crate::operators::OperatorTree;
use crate::{Catalog, Plan, RuleError, syntax};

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
        OperatorTree::new(&plan.root).map_err(|error| RuleError::at(span, cause(&error)))?;
        Ok(plan)
    };
    stacker::grow(STACK_BYTES, || account.charge(plan))
}
