//! Plans rules, and decides where each runs. A new plan or a new place is a new version.

use std::collections::{BTreeMap, BTreeSet};

use citypro_broker::blocking;
use citypro_engine::limits::DEFAULT_STATE_BUDGET_BYTES;
use citypro_engine::portable::{NotPortable, Reach};
use citypro_model::api::{NATIVE_ENGINE, RuleSettings, RuleStart};
use citypro_model::link::{Definitions, Fill, RuleHealth};
use citypro_model::{Contract, name, time};
use citypro_runner::catalog;
use citypro_store::assignments::rule_version;
use citypro_store::{Counter, definitions, json};
use sqlx::AnyConnection;

use super::takeover;
use super::versions::{Outline, Version};
use crate::Core;
use crate::alerts::title;
use crate::corrections::{self, Span};
use crate::error::{ApiError, ApiResult};
use crate::replay::{self, Positions};

pub struct Planned {
    fingerprint: String,
    pub feeds: Vec<String>,
    columns: Vec<String>,
    keeps: Option<String>,
    weight: u32,
    outline: Outline,
    reach: Result<Option<Reach>, NotPortable>,
}

/// By rule.
type Plans = BTreeMap<String, Result<Planned, String>>;

/// The build that a stored fingerprint is from. Another may plan the same rule otherwise.
fn planner() -> String {
    format!("{}/{}", env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION)
}

/// What new versions of rules bring with them.
#[derive(Default)]
pub struct Effects {
    /// Each rule that has a new version on an edge, with that edge.
    pub on_edges: Vec<(String, String)>,
    /// Each rule that loses its state, since no stored rows can give it back, with what that was.
    pub resets: Vec<(String, String)>,
}

/// Plans every rule that could mean something else now that `touched` have changed.
pub async fn replan(connection: &mut AnyConnection, touched: &[String]) -> ApiResult<Effects> {
    let mut effects = Effects::default();
    let (plans, definitions) = plan_users_of(connection, touched, None).await?;
    for (name, planned) in plans {
        let in_rule = |cause| ApiError::Invalid(format!("rule `{name}`: {cause}"));
        let planned = planned.map_err(in_rule)?;
        let sql = "SELECT r.id, r.version, r.settings, v.fingerprint, v.edge, v.keeps FROM rules r
                   LEFT JOIN rule_versions v ON v.rule = r.id AND v.version = r.version WHERE r.live_name = $1";
        let (id, version, settings, fingerprint, edge, kept): (
            String,
            i64,
            String,
            Option<String>,
            Option<String>,
            Option<_>,
        ) = sqlx::query_as(sql).bind(&name).fetch_one(&mut *connection).await?;
        let settings: RuleSettings = json::from_text(&settings)?;
        check_columns(&settings, &planned.columns).map_err(in_rule)?;
        check_state_budget(&settings).map_err(in_rule)?;
        crate::federation::check_links(&settings.reports, &planned.columns).map_err(in_rule)?;

        let mut sites = Sites::load(connection, &planned.feeds, &definitions).await?;
        if needs_another_engine(&settings, &planned).map_err(in_rule)? && sites.withheld.is_none() {
            sites.sole_edge = None;
        }
        let is_same_plan = fingerprint.as_ref() == Some(&planned.fingerprint);
        if is_same_plan && sites.allow(edge.as_deref()) {
            continue;
        }
        let old = match version {
            0 => None,
            _ => {
                // Where it ends depends on its stored results. One that came meanwhile would be no version's to correct.
                Counter::Takeovers.raise(connection, 0).await?;
                Some(Version::load(connection, &rule_version(id.clone(), version)).await?)
            }
        };
        let is_stored = sites.withheld.is_none();
        if old.is_some() && settings.start == RuleStart::Earliest && edge.is_none() && is_stored {
            // It went to the cluster for its history's sake, and an edit is no reason to move it.
            sites.sole_edge = None;
        }
        // A later version must not raise the rule's history again.
        let (edge, start) =
            sites.choose(if old.is_some() { RuleStart::Latest } else { settings.start }).map_err(in_rule)?;
        effects.on_edges.extend(edge.clone().map(|edge| (name.clone(), edge)));
        effects.resets.extend(kept.filter(|_| !is_stored).map(|kept| (name.clone(), kept)));

        let mut takes_over_at = None;
        if let Some(old) = &old {
            // Whatever stopped it on its host must not be given to the core.
            let can_be_finished = first_withheld(connection, &old.feeds).await?.is_none()
                && !is_set_aside(connection, &id, version).await?;
            let time = match old.outline.as_ref().filter(|_| can_be_finished) {
                Some(outline) => {
                    takeover::end(connection, old, outline, &planned.outline, &start, &definitions).await?
                }
                None => takeover::slowest_watermark(&start, &definitions),
            };
            // Between two rules with no state, the rows themselves say which is whose.
            let had_state = old.outline.as_ref().is_some_and(|outline| !outline.is_stateless) && can_be_finished;
            takes_over_at = Some(time).filter(|_| is_stored && (had_state || !planned.outline.is_stateless));
        }
        // Whoever may see an alert must be granted the feeds of every result in it.
        let gathers_as =
            old.filter(|old| old.feeds == planned.feeds).map_or(version + 1, |old| old.gathers_as.version.into());
        let sql =
            "INSERT INTO rule_versions (rule, version, fingerprint, feeds, edge, start, created_at, keeps, weight,
                       replay_span, definition, outline, gathers_as, takes_over_at, fill)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
        sqlx::query(sql)
            .bind(&id)
            .bind(version + 1)
            .bind(planned.fingerprint)
            .bind(json::to_text(&planned.feeds)?)
            .bind(edge)
            .bind(json::to_text(&start)?)
            .bind(time::now())
            .bind(planned.keeps)
            .bind(i64::from(planned.weight))
            .bind(planned.reach.ok().flatten().map(Reach::span))
            .bind(json::to_text(&sql_beneath(&name, &definitions))?)
            .bind(json::to_text(&planned.outline)?)
            .bind(gathers_as)
            .bind(takes_over_at)
            .bind(
                takes_over_at
                    .filter(|_| !planned.outline.is_stateless)
                    .map(|_| json::to_text(&Fill::Pending))
                    .transpose()?,
            )
            .execute(&mut *connection)
            .await?;
        if let Some(time) = takes_over_at.filter(|_| planned.outline.is_stateless) {
            // These are the rows that the old version was still holding.
            corrections::ask(connection, &rule_version(id.clone(), version + 1), &Span::of_results(time..=i64::MAX))
                .await?;
        }
        sqlx::query("UPDATE rules SET version = $2 WHERE id = $1")
            .bind(&id)
            .bind(version + 1)
            .execute(&mut *connection)
            .await?;
    }
    Ok(effects)
}

async fn is_set_aside(connection: &mut AnyConnection, id: &str, version: i64) -> sqlx::Result<bool> {
    let query = sqlx::query_scalar("SELECT health FROM rule_versions WHERE rule = $1 AND version = $2");
    let health: Option<RuleHealth> = json::from_nullable(query.bind(id).bind(version).fetch_one(connection).await?)?;
    Ok(health.is_some_and(|health| health.is_stopped))
}

/// The SQL of a rule, and of those that it reads.
fn sql_beneath<'a>(rule: &str, definitions: &'a Definitions) -> BTreeMap<&'a String, &'a String> {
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

/// Gives each live version the fingerprint that this build makes of it, so that an upgrade is never taken for an edit.
///
/// It also finishes the migration from tables of version 1, which kept no plan's SQL or outline, and no rule's progress.
pub async fn outline_migrated_versions(core: &Core) -> anyhow::Result<()> {
    let mut transaction = core.store.write().await?;
    let sql = "SELECT r.name FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL AND (v.outline IS NULL OR v.fingerprint NOT LIKE $1)";
    let names: Vec<String> =
        sqlx::query_scalar(sql).bind(format!("{} %", planner())).fetch_all(&mut *transaction).await?;
    if names.is_empty() {
        return Ok(());
    }
    let definitions = definitions::for_planning(&mut transaction, &names).await?;
    let (plans, definitions) = blocking(move || (plan_each(names, &definitions), definitions)).await;
    for (name, planned) in plans?.into_iter().filter_map(|(name, planned)| Some((name, planned.ok()?))) {
        let sql = "UPDATE rule_versions SET fingerprint = $2
                   WHERE (rule, version) = (SELECT id, version FROM rules WHERE live_name = $1)";
        sqlx::query(sql).bind(&name).bind(&planned.fingerprint).execute(&mut *transaction).await?;
        let positions = replay::stored_positions(&mut transaction, &planned.feeds).await?;
        let sql = "UPDATE rule_versions SET definition = $2, outline = $3, watermark = $4, positions = $5
                   WHERE outline IS NULL AND (rule, version) = (SELECT id, version FROM rules WHERE live_name = $1)";
        sqlx::query(sql)
            .bind(&name)
            .bind(json::to_text(&sql_beneath(&name, &definitions))?)
            .bind(json::to_text(&planned.outline)?)
            .bind(takeover::slowest_watermark(&positions, &definitions))
            .bind(json::to_text(&positions)?)
            .execute(&mut *transaction)
            .await?;
    }
    Ok(transaction.commit().await?)
}

/// The rules that would no longer plan, or would plan otherwise, under this contract.
pub async fn rules_broken_by(connection: &mut AnyConnection, contract: &Contract) -> anyhow::Result<Vec<String>> {
    let feed = std::slice::from_ref(&contract.feed);
    let (before, _) = plan_users_of(connection, feed, None).await?;
    let (after, _) = plan_users_of(connection, feed, Some(contract)).await?;
    let fingerprint = |planned: Result<Planned, String>| planned.ok().map(|planned| planned.fingerprint);
    let pairs = before.into_iter().zip(after.into_values());
    Ok(pairs
        .filter_map(|((name, before), after)| (fingerprint(before) != fingerprint(after)).then_some(name))
        .collect())
}

/// Plans the rules that these names reach, with `proposed` in place of its feed's contract.
async fn plan_users_of(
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

/// The feeds of the rule of this name, and of each rule that is built on the rule or table of this name.
pub async fn feeds_built_on(connection: &mut AnyConnection, name: &str) -> anyhow::Result<BTreeSet<String>> {
    let (plans, mut definitions) = plan_users_of(connection, &[name.to_owned()], None).await?;
    // A rule may hold the word only as a column or a keyword, and then it plans alike where the name means nothing.
    let name = name.to_lowercase();
    definitions.rules.retain(|rule, _| rule.to_lowercase() != name);
    definitions.tables.retain(|table, _| table.to_lowercase() != name);
    let rules = Vec::from_iter(plans.keys().cloned());
    let without = blocking(move || plan_each(rules, &definitions)).await?;
    let mut feeds = BTreeSet::new();
    for (rule, planned) in plans {
        // A rule that does not plan reads nothing.
        let Ok(planned) = planned else { continue };
        if !matches!(without.get(&rule), Some(Ok(alike)) if alike.fingerprint == planned.fingerprint) {
            feeds.extend(planned.feeds);
        }
    }
    Ok(feeds)
}

fn plan_each(rules: Vec<String>, definitions: &Definitions) -> anyhow::Result<Plans> {
    let catalog = catalog::build(definitions)?;
    let plan = |sql: &str| {
        let plan = citypro_engine::compile(sql, &catalog).map_err(|error| error.to_string())?;
        Ok(Planned {
            fingerprint: format!("{} {}", planner(), plan.fingerprint()),
            feeds: catalog::source_feeds(&plan, definitions),
            columns: plan.schema().fields().iter().map(|column| column.name().clone()).collect(),
            keeps: (!plan.is_stateless()).then(|| plan.describe_state()),
            weight: plan.weight(),
            outline: Outline::of(&plan),
            reach: plan.portable().map(|portable| portable.reach()),
        })
    };
    Ok(rules.into_iter().filter_map(|name| Some((name.clone(), plan(definitions.rules.get(&name)?)))).collect())
}

fn check_state_budget(settings: &RuleSettings) -> Result<(), String> {
    match settings.state_budget() {
        None | Some(1..=DEFAULT_STATE_BUDGET_BYTES) => Ok(()),
        Some(_) => Err(format!("`state_budget_mib` must be from 1 to {}", DEFAULT_STATE_BUDGET_BYTES >> 20)),
    }
}

fn check_columns(settings: &RuleSettings, columns: &[String]) -> Result<(), String> {
    let in_key = settings.key.iter().map(|column| ("key", column.as_str()));
    let in_title = title::columns(settings.title.as_deref().unwrap_or_default()).map(|column| ("title", column));
    let in_severity = settings.severity_column.iter().map(|column| ("severity_column", column.as_str()));
    match in_key.chain(in_title).chain(in_severity).find(|(_, wanted)| !columns.iter().any(|column| column == wanted)) {
        Some((setting, wanted)) => {
            let hint = name::did_you_mean(wanted, columns.iter().map(String::as_str));
            Err(format!("`{setting}` names `{wanted}`, which is not a column of its results{hint}"))
        }
        None => Ok(()),
    }
}

/// Only the cluster has other engines. Whether one will take the rule is for its worker to say, but some none can take.
fn needs_another_engine(settings: &RuleSettings, planned: &Planned) -> Result<bool, String> {
    let Some(engine) = settings.engine.as_deref().filter(|engine| *engine != NATIVE_ENGINE) else { return Ok(false) };
    name::check("an engine", engine)?;
    let refuse = |cause: &dyn std::fmt::Display| Err(format!("it cannot be pinned to `{engine}`, since {cause}"));
    match &planned.reach {
        Err(cause) => refuse(cause),
        Ok(_) if settings.go_on_after.is_some() => refuse(&"only the native engine has `go_on_after`"),
        Ok(_) => Ok(true),
    }
}

async fn first_withheld(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Option<String>> {
    let withheld = sqlx::query_scalar::<_, String>("SELECT feed FROM feed_edges WHERE is_withheld = 1");
    Ok(withheld.fetch_all(connection).await?.into_iter().find(|feed| feeds.contains(feed)))
}

/// Where a rule's feeds are.
struct Sites {
    /// The edge that is the only one of every feed.
    sole_edge: Option<String>,
    /// A feed whose rows never reach the cluster.
    withheld: Option<String>,
    stored: Positions,
}

impl Sites {
    async fn load(connection: &mut AnyConnection, feeds: &[String], definitions: &Definitions) -> sqlx::Result<Self> {
        let edge_lists: BTreeSet<_> = feeds.iter().map(|feed| &definitions.feeds[feed].edges[..]).collect();
        let sole_edge = if let [[edge]] = Vec::from_iter(edge_lists)[..] { Some(edge.clone()) } else { None };
        let stored = replay::stored_positions(connection, feeds).await?;
        Ok(Self { sole_edge, withheld: first_withheld(connection, feeds).await?, stored })
    }

    /// A rule that an agency's withholding leaves with nowhere better stays put: the agency's choice is not refused.
    fn allow(&self, edge: Option<&str>) -> bool {
        match edge {
            Some(edge) => self.sole_edge.as_deref() == Some(edge),
            None => self.withheld.is_none() || self.sole_edge.is_none(),
        }
    }

    /// As near its data as it can be, and the positions that it starts from there.
    fn choose(mut self, start: RuleStart) -> Result<(Option<String>, Positions), String> {
        if let (Some(feed), None) = (&self.withheld, &self.sole_edge) {
            return Err(format!(
                "the rows of `{feed}` stay at their agency, so a rule on it can read only feeds of that one edge"
            ));
        }
        // An edge keeps no rows that it has sent, so a rule that wants those reads them from the broker.
        let has_history = self.stored.values().flat_map(|feed| feed.edges.values()).any(|edge| edge.next_sequence > 0);
        let edge = self.sole_edge.filter(|_| self.withheld.is_some() || start == RuleStart::Latest || !has_history);
        if start == RuleStart::Earliest {
            self.stored.clear();
        } else if edge.is_some() {
            // A cache has offsets of its own. The sequence numbers still say where to begin.
            self.stored.values_mut().for_each(|position| position.offset = 0);
        }
        Ok((edge, self.stored))
    }
}
