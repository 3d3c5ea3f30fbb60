//! Makes a change, with its author's rights, and finds whose consent it needs and what it does.

use std::collections::BTreeSet;

use citypro_model::Contract;
use citypro_model::api::{Difference, Effect, NewFeed, RequestedChange, RuleSettings};
use sqlx::AnyConnection;

use super::stored;
use crate::error::{ApiError, ApiResult};
use crate::identity::{Role, User};
use crate::registry::authority::require_all_reached;
use crate::registry::planning::Started;
use crate::registry::{Change, feeds, rules, table_owners};

#[derive(Default)]
pub struct Weighed {
    pub agencies: BTreeSet<String>,
    pub reason: String,
    pub differences: Vec<Difference>,
    /// Of the plans that it starts.
    pub fingerprints: Vec<String>,
    /// Each rule that loses its state, with what that was.
    pub resets: Vec<(String, String)>,
}

pub async fn apply(change: &mut Change<'_>, request: &RequestedChange, author: &User) -> ApiResult<Weighed> {
    let mut weighed = match request {
        RequestedChange::Rule { name, settings } => apply_rule(change, name, settings, author).await?,
        RequestedChange::Contract(feed) => apply_contract(change, feed, author).await?,
    };
    for (rule, kept) in &weighed.resets {
        weighed
            .differences
            .push(Difference { effect: Effect::Changes, text: format!("The rule `{rule}` loses {kept}.") });
    }
    weighed.differences.sort_by_key(|difference| difference.effect);
    Ok(weighed)
}

async fn apply_contract(change: &mut Change<'_>, feed: &NewFeed, author: &User) -> ApiResult<Weighed> {
    let contract =
        Contract::parse_feed(&feed.contract).map_err(|cause| ApiError::invalid(format!("the contract: {cause}")))?;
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
    Ok(Weighed {
        agencies: [feed.agency.clone()].into(),
        reason: format!("the contract of `{}` {effect}", contract.feed),
        differences,
        fingerprints: Vec::new(),
        resets: change.plan().await?.resets,
    })
}

async fn apply_rule(change: &mut Change<'_>, name: &str, settings: &RuleSettings, author: &User) -> ApiResult<Weighed> {
    author.require(Role::Analyst)?;
    require_all_reached(change, author, name).await?;
    let is_edit = rules::exists(change.connection(), name).await?;
    rules::put(change, name, settings, false).await?;
    require_all_reached(change, author, name).await?;
    let effects = change.plan().await;
    if matches!(effects, Err(ApiError::Invalid(_))) {
        table_owners::require_mentioned(change.connection(), author, &settings.sql).await?;
    }
    let effects = effects?;
    let mut weighed = Weighed { resets: effects.resets, ..Weighed::default() };
    for started in &effects.started {
        let decliners = stored::decliners(change.connection(), &started.fingerprint).await?;
        let declined =
            |agency| format!("The agency `{agency}` has declined a rule with the plan of `{}`.", started.rule);
        let texts = describe(started, is_edit || started.rule != name).into_iter();
        let texts =
            texts.chain(BTreeSet::from_iter(&decliners).into_iter().map(|agency| (Effect::Changes, declined(agency))));
        weighed.differences.extend(texts.map(|(effect, text)| Difference { effect, text }));
        weighed.agencies.extend(decliners.into_iter().chain(guardians(change.connection(), &started.feeds).await?));
        weighed.fingerprints.push(started.fingerprint.clone());
    }
    let own = effects.started.iter().find(|started| started.rule == name).or(effects.started.first());
    weighed.reason = own.map(|own| format!("rule `{}` would run {}", own.rule, place(own))).unwrap_or_default();
    Ok(weighed)
}

/// The agencies that must approve a rule on these feeds. One that keeps its rows to itself always must.
async fn guardians(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT name, agency FROM feeds
               WHERE rules_need_approval = 1 OR EXISTS (SELECT 1 FROM feed_edges WHERE feed = feeds.name AND is_withheld = 1)";
    let guarded: Vec<(String, String)> = sqlx::query_as(sql).fetch_all(connection).await?;
    Ok(guarded.into_iter().filter(|(feed, _)| feeds.contains(feed)).map(|(_, agency)| agency).collect())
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
