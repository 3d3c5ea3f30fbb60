//! Plans rules, and says what they read. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use citypro_engine::RuleError;
use citypro_engine::portable::{NotPortable, Reach};
use citypro_model::link::Definitions;
use citypro_model::{Contract, name};
use citypro_runner::catalog;
use citypro_runtime::blocking;
use citypro_store::definitions;
use sqlx::AnyConnection;

use crate::db::outline::Outline;
use crate::error::Result;

pub struct Planned {
    pub fingerprint: String,
    pub feeds: Vec<String>,
    pub tables: Vec<String>,
    pub columns: Vec<String>,
    pub keeps: Option<String>,
    pub weight: u32,
    pub outline: Outline,
    pub reach: Result<Option<Reach>, NotPortable>,
}

/// By rule.
pub type Plans = BTreeMap<String, Result<Planned, RuleError>>;

/// The build that a stored fingerprint is from. Another may plan the same rule otherwise.
pub fn planner() -> String {
    format!("{}/{}", env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION)
}

/// The SQL of a rule, and of those that it reads.
pub fn sql_beneath<'a>(rule: &str, definitions: &'a Definitions) -> BTreeMap<&'a String, &'a String> {
    let (mut found, mut next) = (BTreeMap::new(), Vec::from_iter(definitions.rules.get_key_value(rule)));
    while let Some((name, sql)) = next.pop() {
        if found.insert(name, sql).is_none() {
            let words = name::mentioned_in(sql);
            next.extend(
                definitions.rules.iter().filter(|(other, _)| words.iter().any(|word| word.eq_ignore_ascii_case(other))),
            );
        }
    }
    found
}

/// The rules that plan now, and would not under this contract. If it retypes a field, also those that would plan otherwise.
pub async fn rules_broken_by(
    connection: &mut AnyConnection,
    contract: &Contract,
    retypes: bool,
) -> anyhow::Result<Vec<String>> {
    let feed = std::slice::from_ref(&contract.feed);
    let (before, _) = plan_users_of(connection, feed, None).await?;
    let (after, _) = plan_users_of(connection, feed, Some(contract)).await?;
    let broken = before.into_iter().zip(after.into_values()).filter_map(|((name, before), after)| {
        let before = before.ok()?;
        after.ok().is_none_or(|after| retypes && after.fingerprint != before.fingerprint).then_some(name)
    });
    Ok(broken.collect())
}

/// Plans the rules that these names reach, with `proposed` in place of its feed's contract.
pub async fn plan_users_of(
    connection: &mut AnyConnection,
    names: &[String],
    proposed: Option<&Contract>,
) -> anyhow::Result<(Plans, Definitions)> {
    let users = definitions::rules_reached(connection, names).await?;
    let mut definitions = definitions::for_planning(connection, &users).await?;
    if let Some(contract) = proposed {
        definitions.feeds.entry(contract.feed.clone()).and_modify(|feed| feed.contract = contract.to_toml());
    }
    blocking(move || Ok((plan_each(users, &definitions)?, definitions))).await
}

/// Of a feed or a table.
pub async fn rules_reading(connection: &mut AnyConnection, name: &str) -> anyhow::Result<Vec<String>> {
    let (plans, _) = plan_users_of(connection, &[name.to_owned()], None).await?;
    let reads_it = |planned: &Result<Planned, RuleError>| {
        planned.as_ref().is_ok_and(|own| own.tables.iter().chain(&own.feeds).any(|read| read == name))
    };
    Ok(plans.into_iter().filter(|(_, planned)| reads_it(planned)).map(|(rule, _)| rule).collect())
}

/// The feeds and the tables of the rule of this name, and of each rule that is built on the rule or table of this name.
pub async fn read_by_rules_on(
    connection: &mut AnyConnection,
    name: &str,
) -> anyhow::Result<(BTreeSet<String>, BTreeSet<String>)> {
    let (plans, mut definitions) = plan_users_of(connection, &[name.to_owned()], None).await?;
    // A rule may hold the word only as a column or a keyword, and then it plans alike where the name means nothing.
    let name = name.to_lowercase();
    definitions.rules.retain(|rule, _| rule.to_lowercase() != name);
    definitions.tables.retain(|table, _| table.to_lowercase() != name);
    let rules = Vec::from_iter(plans.keys().cloned());
    let without = blocking(move || plan_each(rules, &definitions)).await?;
    let (mut feeds, mut tables) = (BTreeSet::new(), BTreeSet::new());
    for (rule, planned) in plans {
        // A rule that does not plan reads nothing.
        let Ok(planned) = planned else { continue };
        if !matches!(without.get(&rule), Some(Ok(alike)) if alike.fingerprint == planned.fingerprint) {
            feeds.extend(planned.feeds);
            tables.extend(planned.tables);
        }
    }
    Ok((feeds, tables))
}

pub fn plan_each(rules: Vec<String>, definitions: &Definitions) -> anyhow::Result<Plans> {
    let catalog = catalog::build(definitions)?;
    let plan = |sql: &str| {
        let plan = citypro_engine::compile(sql, &catalog)?;
        Ok(Planned {
            fingerprint: format!("{} {}", planner(), plan.fingerprint()),
            feeds: catalog::source_feeds(&plan, definitions),
            tables: plan.tables().to_vec(),
            columns: plan.schema().fields().iter().map(|column| column.name().clone()).collect(),
            keeps: (!plan.is_stateless()).then(|| plan.describe_state()),
            weight: plan.weight(),
            outline: Outline::of(&plan),
            reach: plan.portable().map(|portable| portable.reach()),
        })
    };
    Ok(rules.into_iter().filter_map(|name| Some((name.clone(), plan(definitions.rules.get(&name)?)))).collect())
}

/// The first of these rules that does not plan, with the cause.
pub async fn first_unplanned(
    connection: &mut AnyConnection,
    rules: &[String],
) -> anyhow::Result<Option<(String, String)>> {
    let (plans, _) = plan_users_of(connection, rules, None).await?;
    Ok(plans
        .into_iter()
        .filter(|(rule, _)| rules.contains(rule))
        .find_map(|(rule, planned)| Some((rule, planned.err()?.to_string()))))
}
