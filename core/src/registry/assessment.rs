//! Makes a change, with its author's rights, and finds whose consent it needs and what it does.

use std::collections::BTreeSet;

use citypro_model::Contract;
use citypro_model::api::{Difference, Effect, NewFeed, RequestedChange, Role, RuleSettings};
use sqlx::AnyConnection;

use super::authority::require_all_reached;
use super::change::RegistryChange;
use super::planning::Started;
use super::{feeds, rules, table_owners};
use crate::db;
use crate::error::{Error, Result};
use crate::user::User;

#[derive(Default)]
pub struct Assessment {
    pub agencies: BTreeSet<String>,
    pub reason: String,
    pub differences: Vec<Difference>,
    /// Of the plans that it starts.
    pub fingerprints: Vec<String>,
    /// Each rule that loses its state, with what that was.
    pub resets: Vec<(String, String)>,
}

pub async fn apply(change: &mut RegistryChange<'_>, request: &RequestedChange, author: &User) -> Result<Assessment> {
    let mut assessed = match request {
        RequestedChange::Rule { name, settings } => apply_rule(change, name, settings, author).await?,
        RequestedChange::Contract(feed) => apply_contract(change, feed, author).await?,
    };
    for (rule, kept) in &assessed.resets {
        assessed
            .differences
            .push(Difference { effect: Effect::Changes, text: format!("The rule `{rule}` loses {kept}.") });
    }
    assessed.differences.sort_by_key(|difference| difference.effect);
    Ok(assessed)
}

async fn apply_contract(change: &mut RegistryChange<'_>, feed: &NewFeed, author: &User) -> Result<Assessment> {
    let contract =
        Contract::parse_feed(&feed.contract).map_err(|cause| Error::invalid(format!("the contract: {cause}")))?;
    if !(author.has(Role::Analyst) && author.may_read(&contract.feed)) {
        author.require_agency(&feed.agency)?;
    }
    let differences = feeds::differences(change.connection(), &contract).await?;
    let has = |effect| differences.iter().any(|difference| difference.effect == effect);
    let effect = match (has(Effect::Destroys), has(Effect::LetsOut), has(Effect::Changes)) {
        (true, true, _) => "destroys stored data, and lets more out",
        (true, ..) => "destroys stored data",
        (_, true, _) => "lets more out",
        (.., false) if has(Effect::Narrows) => "lets less out",
        _ => "changes",
    };
    feeds::approve(change, &feed.agency, &contract).await?;
    Ok(Assessment {
        agencies: [feed.agency.clone()].into(),
        reason: format!("the contract of `{}` {effect}", contract.feed),
        differences,
        fingerprints: Vec::new(),
        resets: change.plan().await?.resets,
    })
}

async fn apply_rule(
    change: &mut RegistryChange<'_>,
    name: &str,
    settings: &RuleSettings,
    author: &User,
) -> Result<Assessment> {
    author.require(Role::Analyst)?;
    require_all_reached(change, author, name).await?;
    let is_edit = db::rules::settings(change.connection(), name).await?.is_some();
    rules::put(change, name, settings, false).await?;
    require_all_reached(change, author, name).await?;
    let effects = change.plan().await;
    if matches!(effects, Err(Error::Invalid(_))) {
        table_owners::require_mentioned(change.connection(), author, &settings.sql).await?;
    }
    let effects = effects?;
    let mut assessed = Assessment { resets: effects.resets, ..Assessment::default() };
    for started in &effects.started {
        let decliners = db::approvals::decliners(change.connection(), &started.fingerprint).await?;
        let declined =
            |agency| format!("The agency `{agency}` has declined a rule with the plan of `{}`.", started.rule);
        let texts = describe(started, is_edit || started.rule != name).into_iter();
        let texts =
            texts.chain(BTreeSet::from_iter(&decliners).into_iter().map(|agency| (Effect::Changes, declined(agency))));
        assessed.differences.extend(texts.map(|(effect, text)| Difference { effect, text }));
        assessed.agencies.extend(decliners.into_iter().chain(guardians(change.connection(), &started.feeds).await?));
        assessed.fingerprints.push(started.fingerprint.clone());
    }
    let own = effects.started.iter().find(|started| started.rule == name).or(effects.started.first());
    assessed.reason = own.map(|own| format!("rule `{}` would run {}", own.rule, place(own))).unwrap_or_default();
    Ok(assessed)
}

/// The agencies that must approve a rule on these feeds.
async fn guardians(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Vec<String>> {
    let guarded = db::feeds::guarded(connection).await?.into_iter();
    Ok(guarded.filter(|feed| feeds.contains(&feed.name)).map(|feed| feed.agency).collect())
}

fn place(started: &Started) -> String {
    started.edge.as_ref().map_or("in the cluster".into(), |edge| format!("on edge `{edge}`"))
}

fn describe(started: &Started, is_edit: bool) -> Vec<(Effect, String)> {
    let Started { rule, lineage, .. } = started;
    let list = |fields: BTreeSet<&(String, String)>| {
        Vec::from_iter(fields.into_iter().map(|(feed, field)| format!("`{feed}.{field}`"))).join(", ")
    };
    let shown = list(lineage.shown.values().flatten().map(|(source, _)| source).collect());
    let what = if is_edit { "A new version of the rule" } else { "The new rule" };
    let feeds = Vec::from_iter(started.feeds.iter().map(|feed| format!("`{feed}`"))).join(" and ");
    let texts = [
        Some((Effect::Changes, format!("{what} `{rule}` runs {}, on {feeds}.", place(started)))),
        (!shown.is_empty()).then(|| (Effect::LetsOut, format!("The alerts of `{rule}` show {shown}."))),
        started.reads_history.then(|| (Effect::LetsOut, format!("`{rule}` also reads the rows that came before it."))),
    ];
    texts.into_iter().flatten().collect()
}
