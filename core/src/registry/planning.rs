//! Plans rules, and decides where each runs. A new plan or a new place is a new version.

use std::collections::{BTreeMap, BTreeSet};

use citypro_engine::Lineage;
use citypro_engine::limits::DEFAULT_STATE_BUDGET_BYTES;
use citypro_engine::portable::{NotPortable, Reach};
use citypro_model::api::{NATIVE_ENGINE, RuleSettings, RuleStart};
use citypro_model::link::{Definitions, Fill, RuleHealth};
use citypro_model::{Contract, name, time};
use citypro_runner::catalog;
use citypro_runtime::blocking;
use citypro_store::assignments::rule_version;
use citypro_store::{Counter, definitions, json};
use sqlx::AnyConnection;

use super::sites::{Sites, first_withheld};
use super::takeover;
use super::versions::{Outline, Version};
use crate::alerts::title;
use crate::corrections::{self, Span};
use crate::error::{ApiError, ApiResult};
use crate::replay::{self, Positions};
use crate::{Core, erasure};

pub struct Planned {
    fingerprint: String,
    pub feeds: Vec<String>,
    tables: Vec<String>,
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
    pub started: Vec<Started>,
    /// Each rule that loses its state, since no stored rows can give it back, with what that was.
    pub resets: Vec<(String, String)>,
}

/// A new version of a rule.
pub struct Started {
    pub rule: String,
    /// Without the build, so that it outlasts an upgrade.
    pub fingerprint: String,
    pub feeds: Vec<String>,
    pub edge: Option<String>,
    pub reads_history: bool,
    pub lineage: Lineage,
}

/// Rules that get a new version though nothing about them has changed, so that their state is made anew.
#[derive(Default)]
pub struct Renewal {
    pub rules: BTreeSet<String>,
    /// Where they start in feeds whose rows stay at their agency.
    pub withheld_starts: Positions,
}

/// Plans every rule that could mean something else now that `touched` have changed.
pub async fn replan(connection: &mut AnyConnection, touched: &[String], renewal: &Renewal) -> ApiResult<Effects> {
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
        let is_renewed = renewal.rules.contains(&name);
        if is_same_plan && sites.allow(edge.as_deref()) && !is_renewed {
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
        let reads_history = old.is_none() && settings.start == RuleStart::Earliest;
        // The broker still has what has been erased from the repository.
        let reads_repository =
            reads_history && is_stored && erasure::has_left_copies(connection, &planned.feeds).await?;
        // It went to the cluster for its history's sake, and neither an edit nor a renewal is a reason to move it.
        let stays_in_the_cluster =
            old.is_some() && edge.is_none() && (settings.start == RuleStart::Earliest || is_renewed);
        if is_stored && (stays_in_the_cluster || reads_repository) {
            sites.sole_edge = None;
        }
        // A later version must not raise the rule's history again.
        let from = if reads_history && !reads_repository { RuleStart::Earliest } else { RuleStart::Latest };
        let (edge, mut start) = sites.choose(from).map_err(in_rule)?;
        if is_renewed {
            let own = renewal.withheld_starts.iter().filter(|(feed, _)| planned.feeds.contains(feed));
            start.extend(own.map(|(feed, position)| (feed.clone(), position.clone())));
        }
        effects.started.push(Started {
            rule: name.clone(),
            fingerprint: planned.fingerprint.rsplit(' ').next().unwrap_or_default().to_owned(),
            feeds: planned.feeds.clone(),
            edge: edge.clone(),
            reads_history,
            lineage: planned.outline.lineage.clone().unwrap_or_default(),
        });
        effects.resets.extend(kept.filter(|_| !is_stored).map(|kept| (name.clone(), kept)));

        let mut takes_over_at = reads_repository.then_some(i64::MIN);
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
               WHERE r.live_name IS NOT NULL AND (v.outline IS NULL OR v.outline NOT LIKE '%\"lineage\"%' OR v.fingerprint NOT LIKE $1)";
    let names: Vec<String> =
        sqlx::query_scalar(sql).bind(format!("{} %", planner())).fetch_all(&mut *transaction).await?;
    if names.is_empty() {
        return Ok(());
    }
    let definitions = definitions::for_planning(&mut transaction, &names).await?;
    let (plans, definitions) = blocking(move || (plan_each(names, &definitions), definitions)).await;
    for (name, planned) in plans?.into_iter().filter_map(|(name, planned)| Some((name, planned.ok()?))) {
        let sql = "UPDATE rule_versions SET fingerprint = $2, outline = CASE WHEN outline IS NOT NULL THEN $3 END
                   WHERE (rule, version) = (SELECT id, version FROM rules WHERE live_name = $1)";
        let update = sqlx::query(sql).bind(&name).bind(&planned.fingerprint).bind(json::to_text(&planned.outline)?);
        update.execute(&mut *transaction).await?;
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

pub async fn rules_using_table(connection: &mut AnyConnection, table: &str) -> anyhow::Result<Vec<String>> {
    let (plans, _) = plan_users_of(connection, &[table.to_owned()], None).await?;
    let uses_it = |planned: &Result<Planned, String>| {
        planned.as_ref().is_ok_and(|own| own.tables.iter().any(|used| used == table))
    };
    Ok(plans.into_iter().filter(|(_, planned)| uses_it(planned)).map(|(rule, _)| rule).collect())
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

fn plan_each(rules: Vec<String>, definitions: &Definitions) -> anyhow::Result<Plans> {
    let catalog = catalog::build(definitions)?;
    let plan = |sql: &str| {
        let plan = citypro_engine::compile(sql, &catalog).map_err(|error| error.to_string())?;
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
    name::check("an engine", engine).map_err(|cause| cause.to_string())?;
    let refuse = |cause: &dyn std::fmt::Display| Err(format!("it cannot be pinned to `{engine}`, since {cause}"));
    match &planned.reach {
        Err(cause) => refuse(cause),
        Ok(_) if settings.go_on_after.is_some() => refuse(&"only the native engine has `go_on_after`"),
        Ok(_) => Ok(true),
    }
}
