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
mod now;
mod over;
mod pattern;
mod probe;
mod pseudonyms;
mod relation;
mod scalar;
mod select;
mod source;
mod state;
mod subquery;
mod top;
mod vet;
mod window;

use std::rc::Rc;

use self::binder::Binder;
use self::diagnostics::{Result, start_of};
use self::relation::Relation;
use crate::error::cause;
use crate::limits::MAX_PLAN_DEPTH;
use crate::operators::OperatorTree;
use crate::plan::Step;
use crate::syntax::Script;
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
        let (mut binder, relation) = bind(catalog, sql, &script);
        let relation = relation.and_then(|relation| binder.check_unread_views().map(|()| relation));
        let mut relation = relation.map_err(|error| error.within(span))?;
        if !relation.node.walk().iter().any(|node| matches!(node.step, Step::Scan { .. })) {
            return Err(RuleError::at(span, "the rule reads no feed, so nothing would ever make it run"));
        }
        if binder.is_condition {
            if let Some(feed) = now::unbounded_feed(&relation.node) {
                let message = format!("nothing ends the rows of `{feed}`, so this condition would keep them for ever");
                return Err(RuleError::at(span, message).suggest(
                    "read its LATEST rows, or add a bound such as CURRENT_TIMESTAMP < ts + INTERVAL '5' MINUTE",
                ));
            }
            relation.node.then(Step::Changes);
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

/// What makes a rule a condition can lie deep in a view, and bears on every clause before it. So one that does not bind
/// as a rule on events is bound again as a condition, which counts if it proves to be one.
fn bind<'a>(catalog: &'a Catalog, sql: &'a str, script: &Rc<Script>) -> (Binder<'a>, Result<Relation>) {
    let attempt = |is_condition| {
        let mut binder = Binder::new(catalog, sql, script.clone());
        binder.is_condition = is_condition;
        let relation = binder.script();
        (binder, relation)
    };
    let on_events = attempt(false);
    let as_condition = (on_events.1.is_err() && catalog.allows_conditions).then(|| attempt(true));
    as_condition.filter(|(binder, _)| binder.reads_state).unwrap_or(on_events)
}
