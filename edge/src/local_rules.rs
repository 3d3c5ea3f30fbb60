//! Runs the rules that the core has placed here, as far as the agency allows them.

use std::collections::HashSet;
use std::sync::Arc;

use citypro_model::Contract;
use citypro_model::contract::FieldType;
use citypro_model::link::{AssignedRule, Assignment, RuleHealth, RuleReport};
use citypro_model::name::changes_feed;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Edge, summary};

pub async fn run(edge: &Edge, stop: &CancellationToken) {
    let (allow, allowed) = watch::channel(None);
    let follow_the_core = async {
        let mut assignments = edge.link_state.assignment.subscribe();
        loop {
            let assigned = assignments.borrow_and_update().clone();
            if let Some(assigned) = assigned {
                let current: HashSet<_> = assigned.rules.iter().map(|assigned| assigned.rule.to_string()).collect();
                let is_kept = move |rule: &str| current.contains(rule) || rule.starts_with(summary::RULE_PREFIX);
                // The next assignment or start tries again.
                edge.state_store.keep_checkpoints(is_kept).await.ok();
                allow.send_replace(Some(Arc::new(permitted(edge, &assigned))));
            }
            assignments.changed().await.ok();
        }
    };
    tokio::select! {
        () = edge.runner.run(allowed, stop) => {}
        () = follow_the_core => {}
    }
}

pub fn reports(edge: &Edge) -> Vec<RuleReport> {
    let mut reports = edge.runner.reports();
    let Some(assignment) = edge.link_state.assignment.borrow().clone() else { return reports };
    for assigned in &assignment.rules {
        if let Some(feed) = withheld_feed_read(edge, &assignment, assigned) {
            let degraded = format!(
                "it does not run: the agency keeps the rows of `{feed}`, and its edge's file does not list this rule"
            );
            let health = RuleHealth { degraded: Some(degraded), is_stopped: true, ..RuleHealth::default() };
            reports.push(RuleReport { rule: assigned.rule.clone(), health });
        }
    }
    reports
}

/// Called before the assignment takes effect, so that no rule runs unrecorded.
pub async fn journal_changes(edge: &Edge, new: &Assignment) -> anyhow::Result<()> {
    let old = edge.link_state.assignment.borrow().clone().unwrap_or_default();
    let lacks =
        |assignment: &Assignment, rule: &AssignedRule| !assignment.rules.iter().any(|other| other.rule == rule.rule);
    let stopped =
        old.rules.iter().filter(|rule| lacks(new, rule)).map(|rule| ("stop rule", rule.name.clone(), String::new()));
    let asked = new.rules.iter().filter(|rule| lacks(&old, rule)).map(|rule| {
        let action = if withheld_feed_read(edge, new, rule).is_some() { "decline rule" } else { "run rule" };
        (action, rule.name.clone(), new.definitions.rules.get(&rule.name).cloned().unwrap_or_default())
    });
    let (entries, journal): (Vec<_>, _) = (stopped.chain(asked).collect(), edge.journal.clone());
    citypro_runtime::blocking(move || {
        entries.iter().try_for_each(|(action, name, sql)| journal.record(action, name, sql))
    })
    .await
}

fn permitted(edge: &Edge, assignment: &Assignment) -> Assignment {
    let mut permitted = assignment.clone();
    permitted.rules.retain(|assigned| withheld_feed_read(edge, assignment, assigned).is_none());
    for feed in &edge.feeds {
        if let Some(definition) = permitted.definitions.feeds.get_mut(feed.name()) {
            widen(&mut definition.contract, &feed.running());
        }
    }
    permitted
}

/// Until the core has heard that a field is widened, its rules would pass over every row that has the new type.
fn widen(assigned: &mut String, running: &Contract) {
    let Ok(mut contract) = Contract::parse(assigned) else { return };
    let is_float = |name: &str| running.fields.iter().any(|field| field.name == name && field.kind == FieldType::Float);
    let behind = contract.fields.iter_mut().filter(|field| field.kind == FieldType::Int && is_float(&field.name));
    if behind.map(|field| field.kind = FieldType::Float).count() > 0 {
        *assigned = contract.to_toml();
    }
}

/// A rule such as `SELECT * FROM calls` would send every row as an alert, so the core's word is not enough.
fn withheld_feed_read<'a>(edge: &'a Edge, assignment: &Assignment, assigned: &AssignedRule) -> Option<&'a str> {
    let withheld: Vec<_> = edge.feeds.iter().filter(|feed| feed.is_withheld()).map(|feed| feed.name()).collect();
    if withheld.is_empty() {
        return None;
    }
    // Planning with only the approved rules shows whether this one needs any other, as a chained rule would.
    let feeds_read = |only_approved: bool| {
        let mut definitions = assignment.definitions.clone();
        definitions.rules.retain(|name, sql| !only_approved || edge.settings.approved_rules.get(name) == Some(sql));
        let catalog = citypro_runner::catalog::build(&definitions).ok()?;
        let plan = citypro_engine::compile(definitions.rules.get(&assigned.name)?, &catalog).ok()?;
        Some((plan.fingerprint().to_string(), plan.feeds().iter().map(ToString::to_string).collect::<Vec<_>>()))
    };
    let planned = feeds_read(false)?;
    if feeds_read(true).as_ref() == Some(&planned) {
        return None;
    }
    withheld.into_iter().find(|name| planned.1.iter().any(|read| read == name || *read == changes_feed(name)))
}
