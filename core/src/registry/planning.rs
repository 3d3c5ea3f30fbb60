//! Decides where each rule runs, and gives it a new version if its plan or its place has changed.

use std::collections::BTreeSet;

use citypro_engine::Lineage;
use citypro_engine::portable::Reach;
use citypro_model::api::RuleStart;
use citypro_model::link::Fill;
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_runtime::blocking;
use citypro_store::{Counter, Store, definitions};
use sqlx::AnyConnection;

use super::plans::{plan_each, plan_users_of, planner, sql_beneath};
use super::rule_checks::{check_columns, check_links, check_state_budget, needs_another_engine};
use super::sites::{Sites, first_withheld};
use super::takeover;
use crate::db;
use crate::db::rules::RuleToPlan;
use crate::db::span::CorrectionSpan;
use crate::db::topics::Positions;
use crate::db::versions::NewVersion;
use crate::error::{Error, Result};
use crate::topics::BROKER_RETENTION;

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
pub async fn replan(connection: &mut AnyConnection, touched: &[String], renewal: &Renewal) -> Result<Effects> {
    let mut effects = Effects::default();
    let (plans, definitions) = plan_users_of(connection, touched, None).await?;
    for (name, planned) in plans {
        let in_rule = |cause: Error| Error::Invalid(format!("rule `{name}`: {cause}"));
        let planned = planned.map_err(Error::invalid).map_err(in_rule)?;
        let RuleToPlan { rule, settings, fingerprint, edge, keeps: kept } =
            db::rules::to_plan(connection, &name).await?;
        check_columns(&settings, &planned.columns).map_err(in_rule)?;
        check_state_budget(&settings).map_err(in_rule)?;
        check_links(&settings.reports, &planned.columns).map_err(in_rule)?;

        let mut sites = Sites::load(connection, &planned.feeds, &definitions).await?;
        if needs_another_engine(&settings, &planned).map_err(in_rule)? && sites.withheld.is_none() {
            sites.sole_edge = None;
        }
        let is_same_plan = fingerprint.as_ref() == Some(&planned.fingerprint);
        let is_renewed = renewal.rules.contains(&name);
        if is_same_plan && sites.allow(edge.as_deref()) && !is_renewed {
            continue;
        }
        let old = match rule.version {
            0 => None,
            _ => {
                // Where it ends depends on its stored results. One that came meanwhile would be no version's to correct.
                Counter::Takeovers.raise(connection, 0).await?;
                Some(db::versions::load(connection, &rule).await?)
            }
        };
        let is_stored = sites.withheld.is_none();
        let reads_history = old.is_none() && settings.start == RuleStart::Earliest;
        // The broker still has what has been erased from the repository.
        let reads_repository = reads_history && is_stored && has_left_copies(connection, &planned.feeds).await?;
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
                && !db::versions::health(connection, &rule).await?.is_some_and(|health| health.is_stopped);
            let time = match old.outline.as_ref().filter(|_| can_be_finished) {
                Some(outline) => {
                    takeover::end(connection, old, outline, &planned.outline, &start, &definitions).await?
                }
                None => takeover::slowest_watermark(&start, &definitions).micros(),
            };
            // Between two rules with no state, the rows themselves say which is whose.
            let had_state = old.outline.as_ref().is_some_and(|outline| !outline.is_stateless) && can_be_finished;
            takes_over_at = Some(time).filter(|_| is_stored && (had_state || !planned.outline.is_stateless));
        }
        let next = RuleVersion { version: rule.version + 1, ..rule };
        // Whoever may see an alert must be granted the feeds of every result in it.
        let gathers_as =
            old.filter(|old| old.feeds == planned.feeds).map_or(next.version, |old| old.gathers_as.version);
        let new = NewVersion {
            rule: next.clone(),
            fingerprint: &planned.fingerprint,
            feeds: &planned.feeds,
            edge: edge.as_deref(),
            start: &start,
            keeps: planned.keeps.as_deref(),
            weight: planned.weight,
            replay_span: planned.reach.ok().flatten().map(Reach::span),
            definition: sql_beneath(&name, &definitions),
            outline: &planned.outline,
            gathers_as,
            takes_over_at,
            fill: takes_over_at.filter(|_| !planned.outline.is_stateless).map(|_| Fill::Pending),
        };
        db::versions::add(connection, &new).await?;
        if let Some(time) = takes_over_at.filter(|_| planned.outline.is_stateless) {
            // These are the rows that the old version was still holding.
            db::corrections::ask(connection, &next, &CorrectionSpan::of_results(time..=i64::MAX)).await?;
        }
    }
    Ok(effects)
}

/// Whether the broker may still have rows or values of these feeds that are gone from the repository.
async fn has_left_copies(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<bool> {
    let since = time::now() - time::Span(2 * BROKER_RETENTION).micros();
    Ok(db::erasures::feeds_altered_since(connection, since).await?.iter().any(|feed| feeds.contains(feed)))
}

/// Gives each live version the fingerprint that this build makes of it, so that an upgrade is never taken for an edit.
///
/// It also finishes the migration from tables of version 1, which kept no plan's SQL or outline, and no rule's progress.
pub async fn outline_migrated_versions(store: &Store) -> anyhow::Result<()> {
    let mut transaction = store.write().await?;
    let names = db::versions::planned_otherwise(&mut transaction, &planner()).await?;
    if names.is_empty() {
        return Ok(());
    }
    let definitions = definitions::for_planning(&mut transaction, &names).await?;
    let (plans, definitions) = blocking(move || (plan_each(names, &definitions), definitions)).await;
    for (name, planned) in plans?.into_iter().filter_map(|(name, planned)| Some((name, planned.ok()?))) {
        db::versions::set_plan(&mut transaction, &name, &planned.fingerprint, &planned.outline).await?;
        let positions = db::topics::stored_positions(&mut transaction, &planned.feeds).await?;
        let watermark = takeover::slowest_watermark(&positions, &definitions);
        let definition = sql_beneath(&name, &definitions);
        db::versions::complete_migrated(&mut transaction, &name, &definition, &planned.outline, watermark, &positions)
            .await?;
    }
    Ok(transaction.commit().await?)
}
